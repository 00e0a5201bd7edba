"""ManiSkill's cheapest shader, "minimal", mended for lavapipe."""

import hashlib
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import sapien
from mani_skill.render import PREBUILT_SHADER_CONFIGS, ShaderConfig, set_shader_pack

from canon_gym.caches import cache_folder
from canon_gym.errors import SetupError
from canon_gym.files import staged

_MINIMAL = PREBUILT_SHADER_CONFIGS["minimal"]
_MENDS = {
    # A mesh without a normal map has NaN tangents. The shader multiplies them by 0, which on lavapipe leaves NaN,
    # and so no light but the ambient. The third column is the same normal, without the product.
    r"inTbn \* vec3\(0, 0, 1\)": "inTbn[2]",
    # This table only scales reflections of the sky, which is black, and lavapipe takes seconds to compute it.
    r"layout.*samplerBRDFLUT;": "",
    r"texture\(samplerBRDFLUT.*;": "vec2(0);",
}


def shader() -> ShaderConfig:
    set_shader_pack(_MINIMAL)  # ManiSkill sets the images' formats only for a shader of this name.
    return replace(_MINIMAL, shader_pack=str(_mended_copy()))


@cache
def _mended_copy() -> Path:
    """SAPIEN takes shaders from files only. They are written once, to the user's cache."""
    version = hashlib.sha256(repr((sapien.__version__, _MENDS)).encode()).hexdigest()[:16]
    folder = cache_folder() / f"shader-{version}"
    try:
        if not folder.exists():
            with staged(folder) as scratch:
                _write(scratch)
    except OSError as error:
        if not folder.exists():  # Otherwise another process was first.
            raise SetupError(f"Cannot write {folder}: {error}. Set XDG_CACHE_HOME to a folder of yours.") from error
    return folder / "minimal"


def _write(folder: Path) -> None:
    for name in ("minimal", "common"):
        shutil.copytree(Path(sapien.__file__).with_name("vulkan_shader") / name, folder / name)
    for file in (folder / "minimal").glob("*.frag"):
        for pattern, mended in _MENDS.items():
            file.write_text(re.sub(pattern, mended, file.read_text()))

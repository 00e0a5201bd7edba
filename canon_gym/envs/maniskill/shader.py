"""ManiSkill's cheapest shader, "minimal", fixed for lavapipe."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import sapien
from mani_skill.render import PREBUILT_SHADER_CONFIGS, ShaderConfig, set_shader_pack

from canon_gym.caches import cache_folder
from canon_gym.errors import SetupError
from canon_gym.files import staged

_MINIMAL = PREBUILT_SHADER_CONFIGS["minimal"]
_CURE = 'Install the versions that canon_gym asks for: pip install ".[maniskill]"'
_FIXES = {
    # A mesh without a normal map has NaN tangents. The shader multiplies them by 0, which on lavapipe leaves NaN,
    # and so no light but the ambient. The third column is the same normal, without the product.
    r"inTbn \* vec3\(0, 0, 1\)": "inTbn[2]",
    # This table only scales reflections of the sky, which is black, and lavapipe takes seconds to compute it.
    r"layout.*samplerBRDFLUT;": "",
    r"texture\(samplerBRDFLUT.*;": "vec2(0);",
}


@contextmanager
def fixed_shader() -> Iterator[ShaderConfig]:
    """For making one `Camera`. SAPIEN takes a camera's shader from a setting of the process, which is put back."""
    before, folder = sapien.render.get_camera_shader_dir(), str(_fixed_copy())
    try:
        set_shader_pack(_MINIMAL)  # ManiSkill sets the images' formats only for a shader of this name.
        yield replace(_MINIMAL, shader_pack=folder)
        if sapien.render.get_camera_shader_dir() != folder:
            raise SetupError(f"ManiSkill did not take the shader in {folder}. {_CURE}")
    finally:
        sapien.render.set_camera_shader_dir(before)


@cache
def _fixed_copy() -> Path:
    """SAPIEN takes shaders from files only. They are written once, to the user's cache."""
    version = hashlib.sha256(repr((sapien.__version__, _FIXES)).encode()).hexdigest()[:16]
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
    files = list((folder / "minimal").glob("*.frag"))
    for pattern, fixed in _FIXES.items():
        if not any(re.search(pattern, file.read_text()) for file in files):
            raise SetupError(f"The shader of SAPIEN {sapien.__version__} has no {pattern!r} to fix. {_CURE}")
        for file in files:
            file.write_text(re.sub(pattern, fixed, file.read_text()))

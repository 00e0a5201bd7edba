"""ManiSkill's cheapest shader, "minimal", mended for lavapipe."""

import atexit
import re
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import sapien
from mani_skill.render import PREBUILT_SHADER_CONFIGS, ShaderConfig, set_shader_pack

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
    set_shader_pack(_MINIMAL)  # ManiSkill sets the pictures' formats only for a shader of this name.
    return replace(_MINIMAL, shader_pack=str(_mended_copy()))


@cache
def _mended_copy() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="canon-gym-shader-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in ("minimal", "common"):
        shutil.copytree(Path(sapien.__file__).with_name("vulkan_shader") / name, folder / name)
    for file in (folder / "minimal").glob("*.frag"):
        for pattern, mended in _MENDS.items():
            file.write_text(re.sub(pattern, mended, file.read_text()))
    return folder / "minimal"

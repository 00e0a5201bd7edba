"""ManiSkill's cheapest shader, "minimal", mended so that lavapipe lights what a GPU lights."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import sapien
from mani_skill.render import PREBUILT_SHADER_CONFIGS, ShaderConfig, set_shader_pack

_MINIMAL = PREBUILT_SHADER_CONFIGS["minimal"]
# A mesh without a normal map has NaN tangents. The shader multiplies them by 0, which on lavapipe leaves NaN,
# and so no light but the ambient. The third column is the same normal, without the product.
_FAULTY, _MENDED = "inTbn * vec3(0, 0, 1)", "inTbn[2]"


def shader() -> ShaderConfig:
    set_shader_pack(_MINIMAL)  # ManiSkill sets the pictures' formats only for a shader of this name.
    return replace(_MINIMAL, shader_pack=str(_mended_copy()))


@cache
def _mended_copy() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="canon-gym-shader-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in ("minimal", "common"):
        shutil.copytree(Path(sapien.__file__).with_name("vulkan_shader") / name, folder / name)
    fragment = folder / "minimal" / "gbuffer.frag"
    fragment.write_text(fragment.read_text().replace(_FAULTY, _MENDED))
    return fragment.parent

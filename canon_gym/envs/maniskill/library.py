"""Use ManiSkill without letting it print, prompt or draw from the user's random streams."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from canon_gym.envs.maniskill import vulkan
from canon_gym.errors import SetupError, require
from canon_gym.seeding import global_streams_kept

_ASSETS = ("assets/robots/panda/panda_v3.urdf", "utils/scene_builder/table/assets/table.glb")


def check(device: str = "cpu") -> str:
    """Raise a `SetupError` for whatever is missing, or else return the name of the Vulkan driver."""
    for package in ("mani_skill", "sapien"):
        if find_spec(package) is None:
            require(package, "maniskill")
    spec = find_spec("mani_skill")
    assert spec is not None and spec.origin is not None
    for asset in _ASSETS:
        # ManiSkill would offer a download on the terminal.
        if not (path := Path(spec.origin).parent / asset).is_file():
            raise SetupError(
                f"ManiSkill's file {path} is missing. Run: pip install --force-reinstall --no-deps mani-skill"
            )
    return vulkan.driver(device)


@contextmanager
def contained_maniskill(device: str = "cpu") -> Iterator[None]:
    check(device)
    with warnings.catch_warnings(), global_streams_kept():
        warnings.simplefilter("ignore")  # Advice on optional packages, and deprecations within ManiSkill.
        require("mani_skill", "maniskill")
        yield


@contextmanager
def quiet_steps() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "__array_wrap__")  # ManiSkill passes a tensor to NumPy at every step.
        yield


def enable_gpu() -> None:
    """SAPIEN would download PhysX's GPU library unasked."""
    import sapien

    if sapien.physx.is_gpu_enabled():
        return
    if not any(Path.home().glob(f".sapien/physx/{sapien.physx.version()}/*PhysXGpu*")):
        raise SetupError(
            'backend="gpu" needs PhysX\'s GPU library, which SAPIEN downloads when you run: '
            'python -c "import sapien; sapien.physx.enable_gpu()"'
        )
    try:
        sapien.physx.enable_gpu()
    except (OSError, RuntimeError) as error:
        raise SetupError(
            f"PhysX does not start on the GPU: {error}. Make the batch before any other ManiSkill env."
        ) from error

"""Find a Vulkan driver that SAPIEN can render with. ManiSkill builds no scene without one.

Vulkan's loader takes its driver from the environment alone, so `driver` sets VK_ICD_FILENAMES for the process.
"""

import ctypes
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from canon_gym.errors import SetupError

_VARIABLES = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")
PREFIXES = (Path(__file__).parents[3] / ".tools" / "lavapipe", Path(sys.prefix))
"""Where lavapipe may be: in a clone, by scripts/lavapipe.sh, or in the conda environment that runs this."""

_PROBE = """
import os, sys, sapien
scene = sapien.Scene([sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(sapien.Device(sys.argv[1]))])
print(sapien.render.get_device_summary(), flush=True)
os._exit(0)
"""
_CURES = {
    "cpu": "Without a GPU, use Mesa's lavapipe (Debian 12's is too old): in a clone of canon_gym run "
    "scripts/lavapipe.sh, or in a conda environment `conda install -c conda-forge mesa-lavapipe`; and leave "
    "VK_ICD_FILENAMES and VK_DRIVER_FILES unset. With a GPU, install its Vulkan driver.",
    "cuda": 'backend="gpu" needs an NVIDIA GPU and its Vulkan driver, in a process that has not used lavapipe. '
    'Otherwise use backend="cpu".',
}


@cache
def driver(device: str = "cpu") -> str:
    """Select the driver for this process, and return its name. `device` is where images go: "cpu" or "cuda".

    One that the environment names is the only one tried. Otherwise lavapipe comes before the system's, since it
    renders the same pixels everywhere. Each is tried in a new process, because a bad driver crashes its host.
    """
    named = [f"{name}={os.environ[name]}" for name in _VARIABLES if os.environ.get(name)]
    found = [str(file) for prefix in PREFIXES for file in sorted(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))]
    failures = []
    for manifest in [*(found if device == "cpu" and not named else []), None]:
        choice = {_VARIABLES[0]: manifest} if manifest else {}
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE, device], env=os.environ | choice, capture_output=True, text=True
        )
        if probe.returncode == 0:
            if manifest:
                _load(Path(manifest))
            os.environ.update(choice)
            return _names(probe.stdout)
        reason = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        failures.append(f"{manifest or ', '.join(named) or 'the system'}: {reason}")
    raise SetupError(f"ManiSkill found no working Vulkan driver ({'; '.join(failures)}). {_CURES[device]}")


@cache
def check_in_use(device: str = "cpu") -> None:
    """Once a scene is built: SAPIEN must have started with the driver that `driver` names, which datasets record."""
    import sapien

    if (found := _names(sapien.render.get_device_summary())) != driver(device):
        raise SetupError(
            f"SAPIEN had already started with {found}, and not with {driver(device)}. "
            f"Set {_VARIABLES[0]} to the driver that you want, before the program starts."
        )


def _names(summary: str) -> str:
    return "; ".join(line[4:].strip() for line in summary.splitlines() if line.startswith("GPU:"))


def _load(manifest: Path) -> None:
    """lavapipe brings newer X libraries than the system's, and a process holds only the first of each that it loads."""
    try:
        ctypes.CDLL(json.loads(manifest.read_bytes())["ICD"]["library_path"])
    except OSError as error:
        raise SetupError(
            f"lavapipe cannot load beside the system's OpenGL, which this process has already started ({error}). "
            'Make the ManiSkill env before any MuJoCo env with renderer="native", or in another process.'
        ) from error

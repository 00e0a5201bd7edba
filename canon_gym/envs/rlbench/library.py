"""RLBench and PyRep, or the steps that install them."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from canon_gym.errors import SetupError

_MODULES = {
    "rlbench": "rlbench",
    "tasks": "rlbench.tasks",
    "action_modes": "rlbench.action_modes.action_mode",
    "exceptions": "rlbench.backend.exceptions",
    "const": "pyrep.const",
    "errors": "pyrep.errors",
    "light": "pyrep.objects.light",
    "objects": "pyrep.objects",
}


def load_library(task: str) -> SimpleNamespace:
    try:
        library = SimpleNamespace(**{name: importlib.import_module(module) for name, module in _MODULES.items()})
        if "COPPELIASIM_ROOT" not in os.environ:
            raise ImportError("COPPELIASIM_ROOT is not set")
    except ImportError as error:
        raise SetupError(
            f"CanonRLBench{task} needs RLBench and CoppeliaSim ({error}). On Linux: (1) unpack CoppeliaSim 4.1.0 from "
            "coppeliarobotics.com; (2) point COPPELIASIM_ROOT, LD_LIBRARY_PATH and QT_QPA_PLATFORM_PLUGIN_PATH at "
            "its folder; (3) pip install git+https://github.com/stepjam/RLBench.git, which brings PyRep (the package "
            f"named pyrep on PyPI is something else); (4) have an X display with GLX. Canon{task} is our MuJoCo "
            "counterpart: it needs none of this, and its scores are not RLBench's."
        ) from error
    return library


@contextmanager
def coppelia_qt_plugins() -> Iterator[None]:
    """Around the launch. Importing OpenCV, as robosuite and many policies do, points Qt at plugins that abort it."""
    name = "QT_QPA_PLATFORM_PLUGIN_PATH"
    before = os.environ.get(name)
    if not before or "cv2" in Path(before).parts:
        os.environ[name] = os.environ["COPPELIASIM_ROOT"]
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before

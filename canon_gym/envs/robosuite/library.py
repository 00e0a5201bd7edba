"""Use robosuite without letting it change the user's process."""

import importlib.metadata
import importlib.util
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType

from canon_gym import jit
from canon_gym.envs.mujoco.gl import load_triton_first
from canon_gym.errors import SetupError
from canon_gym.seeding import global_streams_kept

_QT_PLUGINS = "QT_QPA_PLATFORM_PLUGIN_PATH"


@contextmanager
def contained_robosuite() -> Iterator[ModuleType]:
    """robosuite logs advice on optional packages, sets MUJOCO_GL, and in 1.5.1 draws from `np.random`.

    It also imports OpenCV, which points Qt at its own plugins. CoppeliaSim does not start with those.
    """
    logger = logging.getLogger("robosuite_logs")
    was_disabled, back_end = logger.disabled, os.environ.get("MUJOCO_GL")
    qt_plugins = os.environ.get(_QT_PLUGINS)
    logger.disabled = True
    try:
        with global_streams_kept():
            yield _import()
    finally:
        logger.disabled = was_disabled
        os.environ.pop("MUJOCO_GL", None)
        if back_end is not None:
            os.environ["MUJOCO_GL"] = back_end
        if qt_plugins is not None:  # If the user chose none, OpenCV's stays, since its windows need it.
            os.environ[_QT_PLUGINS] = qt_plugins


@cache
def installed_version() -> str:
    """ "1.4" or "1.5"."""
    with contained_robosuite() as robosuite:
        if (version := robosuite.__version__[:3]) not in ("1.4", "1.5"):
            raise SetupError(
                f"canon_gym needs robosuite 1.4.0 to 1.5.2, not {robosuite.__version__}. Install one of those."
            )
    return version


def _import() -> ModuleType:
    found = importlib.util.find_spec("robosuite")
    numba_cache = jit.writable_cache(Path(found.origin).parent / "utils") if found and found.origin else nullcontext()
    if importlib.metadata.version("robosuite").startswith("1.4."):  # It loads OpenGL on import.
        load_triton_first()
    try:
        with warnings.catch_warnings(), numba_cache:  # robosuite has cached Numba functions too.
            warnings.filterwarnings("ignore", ".*invalid escape sequence")  # In robosuite's own sources.
            return importlib.import_module("robosuite")
    except ImportError as error:
        raise SetupError(
            f"robosuite does not import: {error}. It loads OpenCV, which needs two system libraries. "
            "On Debian or Ubuntu: apt-get install libgl1 libglib2.0-0"
        ) from error

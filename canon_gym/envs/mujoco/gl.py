"""One OpenGL context per process, on a thread of its own.

A context is current per thread. On its own thread ours never displaces one of the user's, such as a stock
robosuite env's, and is never used or freed while another is current.
"""

import atexit
import ctypes
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from canon_gym.errors import SetupError

T = TypeVar("T")

_BACK_ENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl",)}.get(sys.platform, ("glfw",))
_PROBE = """
import importlib, os, sys, mujoco
context = importlib.import_module("mujoco." + sys.argv[1]).GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)
os._exit(0)
"""


@cache
def back_end() -> str:
    """The one that MUJOCO_GL or PYOPENGL_PLATFORM names, or else the first that works.

    Each is tried in a new process, because PyOpenGL stays bound to the first that it loads, working or not.
    """
    named = [os.environ.get(name, "").lower() for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM")]
    failures = []
    for name in [name for name in named if name in _BACK_ENDS][:1] or _BACK_ENDS:
        probe = subprocess.run([sys.executable, "-c", _PROBE, name], capture_output=True, text=True, timeout=120)
        if probe.returncode == 0:
            return name
        last_line = probe.stderr.strip().rpartition("\n")[2]
        failures.append(f"{name}: {last_line}")
    raise SetupError(
        f'renderer="native" found no working OpenGL ({"; ".join(failures)}). On Debian or Ubuntu: apt-get install '
        'libegl1 libgl1-mesa-dri, and leave MUJOCO_GL unset. renderer="fast" needs no OpenGL.'
    )


def load_triton_first() -> None:
    """Call it before anything loads OpenGL. Mesa makes its LLVM global, and Triton, which any torch optimizer imports,
    crashes if it is loaded after that. Where Mesa is here already, as after importing robosuite 1.4, it is too late."""
    too_late = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate")
    if not too_late and importlib.util.find_spec("triton"):
        importlib.import_module("triton")


@cache
def _thread() -> tuple[ThreadPoolExecutor, int]:
    def start(name: str) -> None:
        context = importlib.import_module(f"mujoco.{name}").GLContext(8, 8)
        context.make_current()
        atexit.register(context.free)

    load_triton_first()
    executor = ThreadPoolExecutor(1, "canon-gym-gl")
    executor.submit(start, back_end()).result()
    return executor, os.getpid()


def run(function: Callable[[], T]) -> T:
    """Call `function` with the context current."""
    executor, owner = _thread()
    if owner != os.getpid():
        raise SetupError(
            'OpenGL does not survive fork, and this process was forked after renderer="native" had rendered. Start '
            'workers with "spawn": for gym.make_vec, vector_kwargs={"context": "spawn"}.'
        )
    return executor.submit(function).result()


def later(function: Callable[[], object]) -> None:
    """Like `run`, without waiting, for a finalizer on any thread. After a fork or at exit, nothing is done."""
    executor, owner = _thread()
    with suppress(RuntimeError):
        if owner == os.getpid():
            executor.submit(function)

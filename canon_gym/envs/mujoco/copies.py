"""A simulator's own copy of a MuJoCo model, which costs little memory and spends no time on what nothing reads."""

import copy
import ctypes
import mmap
import os
import sys
from functools import cache

import mujoco
import numpy as np

_LARGE = 2**18
"""Bytes. Meshes, their bounding volumes and textures are nearly all of a model's 60 MB."""
_MAP_FIXED = 0x10
_OWN_MAPPING = 64
"""How far into a page MuJoCo's buffer starts, when malloc has given it pages of its own."""


def working_copy(model: mujoco.MjModel) -> mujoco.MjModel:
    """It moves exactly as `model` does, and may be edited. `model` must not change afterwards."""
    own = copy.copy(model)
    # Otherwise each substep clears a flag for every bounding volume of every mesh, for a viewer: a fifth of a step.
    own.vis.global_.bvactive = 0
    own.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    if _has_memory_files() and _place(own.qpos0) == _OWN_MAPPING:
        _share(model, own)
    return own


def _has_memory_files() -> bool:
    """A limit on the size of files, as from `ulimit -f`, holds for these too."""
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY


def _place(array: np.ndarray) -> int:
    return array.ctypes.data % mmap.PAGESIZE


def _share(model: mujoco.MjModel, own: mujoco.MjModel) -> None:
    """Swap the large arrays' pages for copy-on-write ones. MuJoCo itself keeps each model in one private block."""
    remap = ctypes.CDLL(None, use_errno=True).mmap
    remap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    remap.restype = ctypes.c_void_p
    for name in _large_arrays(model):
        array = getattr(own, name)
        skipped = -_place(array) % mmap.PAGESIZE
        start, length = array.ctypes.data + skipped, (array.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        file = _in_memory(model, name, skipped)
        if remap(start, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED, file, 0) != start:
            raise MemoryError(f"Cannot map the model's {name}: {os.strerror(ctypes.get_errno())}.")


@cache
def _large_arrays(model: mujoco.MjModel) -> list[str]:
    names = (name for name in dir(model) if name.startswith(("mesh_", "bvh_", "tex_")))
    return [name for name in names if getattr(getattr(model, name), "nbytes", 0) >= _LARGE]


@cache
def _in_memory(model: mujoco.MjModel, name: str, skipped: int) -> int:
    """A file of the array's bytes from `skipped` on. It lasts as long as the process, as `model` does."""
    descriptor = os.memfd_create(name)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(getattr(model, name).reshape(-1).view(np.uint8)[skipped:])
    return descriptor

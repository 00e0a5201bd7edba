"""Dropping what a process keeps of the scenes that it has built. It imports no simulator."""

import ctypes
import gc
import sys


def trim_heap() -> None:
    """glibc keeps what large meshes took while they were compiled or packed: 200 MB a process, in a scene of scans."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def release_scenes() -> None:
    """Each scene's meshes and textures take over 100 MB. Open envs keep their own, and new ones build them again."""
    if models := sys.modules.get(f"{__package__}.light_model"):
        with models._loading:
            models._loaded.clear()
    for name in ("assets", "staging", "uploads"):
        for value in getattr(sys.modules.get(f"{__package__}.{name}"), "__dict__", {}).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()
    gc.collect()  # A closed simulator hangs in cycles.

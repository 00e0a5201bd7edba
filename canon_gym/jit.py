"""Numba's cache of compiled functions, also where neither the package nor the home can be written."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba

from canon_gym.caches import cache_folder, is_writable, user_cache
from canon_gym.errors import SetupError


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(cache=True, **options)`. If nothing at all can be written, each process compiles for itself."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            with writable_cache(Path(inspect.getfile(function)).parent):
                return numba.njit(cache=True, **options)(function)
        except SetupError:
            return numba.njit(**options)(function)

    return decorate


@contextmanager
def writable_cache(sources: Path) -> Iterator[None]:
    """Around the definition of cached functions in the folder `sources`, which is when Numba chooses their place."""
    config: Any = numba.config
    chosen = config.CACHE_DIR
    usual = [*([Path(chosen)] if chosen else []), sources / "__pycache__", user_cache() / "numba"]
    if any(map(is_writable, usual)):
        yield
        return
    config.CACHE_DIR = str(cache_folder() / "numba")
    try:
        yield
    finally:
        config.CACHE_DIR = chosen

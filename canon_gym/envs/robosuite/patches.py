"""The only changes that we make to robosuite itself. They last for one call, and setup.cfg pins its versions."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

_UNSEEDED = (
    "models.objects.composite.hammer",
    "models.arenas.wipe_arena",
    "utils.mjcf_utils",
    "utils.placement_samplers",
)
"""In robosuite 1.5.2, these make a generator that no seed reaches whenever they are handed none."""


@contextmanager
def before_construction(robosuite: ModuleType, prepare: Callable[[Any, dict[str, Any]], None]) -> Iterator[None]:
    """Call `prepare(env, keywords)` on each env that this thread builds, before robosuite compiles its model.

    A user's `make` takes no arguments, and by default opens OpenGL, which may be missing or crash beside ours.
    """
    base, thread = robosuite.environments.robot_env.RobotEnv, threading.get_ident()
    construct = base.__init__

    def prepared(env: Any, *arguments: Any, **keywords: Any) -> None:
        if threading.get_ident() == thread:
            prepare(env, keywords)
        construct(env, *arguments, **keywords)

    with mock.patch.object(base, "__init__", prepared):
        yield


class _SeededNumPy:
    """NumPy, except that a generator without a seed takes one from the global stream."""

    def __init__(self) -> None:
        self.random = SimpleNamespace(**vars(np.random) | {"default_rng": self._default_rng})

    @staticmethod
    def _default_rng(seed: Any = None) -> np.random.Generator:
        return np.random.default_rng(np.random.randint(2**32, size=4) if seed is None else seed)  # noqa: NPY002

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


_SEEDED_NUMPY = _SeededNumPy()


@contextmanager
def seeded_generators(robosuite: ModuleType) -> Iterator[None]:
    """Within seeded global streams. `register` checks that a seed then gives one scene."""
    with ExitStack() as patches:
        for name in _UNSEEDED if robosuite.__version__ == "1.5.2" else ():
            patches.enter_context(mock.patch.object(sys.modules[f"robosuite.{name}"], "np", _SEEDED_NUMPY))
        yield

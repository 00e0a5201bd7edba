"""What a user's own env needs to be a `Simulator`, whichever library it comes from."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from canon_gym.envs.simulator import GYM_ENV_TYPE
from canon_gym.errors import InputError
from canon_gym.seeding import EVALUATION_SEEDS, Stream, global_streams_kept, seed_global_streams, stream

APPROACH_DISTANCE = 0.04
_global_streams = threading.RLock()


@dataclass(frozen=True)
class Given:
    """What the user said of their env. It travels to other processes by cloudpickle."""

    name: str
    make: Callable[[], Any]
    target: tuple[str, ...]
    table: tuple[str, ...]
    cameras: tuple[str, ...] | None
    expert: Callable[[Any], Any] | None


class Survey(NamedTuple):
    """What only the built env can tell."""

    cameras: tuple[str, ...]
    """Those that it observes."""
    carried: tuple[str, ...]
    horizon: int | None
    lacks: tuple[str, ...]
    settings: dict[str, Any]
    """For a run's record."""


class OwnSimulator(ABC):
    """The env steps itself, and judges success. All that it draws at random comes from the episode's seed."""

    renderers: tuple[str, ...]
    packages: tuple[str, ...]
    env: Any

    def __init__(self, given: Given) -> None:
        self.given = given

    @abstractmethod
    def begin(self, seed: int) -> None:
        """Reset the env, and find the parts of its scene again, since it may have been rebuilt."""

    @abstractmethod
    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """The env's reward, its success, and whether it ended the episode."""

    @abstractmethod
    def survey(self) -> Survey: ...

    def reset(self, seed: int) -> None:
        self._seed, self._steps, self._reward, self._failed = seed, 0, 0.0, False
        with drawing_from(seed, 0):
            self.begin(seed)

    def step(self, action: np.ndarray) -> bool:
        self._steps += 1
        with drawing_from(self._seed, self._steps):
            self._reward, success, ended = self.advance(action)
        # Our episodes run on to their time limit, but one that the env gave up cannot succeed later.
        self._failed |= ended and not success
        return success and not self._failed

    def progress(self) -> float:
        return min(max(self._reward, 0.0), 1.0)

    def expert(self) -> np.ndarray:
        if self.given.expert is None:
            raise no_expert(self.given.name)
        with drawing_from(self._seed, self._steps, 1):
            return np.asarray(self.given.expert(self.env), np.float64)

    def dataset_arguments(self) -> dict[str, Any]:
        return {"env_name": f"{self.given.name}-ID", "type": GYM_ENV_TYPE, "env_kwargs": {}}

    def episode_attributes(self) -> dict[str, str]:
        return {}

    def close(self) -> None:
        self.env.close()


def no_expert(name: str) -> InputError:
    return InputError(
        f"{name} has no scripted expert, and this needs one. Give canon_gym.register an `expert`: a function from "
        "your env to an action."
    )


def unshown(surfaces: Collection[str]) -> list[str]:
    """The factors that a scene without these surfaces lacks."""
    return [f"{surface}-{override}" for surface in surfaces for override in ("colour", "texture")]


def short_seed(seed: int) -> int:
    """An evaluation seed as it is. A training seed, too long for the libraries, as one from 2 ** 31 up."""
    return seed if seed < EVALUATION_SEEDS else int(stream(seed, Stream.SCENE).integers(2**31, 2**32))


@contextmanager
def drawing_from(seed: int, *key: int) -> Iterator[None]:
    """Seed the global streams, and each generator that this thread makes without a seed. All is put back afterwards.

    robosuite 1.5.1 draws from `np.random`. In 1.5.2 an object or a sampler that is handed no generator makes its own.
    """
    rng, thread = stream(seed, Stream.SCENE, *key), threading.get_ident()
    with _global_streams, global_streams_kept():
        default_rng = np.random.default_rng

        def seeded_rng(seed: Any = None) -> np.random.Generator:
            return rng.spawn(1)[0] if seed is None and threading.get_ident() == thread else default_rng(seed)

        seed_global_streams(int(rng.integers(2**32)))
        np.random.default_rng = seeded_rng
        try:
            yield
        finally:
            np.random.default_rng = default_rng

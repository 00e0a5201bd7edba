"""What the adapters share: the env judges success, and the seed decides its randomness."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.envs.simulator import GYM_ENV_TYPE, Stage
from canon_gym.envs.task import Task
from canon_gym.errors import one_of
from canon_gym.seeding import global_streams_seeded

APPROACH_DISTANCE = 0.04


class EnvAdapter(ABC):
    """A `Simulator` over the env that a task's `make` returns. The task's functions replace the defaults here."""

    env: Any
    random_steps = True
    """Whether `advance` may use the global random streams. Seeding them and putting them back takes 0.2 ms."""

    def __init__(self, task: Task, config: EnvConfig) -> None:
        self.task, self.config = task, config
        self._expert, self._stage, self._progress = map(task.function, ("expert", "stage", "progress"))
        self._start(0)

    @abstractmethod
    def begin(self, seed: int) -> None:
        """Reset the env, and find the parts of its scene again if it was rebuilt."""

    def move(self, action: np.ndarray) -> None:  # noqa: B027
        """The part of a step that uses no randomness, and so may run beside other envs' steps."""

    @abstractmethod
    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """The rest of the step. Return the env's reward, its success, and whether it ended the episode."""

    @abstractmethod
    def default_stage(self) -> Stage: ...

    def _start(self, seed: int) -> None:
        self._seed, self._steps, self._reward, self._failed = seed, 0, 0.0, False

    def reset(self, seed: int) -> None:
        self._start(seed)
        with global_streams_seeded(seed, 0):
            self.begin(seed)

    def step(self, action: np.ndarray) -> bool:
        self._steps += 1
        self.move(action)
        with global_streams_seeded(self._seed, self._steps) if self.random_steps else nullcontext():
            self._reward, success, ended = self.advance(action)
        # Our episodes run on to their time limit, but one that the env gave up cannot succeed later.
        self._failed |= ended and not success
        return success and not self._failed

    def stage(self) -> Stage:
        return Stage(self._stage(self.env)) if self._stage else self.default_stage()

    def progress(self) -> float:
        return min(max(float(self._progress(self.env) if self._progress else self._reward), 0.0), 1.0)

    def expert(self) -> np.ndarray:
        self.task.require_expert()
        with nullcontext() if is_from(self._expert, "canon_gym") else global_streams_seeded(self._seed, self._steps, 1):
            return np.asarray(self._expert(self.env), np.float64)

    def dataset_arguments(self) -> dict[str, Any]:
        return {"env_name": self.task.env_id("ID"), "type": GYM_ENV_TYPE, "env_kwargs": {}}

    def close(self) -> None:
        self.env.close()


def is_from(code: Any, *packages: str) -> bool:
    """Whether a function or a class belongs to one of these packages, whose behaviour is known."""
    return str(getattr(code, "__module__", "")).partition(".")[0] in packages


def matching(role: str, patterns: Sequence[str], valid: Collection[str]) -> list[str]:
    """The names that a role's patterns stand for. `*` matches any characters, and each pattern must match a name."""
    found: list[str] = []
    for pattern in patterns:
        matches = [name for name in valid if fnmatchcase(name, pattern)] if "*" in pattern else []
        found += matches or [one_of(role, pattern, valid)]
    return found


def surface_factors(surface: str) -> list[str]:
    """Those that a scene without this surface cannot show."""
    return [f"{surface}-colour", f"{surface}-texture"]

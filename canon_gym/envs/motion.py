"""What moves a scene in place of an expert: random actions, or the states of stored demonstrations."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RANDOM_STEPS = 80
"""The most in an episode of random actions alone. They seldom move an object, so a new scene shows more."""
RANDOM_SCALE = 0.6
_CORRELATION = 0.9


def drifted(noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The next value of an AR(1) process of unit variance. Times `RANDOM_SCALE`, it is a random action."""
    return _CORRELATION * noise + np.sqrt(1 - _CORRELATION**2) * rng.standard_normal(noise.shape)


class StoredEpisode(NamedTuple):
    """For `Restorable.load` and `restore`."""

    name: str
    """For messages, such as "demo_3 of lift.hdf5"."""
    model_file: str
    states: np.ndarray


@dataclass(frozen=True)
class StoredEpisodes:
    """A dataset's demonstrations, as `datasets.states.read_states` returns them."""

    scene: str
    episodes: list[StoredEpisode]
    record: dict[str, str]
    """The dataset's name, and a hash of its states."""

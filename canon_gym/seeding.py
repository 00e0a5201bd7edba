"""Independent random streams per episode, and the ranges that keep training off evaluation seeds."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from canon_gym.errors import whole_number

EVALUATION_SEEDS = 2**32
"""Evaluation uses seeds below this number; everything that is trained on lies at or above it."""


class Stream(IntEnum):
    """Who draws. The values are part of what a seed means, so they never change."""

    SCENE = 0
    SHIFT = 1
    POLICY = 2
    EXPLORATION = 3


def stream(seed: int, owner: Stream, *key: int) -> np.random.Generator:
    """The generator of `owner` for this episode: drawing from one never moves another."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(owner, *key)))


def training_seed(seed: int, episode: int) -> int:
    """The scene seed of a training episode. Different `seed`s share no scene."""
    return (whole_number("seed", seed, 0, 2**30) + 1) * EVALUATION_SEEDS + episode


@contextmanager
def global_streams_kept() -> Iterator[None]:
    """Put Python's and NumPy's global streams back after code that draws from them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002

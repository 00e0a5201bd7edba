"""Independent random streams per episode, and the ranges that keep training off evaluation seeds."""

import random
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from canon_gym.errors import whole_number

EVALUATION_SEEDS = 2**32
"""Evaluation uses seeds below this number; everything that is trained on lies at or above it."""
_global_streams = threading.RLock()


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
    """Put the global streams of Python, NumPy and torch back after code that draws from them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    generators = [(generator, generator.get_state()) for generator in _torch_generators()]
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        for generator, state in generators:
            generator.set_state(state)


@contextmanager
def global_streams_seeded(seed: int, *key: int) -> Iterator[None]:
    """Seed the global streams from an episode's seed, for one thread at a time, and put them back afterwards."""
    with _global_streams, global_streams_kept():
        seed_global_streams(zlib.crc32(repr((int(seed), *key)).encode()))
        yield


def short_seed(seed: int) -> int:
    """An evaluation seed as it is. A training seed, too long for some libraries, as one from 2 ** 31 up."""
    return seed if seed < EVALUATION_SEEDS else int(stream(seed, Stream.SCENE).integers(2**31, 2**32))


def seed_global_streams(seed: int) -> None:
    """For code that takes no generator. `seed` is below 2 ** 32."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    for generator in _torch_generators():
        generator.manual_seed(seed)


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []

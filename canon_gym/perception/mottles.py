"""The patterns of the augmentation. They share no code and no image with the texture factors."""

from functools import cache

import numpy as np
from scipy import ndimage

SIDE = 128
"""A power of two."""
_COUNT = 192


@cache
def mottles() -> np.ndarray:
    """(N, SIDE, SIDE) from 0 to 1. Each repeats without a seam."""
    rng = np.random.default_rng(0)
    kinds = (_leaves, _waves, _blots)
    return np.stack([kinds[index % len(kinds)](rng) for index in range(_COUNT)]).astype(np.float32)


def _leaves(rng: np.random.Generator) -> np.ndarray:
    """Rectangles and ovals that fall on one another."""
    canvas, shades = np.zeros((SIDE, SIDE)), rng.choice([2, 256])
    for _ in range(rng.integers(10, 100)):
        height, width = np.exp(rng.uniform(1.2, 3.4) + rng.uniform(-0.5, 0.5, 2)).astype(int)
        rows, columns = np.ogrid[:height, :width]
        inside = (np.hypot((rows + 0.5) / height - 0.5, (columns + 0.5) / width - 0.5) < 0.5) | (rng.random() < 0.6)
        place = (rows + rng.integers(SIDE)) % SIDE, (columns + rng.integers(SIDE)) % SIDE
        canvas[place] = np.where(inside, rng.integers(shades) / (shades - 1), canvas[place])
    return canvas


def _waves(rng: np.random.Generator) -> np.ndarray:
    """A few plane waves, summed and cut off at a level."""
    places, total = np.arange(SIDE) * 2 * np.pi / SIDE, np.zeros((SIDE, SIDE))
    for across, down in rng.integers((-9, 1), 10, (rng.integers(1, 4), 2)):
        total += np.sin(across * places + down * places[:, None] + rng.uniform(0, 2 * np.pi))
    return _cut(total, rng)


def _blots(rng: np.random.Generator) -> np.ndarray:
    return _cut(ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE)), rng.uniform(1.5, 7, 2), mode="wrap"), rng)


def _cut(field: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Softly or sharply; now and then along a thin band, which leaves lines."""
    field = (field - field.mean()) / field.std() - rng.uniform(-0.8, 0.8)
    field = np.abs(field) - 0.3 if rng.random() < 0.25 else field
    return (0.5 + field * np.exp(rng.uniform(-1, 2.5))).clip(0, 1)

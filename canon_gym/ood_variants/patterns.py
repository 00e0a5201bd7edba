"""Procedural textures, which repeat without a seam."""

from collections.abc import Callable

import numpy as np

from canon_gym.ood_variants.appearance import TEXTURE_SIZE, Texture
from canon_gym.ood_variants.colours import random_colour

_X = (np.arange(TEXTURE_SIZE, dtype=np.float32) + 0.5) / TEXTURE_SIZE
_Y = _X[:, None]


def pattern(rng: np.random.Generator) -> Texture:
    """One of the patterns below, 3 to 10 repeats across, in two colours that differ in every channel."""
    mix = _PATTERNS[rng.integers(len(_PATTERNS))](int(rng.integers(3, 11)), rng)
    first = np.array(random_colour(rng))
    second = (first + rng.uniform(0.35, 0.65, 3)) % 1
    ramp = np.linspace(255 * first, 255 * second, 256).round().astype(np.uint8)
    return Texture(ramp[(255 * mix).astype(np.uint8)])


def _checks(count: int, rng: np.random.Generator) -> np.ndarray:
    return (_X * count % 1 < 0.5) ^ (_Y * count % 1 < 0.5)


def _stripes(count: int, rng: np.random.Generator) -> np.ndarray:
    return (_X * count + _Y * rng.integers(-count, count + 1)) % 1 < rng.uniform(0.3, 0.7)


def _dots(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.hypot(_X * count % 1 - 0.5, _Y * count % 1 - 0.5) < rng.uniform(0.25, 0.42)


def _bricks(count: int, rng: np.random.Generator) -> np.ndarray:
    rows, joint = _Y * count * 2, rng.uniform(0.15, 0.3)
    return (rows % 1 < joint) | ((_X * count + np.floor(rows) / 2) % 1 < joint / 2)


def _clouds(count: int, rng: np.random.Generator) -> np.ndarray:
    """Noise whose strength falls off above `count` waves across."""
    waves = np.hypot(np.fft.rfftfreq(TEXTURE_SIZE), np.fft.fftfreq(TEXTURE_SIZE)[:, None]) * TEXTURE_SIZE
    noise = np.fft.irfft2(np.exp(2j * np.pi * rng.random(waves.shape)) / (1 + (waves / count) ** 2))
    return (0.5 + 0.35 * (noise - noise.mean()) / noise.std()).clip(0, 1)


def _grain(count: int, rng: np.random.Generator) -> np.ndarray:
    """Wood, or with more turbulence, marble."""
    return 0.5 + 0.5 * np.sin(2 * np.pi * (_Y * count + rng.uniform(0.4, 2) * _clouds(2, rng)))


_PATTERNS: tuple[Callable[..., np.ndarray], ...] = (_checks, _stripes, _dots, _bricks, _clouds, _grain)

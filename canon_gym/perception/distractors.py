"""Procedural distractors for a segmenter's training frames. No YCB object is ever among them."""

import colorsys
from functools import cache

import numpy as np

from canon_gym.ood_variants.props import Furnishable, Placed, Prop

_STOCK = 1024
"""How many different ones there are."""
_MOST = 14
_RINGS, _SLICES = 14, 20
_TEXTURE = 32


def rearrange(scene: Furnishable, share: float, rng: np.random.Generator) -> None:
    """Replace the scene's props, or with a chance of 1 - `share` clear them.

    They crowd the target and one another more than a `Clutter` shift lets them.
    """
    hue = colorsys.rgb_to_hsv(*scene.likeness()[0])[0]
    scene.stock, scene.props = [procedural(index, hue) for index in range(_STOCK)], []
    if rng.random() >= share:
        return
    table = scene.tabletop()
    target, props = table.target[:, :3].mean(axis=0), []
    busy = np.concatenate([table.robot, table.target])
    for _ in range(rng.integers(4, _MOST + 1)):
        prop = scene.stock[rng.integers(_STOCK)]
        near = rng.random() < 0.55
        x, y = rng.normal(target[:2], 0.13) if near else rng.uniform(*table.corners)
        placed = Placed(prop, (x, y, table.height), rng.uniform(0, 2 * np.pi))
        if not placed.touches(busy):
            props.append(placed)
    scene.props = props


@cache
def procedural(index: int, hue: float) -> Prop:
    """A superellipsoid, from ball to can to box, which may taper, bend, lie down or be hollow.

    `hue` is the target's.
    """
    rng = np.random.default_rng(index)
    latitude, longitude = np.meshgrid(
        np.linspace(-np.pi / 2, np.pi / 2, _RINGS + 1), np.linspace(0, 2 * np.pi, _SLICES + 1), indexing="ij"
    )
    upright, around = [(1, 1), (0.15, 1), (0.12, 0.12), tuple(rng.uniform(0.2, 1.3, 2))][rng.integers(4)]

    def power(values: np.ndarray, exponent: float) -> np.ndarray:
        return np.sign(values) * np.abs(values.round(12)) ** exponent

    z, radius = power(np.sin(latitude), upright), power(np.cos(latitude), upright)
    radius = radius * (1 + (rng.random() < 0.4) * rng.uniform(-0.6, 0.3) * z)
    x, y = radius * power(np.cos(longitude), around), radius * power(np.sin(longitude), around)
    if rng.random() < 0.15:
        z = np.where(latitude > 1.05, -0.6, z)
    width = np.exp(rng.uniform(np.log(0.02), np.log(0.07)))
    half = width * np.array([1, rng.choice([1, rng.uniform(0.4, 1)]), np.exp(rng.uniform(-0.4, 1.3))])
    x, y, z = x * half[0], y * half[1], z * min(half[2], 0.13)
    if rng.random() < 0.3:
        x, y, z = z, y + (rng.random() < 0.5) * rng.uniform(2, 6) * z**2, -x
    vertices = np.stack([x, y, z], axis=-1).reshape(-1, 3)
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    vertices -= (*(low + high)[:2] / 2, low[2])

    grid = np.arange(len(vertices)).reshape(latitude.shape)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    name, colour = f"procedural-{index}", _colour(hue, rng)
    if rng.random() < 0.55:
        return Prop(name, vertices, triangles, colour)
    side = vertices[:, [0, 2]] + 0.7 * vertices[:, [1]]
    return Prop(
        name, vertices, triangles, colour, _label(colour, hue, rng), (side - side.min(axis=0)) / np.ptp(side, axis=0)
    )


def _colour(like: float, rng: np.random.Generator) -> tuple[float, float, float]:
    """Often near the hue `like`, or a grey, so that colour alone tells neither the target nor the robot."""
    kind = rng.choice(3, p=(0.3, 0.2, 0.5))
    hue = rng.normal(like, 0.04) % 1 if kind == 0 else rng.random()
    saturation = rng.uniform(0, 0.12) if kind == 1 else rng.uniform(0.3, 1)
    return colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.1 if kind == 1 else 0.3, 1))


def _label(colour: tuple[float, float, float], like: float, rng: np.random.Generator) -> np.ndarray:
    """Patches and speckle, as on a package or a fruit's skin."""
    texels = np.full((_TEXTURE, _TEXTURE, 3), colour)
    for _ in range(rng.integers(12)):
        (top, left), (height, width) = rng.integers(_TEXTURE, size=2), rng.integers(1, _TEXTURE // 2, 2)
        texels[top : top + height, left : left + width] = _colour(like, rng)
    texels *= 1 + rng.uniform(0, 0.2) * rng.standard_normal((_TEXTURE, _TEXTURE, 1))
    return (texels.clip(0, 1) * 255).astype(np.uint8)

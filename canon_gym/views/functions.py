"""The seven views.

Inputs have any leading axes: `image` (..., H, W, 3) uint8, `labels` (..., H, W) of `Label`, and `depth`
(..., H, W), larger for farther. Each view returns (..., H, W, C) uint8, of the input's kind and device.
Equations are those of "Choose What to Observe" (Ding et al.) unless they name ARRO.
"""

from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np
from array_api_compat import array_namespace, device

from canon_gym.errors import InputError, whole_number
from canon_gym.frames import Array, Label, is_target

EPSILON = 1e-6
"""Eq. 5's guard against a constant depth, in the depth's units."""


@dataclass(frozen=True)
class Palette:
    """The colours of Eq. 3, each three whole numbers from 0 to 255."""

    background: tuple[int, int, int] = (0, 0, 0)
    robot: tuple[int, int, int] = (0, 0, 255)
    target: tuple[int, int, int] = (255, 0, 0)

    def __post_init__(self) -> None:
        for field in fields(self):
            colour = getattr(self, field.name)
            if np.shape(colour) != (3,):
                raise InputError(f"The palette's {field.name} must be like (0, 0, 255), not {colour!r}.")
            values = tuple(whole_number(f"Each value of the palette's {field.name}", v, 0, 255) for v in colour)
            object.__setattr__(self, field.name, values)


PAPER_PALETTE = Palette()


def rgb(image: Array) -> Array:
    """The raw baseline."""
    return image


def l0(labels: Array, palette: Palette = PAPER_PALETTE) -> Array:
    """Eq. 3: one flat colour each for the background, the robot and the target."""
    xp = array_namespace(labels)
    rows = [palette.background, palette.robot, palette.robot, palette.target, (0, 255, 0), (255, 255, 0)]
    colours = xp.asarray(rows, dtype=xp.uint8, device=device(labels))
    flat = xp.astype(xp.reshape(labels, (-1,)), xp.int64)
    return xp.reshape(xp.take(colours, flat, axis=0), (*labels.shape, 3))


def target_only(labels: Array, palette: Palette = PAPER_PALETTE) -> Array:
    """Table V: L0 without the robot."""
    return l0(labels, replace(palette, robot=palette.background))


def target_depth(labels: Array, depth: Array) -> Array:
    """Eq. 5 as (..., H, W) uint8: 0 at the target's nearest pixel of each frame, 255 at its farthest.

    It is 0 off the target, and where the depth is not finite.
    """
    xp = array_namespace(labels, depth)
    depth = xp.astype(depth, xp.float32)
    known = is_target(labels) & xp.isfinite(depth)
    nearest = xp.min(xp.where(known, depth, xp.inf), axis=(-2, -1), keepdims=True)
    behind = xp.where(known, depth, 0.0) - xp.where(known, nearest, 0.0)
    span = xp.max(behind, axis=(-2, -1), keepdims=True)
    return xp.astype(behind / (span + EPSILON) * 255 + 0.5, xp.uint8)


def l1(labels: Array, depth: Array, palette: Palette = PAPER_PALETTE) -> Array:
    """Eq. 6: L0 with the target overwritten by its normalized depth."""
    xp = array_namespace(labels, depth)
    return l0(labels, replace(palette, target=(0, 0, 0))) + xp.stack([target_depth(labels, depth)] * 3, axis=-1)


def s2(labels: Array, depth: Array) -> Array:
    """Table VIII: two channels, the mask of robot and target (0 or 255) and the depth of Eq. 5."""
    xp = array_namespace(labels, depth)
    mask = xp.astype(labels != int(Label.BACKGROUND), xp.uint8) * 255
    return xp.stack([mask, target_depth(labels, depth)], axis=-1)


def masked(image: Array, labels: Array) -> Array:
    """ARRO Eq. 5 over black: the gripper's and the target's own pixels."""
    return _over(image, labels, np.zeros(3, np.uint8))


def arro(image: Array, labels: Array) -> Array:
    """ARRO Eq. 5 over a fixed coloured grid."""
    return _over(image, labels, _grid(*labels.shape[-2:]))


def _over(image: Array, labels: Array, background: np.ndarray) -> Array:
    xp = array_namespace(image, labels)
    kept = (labels == int(Label.GRIPPER)) | is_target(labels)
    return xp.where(kept[..., None], image, xp.asarray(background, device=device(image)))


@lru_cache(maxsize=8)
def _grid(height: int, width: int, cells: int = 6) -> np.ndarray:
    """A chequer whose every cell has its own colour, so that a colour tells a place in the image."""
    row, column = np.meshgrid(np.arange(height) * cells // height, np.arange(width) * cells // width, indexing="ij")
    step = 160 // (cells - 1)
    return np.stack([40 + step * column, 40 + step * row, 70 + 110 * ((row + column) % 2)], -1).astype(np.uint8)

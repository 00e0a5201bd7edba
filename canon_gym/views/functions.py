"""The seven views.

Inputs have any leading axes: `image` (..., H, W, 3) uint8, `labels` (..., H, W) of `Label`, and `depth`
(..., H, W), larger for farther. Each view returns (..., H, W, C) uint8, of the input's kind and device.
Equations are those of "Choose What to Observe" (Ding et al.) unless they name ARRO.
"""

from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
from array_api_compat import array_namespace, device

from canon_gym.errors import InputError, whole_number
from canon_gym.frames import Array, Label, is_object

EPSILON = 1e-6
"""Eq. 5's guard against a constant depth, in the depth's units."""


@dataclass(frozen=True)
class Palette:
    """The colours of Eq. 3, each three whole numbers from 0 to 255."""

    background: tuple[int, int, int] = (0, 0, 0)
    robot: tuple[int, int, int] = (0, 0, 255)
    target: tuple[int, int, int] = (255, 0, 0)
    goal: tuple[int, int, int] = (0, 255, 0)
    other: tuple[int, int, int] = (255, 255, 0)

    def __repr__(self) -> str:
        """Runs store this, and compare it on resuming. So the roles that a task may lack show only where changed."""
        optional = [name for name in ("goal", "other") if getattr(self, name) != getattr(Palette, name)]
        colours = (f"{name}={getattr(self, name)}" for name in ("background", "robot", "target", *optional))
        return f"Palette({', '.join(colours)})"

    def __post_init__(self) -> None:
        for field in fields(self):
            colour = getattr(self, field.name)
            if np.shape(colour) != (3,):
                raise InputError(f"The palette's {field.name} must be like (0, 0, 255), not {colour!r}.")
            values = tuple(whole_number(f"Each value of the palette's {field.name}", v, 0, 255) for v in colour)
            object.__setattr__(self, field.name, values)


PAPER_PALETTE = Palette()
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)


def rgb(image: Array) -> Array:
    """The raw baseline."""
    return image


def l0(labels: Array, palette: Palette = PAPER_PALETTE) -> Array:
    """Eq. 3: one flat colour each for the background, the robot and every role."""
    return _coloured(labels, palette, palette.robot, palette.target)


def target_only(labels: Array, palette: Palette = PAPER_PALETTE) -> Array:
    """Table V: L0 without the robot. The goal and the other objects stay, since the task needs them."""
    return _coloured(labels, palette, palette.background, palette.target)


def _coloured(labels: Array, palette: Palette, robot: tuple[int, ...], target: tuple[int, ...]) -> Array:
    xp = array_namespace(labels)
    rows = [palette.background, robot, robot, target, palette.goal, palette.other]
    colours = xp.asarray(rows, dtype=xp.uint8, device=device(labels))
    flat = xp.astype(xp.reshape(labels, (-1,)), xp.int64)
    return xp.reshape(xp.take(colours, flat, axis=0), (*labels.shape, 3))


def target_depth(labels: Array, depth: Array) -> Array:
    """Eq. 5 for each role apart, as (..., H, W) uint8: 0 at its nearest pixel of each frame, 255 at its farthest.

    It is 0 on the background and the robot, and where the depth is not finite.
    """
    return _relief(labels, depth, _further_roles(labels))


def _further_roles(labels: Array) -> bool:
    return bool((labels > int(Label.TARGET)).any())


def _relief(labels: Array, depth: Array, further_roles: bool) -> Array:
    xp = array_namespace(labels, depth)
    depth = xp.astype(depth, xp.float32)

    def normalized(role: Label) -> Array:
        known = (labels == int(role)) & xp.isfinite(depth)
        nearest = xp.min(xp.where(known, depth, xp.inf), axis=(-2, -1), keepdims=True)
        behind = xp.where(known, depth, 0.0) - xp.where(known, nearest, 0.0)
        span = xp.max(behind, axis=(-2, -1), keepdims=True)
        return xp.astype(behind / (span + EPSILON) * 255 + 0.5, xp.uint8)

    target = normalized(Label.TARGET)
    return target + normalized(Label.GOAL) + normalized(Label.OTHER) if further_roles else target


def l1(labels: Array, depth: Array, palette: Palette = PAPER_PALETTE) -> Array:
    """Eq. 6: L0 with the target overwritten by its normalized depth, in grey.

    The goal and the other objects have their colour times their own normalized depth, which keeps the roles apart.
    """
    xp, further_roles = array_namespace(labels, depth), _further_roles(labels)
    relief = _relief(labels, depth, further_roles)
    if not further_roles:
        return _coloured(labels, palette, palette.robot, _BLACK) + xp.stack([relief] * 3, axis=-1)
    brightness = xp.where(is_object(labels), xp.astype(relief, xp.int32), 255)[..., None]
    colours = xp.astype(_coloured(labels, palette, palette.robot, _WHITE), xp.int32)
    return xp.astype((colours * brightness + 127) // 255, xp.uint8)


def s2(labels: Array, depth: Array) -> Array:
    """Table VIII: two channels, the mask of the robot and every role (0 or 255) and the depth of Eq. 5."""
    xp = array_namespace(labels, depth)
    mask = xp.astype(labels != int(Label.BACKGROUND), xp.uint8) * 255
    return xp.stack([mask, target_depth(labels, depth)], axis=-1)


def masked(image: Array, labels: Array) -> Array:
    """ARRO Eq. 5 over black: the gripper's and every role's own pixels."""
    return _over(image, labels, np.zeros(3, np.uint8))


def arro(image: Array, labels: Array) -> Array:
    """ARRO Eq. 5 over a fixed coloured grid."""
    return _over(image, labels, _grid(*labels.shape[-2:]))


def _over(image: Array, labels: Array, background: np.ndarray) -> Array:
    xp = array_namespace(image, labels)
    kept = labels > int(Label.ARM)
    return xp.where(kept[..., None], image, xp.asarray(background, device=device(image)))


@lru_cache(maxsize=8)
def _grid(height: int, width: int, cells: int = 6) -> np.ndarray:
    """A chequer whose every cell has its own colour, so that a colour tells a place in the image."""
    row, column = np.meshgrid(np.arange(height) * cells // height, np.arange(width) * cells // width, indexing="ij")
    step = 160 // (cells - 1)
    return np.stack([40 + step * column, 40 + step * row, 70 + 110 * ((row + column) % 2)], -1).astype(np.uint8)

"""What cameras give: images, labels and depth, and their names in an observation."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from canon_gym.errors import InputError

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""

Frame: TypeAlias = dict[str, Array]
"""Upright arrays by channel, with any leading axes. Only the channels that were asked for are present.

"image"   (..., H, W, 3) uint8
"labels"  (..., H, W) uint8, a `Label` per pixel centre
"depth"   (..., H, W) float32, along the optical axis: in metres from a simulator, and up to a scale from a model
"restored"  (..., H, W, 3) uint8: the image as a model thinks it would be in the ID appearance
"parts"   (..., H, W) uint8: the labels, with the tabletop told apart as `TABLE`
"intrinsics"  (..., 3, 3) float32, in OpenCV's convention: pixel centres are at whole numbers
"extrinsics"  (..., 4, 4) float32, from camera to world in metres, with OpenCV's axes: x right, y down, z forward
"""


class Label(IntEnum):
    BACKGROUND = 0
    ARM = 1
    GRIPPER = 2
    TARGET = 3
    """What the robot moves."""
    GOAL = 4
    """Where that goes: a bin, a peg, a plate, a marker."""
    OTHER = 5
    """What else the policy must see: a tool, a lid, an obstacle."""


ROLES = (Label.TARGET, Label.GOAL, Label.OTHER)
"""The labels of a task's objects. Every task has a target."""
TARGET_ALONE = (Label.TARGET,)
TABLE = 6

PARTS: dict[str, tuple[int, ...]] = {
    "target": (Label.TARGET,),
    "table": (TABLE,),
    "robot": (Label.ARM, Label.GRIPPER),
}
"""The parts of a scene that a shift can name."""


def labels_of(parts: Array) -> Array:
    """Count the tabletop as background."""
    return parts * (parts != TABLE)


def is_robot(labels: Array) -> Array:
    return (labels == int(Label.ARM)) | (labels == int(Label.GRIPPER))


def is_target(labels: Array) -> Array:
    return labels == int(Label.TARGET)


def is_object(labels: Array) -> Array:
    """Whether a label is one of `ROLES`."""
    return labels >= int(Label.TARGET)


def label_names(labels: Iterable[Label]) -> list[str]:
    """As files and messages have them."""
    return [label.name.lower() for label in labels]


def named_roles(names: Collection[str]) -> tuple[Label, ...]:
    """The `ROLES` among these `label_names`."""
    return tuple(role for role in ROLES if role.name.lower() in names)


def roles_record(roles: Sequence[Label]) -> dict[str, list[str]]:
    """An entry for a dataset's or a checkpoint's record. A target alone has none."""
    return {} if tuple(roles) == TARGET_ALONE else {"roles": label_names(roles)}


def recorded_roles(record: Mapping[str, Any]) -> tuple[Label, ...]:
    return named_roles(record.get("roles", ["target"]))


def as_rgb(image: Any) -> np.ndarray:
    """A camera's image as (H, W, 3) uint8. It may be grey, have an alpha channel, which is dropped, or 16 bits."""
    pixels = np.atleast_3d(image)
    if (
        np.ndim(image) not in (2, 3)
        or pixels.shape[2] > 4
        or not pixels.size
        or pixels.dtype.str[1:] not in ("u1", "u2")
    ):
        raise InputError(
            f"An image must be uint8 or uint16, and (H, W) or (H, W, 1 to 4 channels); not {pixels.dtype} "
            f"{np.shape(image)}. The range of other types is not known, so convert it first."
        )
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]
    return colours if colours.itemsize == 1 else (colours / 257).round().astype(np.uint8)


MAX_SIDE = 8192
"""No image from a file is held with more pixels than a square of this side."""
_HUGE = 4096**2


class TooLarge(InputError):
    """An image has too many pixels."""


def check_pixels(what: object, height: int, width: int) -> None:
    if height * width > MAX_SIDE**2:
        raise TooLarge(
            f"{what} is {width} x {height} pixels, and the limit is {MAX_SIDE**2:,} pixels ({MAX_SIDE} x {MAX_SIDE}). "
            "Scale it down."
        )


def read_rgb(file: str | os.PathLike[str], enough: int | None = None) -> np.ndarray:
    """An image's file, upright, as (H, W, 3) uint8.

    If `enough` pixels along the shorter side will do, a huge image is scaled down, a JPEG while it is decoded.
    """
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # Ours is lower.
            stored = Image.open(os.path.expanduser(file))  # noqa: PTH111
        with stored:
            image: Any = stored
            if enough and stored.width * stored.height > _HUGE:
                stored.draft(None, (enough, enough))
                check_pixels(file, stored.height, stored.width)
                stored.load()  # Loading turns a TIFF upright, which may swap its sides.
                factor = max(min(stored.size) // enough, 1)
                method = Image.Resampling.BOX if stored.mode in ("RGB", "L") else Image.Resampling.NEAREST
                image = stored.resize((stored.width // factor, stored.height // factor), method)
            check_pixels(file, image.height, image.width)
            image = ImageOps.exif_transpose(image)
            # Pillow's own conversion would clip grey of more than 8 bits to white.
            return as_rgb(image if image.mode[0] in "IF" else image.convert("RGBA"))
    except TooLarge:
        raise
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{file} is over the limit of {MAX_SIDE} x {MAX_SIDE} pixels. Scale it down.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as an image. Save it again as PNG, or remove it. {error}") from error


def to_observation(frame: Frame, cameras: Sequence[str], axis: int = 0) -> dict[str, Array]:
    """Split the camera axis of a frame into `<camera>_<channel>` entries."""
    before = (slice(None),) * axis
    return {
        f"{camera}_{channel}": values[(*before, index)]
        for channel, values in frame.items()
        for index, camera in enumerate(cameras)
    }


def from_observation(
    observation: Mapping[str, Array], cameras: Sequence[str], channels: Iterable[str], axis: int = 0
) -> Frame:
    """The inverse of `to_observation`."""
    return {channel: np.stack([observation[f"{camera}_{channel}"] for camera in cameras], axis) for channel in channels}


def stack(items: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Stack frames or observations along a new first axis."""
    return {key: np.stack([item[key] for item in items]) for key in items[0]}

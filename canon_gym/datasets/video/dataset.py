"""What every video dataset offers."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from canon_gym.frames import Frame

CLIP = 16
"""The most frames of an episode that are held at a time."""
_CLIP_PIXELS = 2**25

Clip = dict[str, Frame]
"""Successive frames of one episode, by camera: channels of shape (T, H, W, ...)."""


class VideoEpisode(NamedTuple):
    name: str
    steps: int
    clips: Callable[[Sequence[str]], Iterator[Clip]]
    """Reads these channels."""
    attributes: Mapping[str, Any] = MappingProxyType({})
    """Those of its demonstration, in a file of canon_gym's."""


Render = Callable[[VideoEpisode], Iterator[dict[str, np.ndarray]]]
"""Gives the new images (T, H, W, C) of each clip, by camera."""


class VideoDataset:
    path: Path
    cameras: tuple[str, ...]
    episodes: list[VideoEpisode]
    shapes: set[tuple[int, int]]
    """Every (height, width) that its images have."""
    about: dict[str, Any]
    """What canon_gym recorded, if it wrote the file."""
    fps = 20.0

    def image(self, episode: int, camera: str, frame: int) -> np.ndarray:
        """One frame, (H, W, 3) uint8, as its episode's `clips` give it."""
        raise NotImplementedError

    def check_output(self, out: Path, channels: int) -> None:
        """Refuse a name, or a view of this many channels, that `rewrite` cannot write."""
        raise NotImplementedError

    def rewrite(self, path: Path, render: Render, record: dict[str, Any]) -> None:
        """Write a copy with new images in place of the chosen cameras'. `record` says how they were made."""
        raise NotImplementedError

    @property
    def clip_length(self) -> int:
        """Fewer frames are held at a time if they are large."""
        return max(1, min(CLIP, _CLIP_PIXELS // max(height * width for height, width in self.shapes)))


def natural(name: str) -> list[Any]:
    """A key that puts frame_2 before frame_10, and the time 1.25 before 1.5."""
    if re.fullmatch(r"\d+\.\d+", name):
        return ["", Decimal(name), ""]
    return [Decimal(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]

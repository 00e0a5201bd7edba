"""What the shifts have made of an episode's look, in terms that every simulator shares."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from canon_gym.errors import one_of
from canon_gym.frames import PARTS, Frame, Label
from canon_gym.ood_variants.colours import Colour

SURFACES: dict[str, tuple[int, ...]] = {**PARTS, "background": (Label.BACKGROUND,)}
"""What can be painted, and its values in a frame's "parts". Distractors are never painted."""
TEXTURE_SIZE = 256
TILES = {"table": 0.5, "background": 1.0}
"""Metres after which a texture repeats. On the other surfaces it covers each side of a shape once."""


@dataclass(frozen=True, eq=False)
class Texture:
    pixels: np.ndarray
    """(TEXTURE_SIZE, TEXTURE_SIZE, 3) uint8."""


Coat: TypeAlias = Colour | Texture
Coats: TypeAlias = dict[str, Coat]
"""By surface. Each hides its surface's own colour and texture."""
Filter: TypeAlias = Callable[[np.ndarray, str, int], np.ndarray]
"""From a picture ((H, W, channels) float32, 0 to 255), its camera's name and the step, to a new picture."""


class Optics(NamedTuple):
    """Changes to the lamps and cameras. Turns are rotation matrices, in the world's frame like the offset."""

    light_gain: np.ndarray = np.ones(3)
    """Of each lamp's red, green and blue. Ambient light stays."""
    light_turn: np.ndarray = np.eye(3)
    camera_offset: np.ndarray = np.zeros(3)
    camera_turn: np.ndarray = np.eye(3)
    """Of each camera that the robot does not carry, about its own place."""
    zoom: float = 1.0

    def field_of_view(self, degrees: float) -> float:
        if self.zoom == 1:
            return degrees
        return math.degrees(2 * math.atan(math.tan(math.radians(degrees) / 2) / self.zoom))

    def camera_pose(self, pose: np.ndarray) -> np.ndarray:
        """`pose` is (3, 4) or (4, 4)."""
        moved = np.array(pose, float)
        moved[:3, :3], moved[:3, 3] = self.camera_turn @ pose[:3, :3], pose[:3, 3] + self.camera_offset
        return moved


ID_OPTICS = Optics()


@dataclass
class Look:
    coats: list[tuple[str, Coat, float]] = field(default_factory=list)
    """Surface, coat and opacity, from the bottom up."""
    optics: Optics = ID_OPTICS
    filters: list[Filter] = field(default_factory=list)

    def layers(self) -> list[tuple[float, Coats]]:
        """The fewest opaque looks, with weights that sum to 1, whose mean shows every coat at its opacity."""
        # Each surface divides 0 to 1 among its coats, by how much of each shows. The rest is its own look.
        hidden, spans = dict.fromkeys(SURFACES, 0.0), []
        for surface, coat, opacity in reversed(self.coats):
            start = hidden[surface]
            hidden[surface] = 1 - (1 - start) * (1 - opacity)
            spans.append((start, hidden[surface], surface, coat))
        cuts = sorted({0.0, 1.0, *(end for _, end, _, _ in spans)})
        return [
            (high - low, {surface: coat for start, end, surface, coat in spans if start <= low < end})
            for low, high in pairwise(cuts)
        ]

    def blend(self, draw: Callable[[int, Coats, Collection[str]], Frame], channels: Collection[str]) -> Frame:
        """A simulator draws opaque coats only, as `draw(layer, coats, channels)`. This makes the others."""
        (weight, coats), *others = self.layers()
        frame = draw(0, coats, channels)
        if others and "image" in channels:
            total = np.float32(weight) * frame["image"]
            for layer, (weight, coats) in enumerate(others, 1):
                total += np.float32(weight) * draw(layer, coats, ["image"])["image"]
            frame["image"] = total.round().astype(np.uint8)
        return frame

    def filtered(self, pictures: Sequence[np.ndarray], cameras: Sequence[str], step: int) -> np.ndarray:
        """(cameras, H, W, channels) uint8, after the sensor's faults."""
        spoilt = []
        for picture, camera in zip(pictures, cameras, strict=True):
            values = picture.astype(np.float32)
            for spoil in self.filters:
                values = spoil(values, camera, step).clip(0, 255)
            spoilt.append(values.round().astype(np.uint8))
        return np.stack(spoilt)


class Scene:
    """What a shift edits. A simulator's scene draws its `look`, and every reset starts again from the ID one."""

    def __init__(self) -> None:
        self.restore()

    def restore(self) -> None:
        self.look = Look()

    def paint(self, part: str, colour: Coat, opacity: float = 1.0) -> None:
        """Lay a flat colour or a texture over a surface (a key of `SURFACES`). It keeps its gloss."""
        coat = colour if isinstance(colour, Texture) else (float(colour[0]), float(colour[1]), float(colour[2]))
        self.look.coats.append((one_of("part", part, SURFACES), coat, opacity))

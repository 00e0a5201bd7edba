"""What the shifts have made of an episode's appearance, in terms that every simulator shares."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from canon_gym.errors import InputError, one_of
from canon_gym.frames import PARTS, Frame, Label
from canon_gym.ood_variants.colours import Colour, as_colour
from canon_gym.user_code import name_of

SURFACES: dict[str, tuple[int, ...]] = {**PARTS, "background": (Label.BACKGROUND,), "goal": (Label.GOAL,)}
"""What can be painted, and its values in a frame's "parts". Nothing paints distractors or the role other."""
TEXTURE_SIZE = 256
TILES = {"table": 0.5, "background": 1.0}
"""Metres after which a texture repeats. On the other surfaces it covers each side of a shape once."""


@dataclass(frozen=True, eq=False)
class Texture:
    pixels: np.ndarray
    """(TEXTURE_SIZE, TEXTURE_SIZE, 3) uint8."""

    def __post_init__(self) -> None:
        shape, dtype = np.shape(self.pixels), getattr(self.pixels, "dtype", type(self.pixels).__name__)
        if shape != (wanted := (TEXTURE_SIZE, TEXTURE_SIZE, 3)) or dtype != np.uint8:
            raise InputError(f"A Texture takes a uint8 array of shape {wanted}, not {dtype} of shape {shape}.")


Override: TypeAlias = Colour | Texture
Overrides: TypeAlias = dict[str, Override]
"""By surface. Each hides its surface's own colour and texture."""
Filter: TypeAlias = Callable[[np.ndarray, str, int], np.ndarray]
"""From an image ((H, W, channels) float32, 0 to 255), its camera's name and the step, to a new image."""


class Optics(NamedTuple):
    """Changes to the lights and cameras. Turns are rotation matrices, in the world's frame like the offset."""

    light_gain: np.ndarray = np.ones(3)
    """Of each light's red, green and blue. Ambient light stays."""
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
class Appearance:
    overrides: list[tuple[str, Override, float]] = field(default_factory=list)
    """Surface, override and opacity, from the bottom up."""
    optics: Optics = ID_OPTICS
    filters: list[Filter] = field(default_factory=list)

    def layers(self) -> list[tuple[float, Overrides]]:
        """The fewest opaque layers, with weights that sum to 1, whose mean shows every override at its opacity."""
        # Each surface divides 0 to 1 among its overrides, by how much of each shows. The rest is its own look.
        hidden, spans = dict.fromkeys(SURFACES, 0.0), []
        for surface, override, opacity in reversed(self.overrides):
            start = hidden[surface]
            hidden[surface] = 1 - (1 - start) * (1 - opacity)
            spans.append((start, hidden[surface], surface, override))
        cuts = sorted({0.0, 1.0, *(end for _, end, _, _ in spans)})
        return [
            (high - low, {surface: override for start, end, surface, override in spans if start <= low < end})
            for low, high in pairwise(cuts)
        ]

    def blend(self, render: Callable[[int, Overrides, Collection[str]], Frame], channels: Collection[str]) -> Frame:
        """A simulator renders only opaque overrides, as `render(layer, overrides, channels)`. This blends them."""
        (weight, overrides), *others = self.layers()
        frame = render(0, overrides, channels)
        if others and "image" in channels:
            total = np.float32(weight) * frame["image"]
            for layer, (weight, overrides) in enumerate(others, 1):
                total += np.float32(weight) * render(layer, overrides, ["image"])["image"]
            frame["image"] = total.round().astype(np.uint8)
        return frame

    def filtered(self, images: Sequence[np.ndarray], cameras: Sequence[str], step: int) -> np.ndarray:
        """(cameras, H, W, channels) uint8, after the sensor's faults."""
        corrupted = []
        for image, camera in zip(images, cameras, strict=True):
            values = image.astype(np.float32)
            for corrupt in self.filters:
                new = corrupt(values, camera, step)
                if not isinstance(new, np.ndarray) or new.shape != values.shape or np.isnan(new).any():
                    fault = f"an array of shape {new.shape}" if isinstance(new, np.ndarray) else type(new).__name__
                    raise InputError(
                        f"The filter {name_of(corrupt)} returned {fault}. It must return an image of shape "
                        f"{values.shape}, from 0 to 255 and without NaN."
                    )
                values = new.astype(np.float32, copy=False).clip(0, 255)
            corrupted.append(values.round().astype(np.uint8))
        return np.stack(corrupted)


class Scene:
    """What a shift edits. A simulator's scene renders its `appearance`, and every reset restores the ID one."""

    def __init__(self) -> None:
        self.restore()

    def restore(self) -> None:
        self.appearance = Appearance()

    def paint(self, part: str, colour: Override | str, opacity: float = 1.0) -> None:
        """Lay a flat colour or a texture over a surface (a key of `SURFACES`). It keeps its gloss."""
        override = colour if isinstance(colour, Texture) else as_colour(colour)
        if not 0 <= opacity <= 1:
            raise InputError(f"An opacity is a number from 0 to 1, not {opacity!r}.")
        self.appearance.overrides.append((one_of("part", part, SURFACES), override, opacity))

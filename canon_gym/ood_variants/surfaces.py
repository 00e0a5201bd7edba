"""Colours and textures. The severity is the opacity of the new one over the surface's own."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from canon_gym.ood_variants import photos
from canon_gym.ood_variants.appearance import Scene
from canon_gym.ood_variants.colours import Colour, as_colour, random_colour
from canon_gym.ood_variants.factor import Factor
from canon_gym.ood_variants.patterns import pattern


@dataclass(frozen=True)
class Coloured(Factor):
    """Its colour is random, unless `colour` fixes it."""

    colour: Colour | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.colour is not None:
            object.__setattr__(self, "colour", as_colour(self.colour))


class _Painted(Coloured):
    surface: ClassVar[str]

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        scene.paint(self.surface, random_colour(rng) if self.colour is None else as_colour(self.colour), severity)


@dataclass(frozen=True)
class _Textured(Factor):
    """Its texture is procedural, or one of `pictures`: a file, a folder, "bundled:training", or a list of these."""

    pictures: str | os.PathLike | Sequence[str | os.PathLike] | None = None
    sha256: str | None = field(default=None, init=False)
    """Of the images, so that a record notices when one changes."""
    surface: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pictures is not None:
            object.__setattr__(self, "pictures", files := photos.find(self.pictures))
            object.__setattr__(self, "sha256", photos.digest(files))

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        files = self.pictures
        texture = photos.texture(files[rng.integers(len(files))]) if isinstance(files, tuple) else pattern(rng)
        scene.paint(self.surface, texture, severity)


class TargetColour(_Painted):
    surface = "target"


class GoalColour(_Painted):
    surface = "goal"


class TableColour(_Painted):
    surface = "table"


class RobotColour(_Painted):
    surface = "robot"


class BackgroundColour(_Painted):
    surface = "background"


class TargetTexture(_Textured):
    surface = "target"


class GoalTexture(_Textured):
    surface = "goal"


class TableTexture(_Textured):
    surface = "table"


class BackgroundTexture(_Textured):
    surface = "background"

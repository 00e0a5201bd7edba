"""The presets' colour shift."""

from dataclasses import dataclass

import numpy as np

from canon_gym.errors import one_of
from canon_gym.ood_variants.appearance import SURFACES, Scene
from canon_gym.ood_variants.colours import Colour, as_colour


@dataclass(frozen=True)
class Recolor:
    """Paint the "target", "goal", "table" top, "robot" or "background" in one flat colour. It keeps its gloss."""

    part: str
    color: Colour | str

    def __post_init__(self) -> None:
        one_of("part", self.part, SURFACES)
        object.__setattr__(self, "color", as_colour(self.color))

    def apply(self, scene: Scene, rng: np.random.Generator) -> None:
        scene.paint(self.part, as_colour(self.color))

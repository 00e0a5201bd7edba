"""The horizon of an infinite plane under a sky. MuJoCo's sky is a cylinder about the camera, which cuts the plane
off, and the haze is a band of a cone just inside it."""

from typing import NamedTuple

import numpy as np

from canon_gym.rendering.kernel import Vector, dot, kernel, rotate
from canon_gym.rendering.shading import VEILED
from canon_gym.rendering.translucency import darken, tint

SKY_RADIUS = 0.7
"""As a share of the far distance."""


class Haze(NamedTuple):
    plane: int
    """The instance."""
    width: float
    """The share of the sky's radius that the cone takes up."""
    colour: Vector
    """From 0 to 255."""


@kernel
def add_haze(
    haze: Haze,
    rays: np.ndarray,
    up: Vector,
    elevation: float,
    radius: float,
    samples: np.ndarray,
    inverse_depth: np.ndarray,
    hits: np.ndarray,
    veil: np.ndarray,
) -> None:
    """Put the haze behind all else in the veil, and clear the hits that are beyond the sky.

    `rays` takes (x, y, 1) to the world's offset from the camera at a depth of 1. The camera is `elevation` above
    the plane, along `up`.
    """
    steepness = np.arctan2(1, haze.width)
    densest = np.sqrt(0.5) * haze.width * np.sin(steepness) / np.sin(0.75 * np.pi - steepness)
    for row in range(hits.shape[1]):
        for column in range(hits.shape[2]):
            cell = veil[row, column]
            for sample in range(4):
                # Nearly every hit is much too close for either.
                nearness = inverse_depth[sample, row, column]
                ray = rotate(rays, (column + samples[sample, 0], row + samples[sample, 1], 1.0))
                if dot(ray, ray) < (nearness * radius * (1 - haze.width)) ** 2:
                    continue
                if hits[sample, row, column] and np.hypot(ray[0], ray[1]) > nearness * radius:
                    hits[sample, row, column], cell[VEILED] = 0, 1
                drop = -dot(ray, up)
                level = np.sqrt(dot(ray, ray) - drop * drop)
                # Where the ray meets the cone, from 0 at the plane to 1 at the camera's height.
                height = 1 - drop * radius / (elevation * level + drop * radius * haze.width)
                if drop > 0 and height > 0 and level >= nearness * radius * (1 - haze.width * (1 - height)):
                    alpha = height / densest if height < densest else (1 - height) / (1 - densest)
                    tint(cell, haze.colour, darken(cell, sample, alpha))

"""Distractors of the target's colour and size."""

import math
from functools import lru_cache

import numpy as np

from canon_gym.ood_variants.appearance import Scene
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.factor import Factor
from canon_gym.ood_variants.props import Prop, furnishable, scatter_some

_HALF_SIDES = (0.015, 0.03)
"""Metres. Copies of a larger target would not fit on the table."""
_STEP = 0.005
"""Sizes are rounded to this, so that a task's episodes share their meshes."""
_LATITUDES = np.linspace(0, np.pi, 11)
_SOLIDS = {
    "ball": (20, list(zip(np.sin(_LATITUDES), 1 - np.cos(_LATITUDES), strict=True))),
    "cylinder": (24, [(1, 0), (1, 2)]),
    "cone": (24, [(1.2, 0), (0, 2.2)]),
    "pyramid": (4, [(1.6, 0), (0, 2.2)]),
    "triangular prism": (3, [(1.4, 0), (1.4, 2)]),
    "hexagonal prism": (6, [(1.15, 0), (1.15, 2)]),
}
"""How many sides each has, and its rings as (radius, height), in the target's half sides."""


class LookAlikes(Factor):
    """Up to six solids in the target's ID colour. None is a box, so the task still has one answer."""

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        colour, half_sides = furnishable(scene).likeness()
        half = float(np.clip(round(math.cbrt(half_sides.prod()) / _STEP) * _STEP, *_HALF_SIDES))
        scatter_some(scene, _solids(colour, half), math.ceil(severity * len(_SOLIDS)), rng)


@lru_cache(maxsize=16)
def _solids(colour: Colour, half: float) -> tuple[Prop, ...]:
    from scipy.spatial import ConvexHull

    props = []
    for name, (sides, rings) in _SOLIDS.items():
        angles = np.arange(sides) * 2 * np.pi / sides
        points = half * np.array([(r * np.cos(angle), r * np.sin(angle), z) for r, z in rings for angle in angles])
        points[:, :2] -= (points.min(axis=0) + points.max(axis=0))[:2] / 2
        hull = ConvexHull(points)
        corners = points[hull.simplices]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        inward = (normals * hull.equations[:, :3]).sum(axis=1) < 0
        corners[inward] = corners[inward, ::-1]
        # Triangles share no vertices, which keeps the edges sharp.
        props.append(Prop(name, corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3), colour))
    return tuple(props)

"""What the renderer is given: a stage of instances, and a camera."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.haze import Haze
from canon_gym.rendering.shadows import ShadowMap
from canon_gym.rendering.textures import Textures
from canon_gym.rendering.triangles import TRIANGLE_BITS

POSE_GRID = 2.0**-18
"""Four micrometres. An object at rest still jitters by less."""
FLAT_BELOW = 3.0
"""Pixels."""


class Mirror(NamedTuple):
    """A plane, or the top of a box. The scene's mirror image, its colours times `reflectance`, is added to it."""

    instance: int
    hits: tuple[int, int]
    """Its `upward_hits`."""
    reflectance: float
    is_box: bool
    faint: bool
    """A faint mirror stands still, and shows only the opaque, still instances above it. So it is rendered once."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Everything but the poses. The arrays from `meshes` to `radii` have a row per instance, and never change.
    Those after them list instances."""

    geometry: Geometry
    textures: Textures
    meshes: np.ndarray
    scales: np.ndarray
    materials: np.ndarray
    """Of dtype `lighting.MATERIAL`."""
    radii: np.ndarray
    """Translucent instances are ordered by the distance of their origins, less this."""
    still: np.ndarray
    moving: np.ndarray
    """The opaque instances are those of `still` and `moving`. A still one may move, at a cost in speed."""
    translucent: np.ndarray
    undersides: np.ndarray
    """Of planes. They are translucent too, and show in no mirror."""
    frosted: np.ndarray
    """The translucent instances that count as opaque at the pixels' centres."""
    markers: np.ndarray
    """The translucent instances whose places at the pixels' centres are wanted apart."""
    casters: np.ndarray
    """Those that cast shadows, visible or not."""
    shadow_map: ShadowMap
    mirrors: tuple[Mirror, ...] = ()
    """The first that the camera sees from the front is the only one that reflects."""
    sky: int = -1
    haze: Haze | None = None
    dense: bool = False
    """For scenes whose triangles are mostly smaller than a pixel. Poses are rounded to `POSE_GRID`, so that the moving
    instances that are at rest are rendered once, and a triangle within `FLAT_BELOW` is lit at its centre alone."""

    @cached_property
    def still_look(self) -> tuple:
        """Equal between stages whose still instances look alike, while both hold their geometry and textures."""
        rows = (self.still, self.meshes[self.still], self.scales[self.still], self.materials[self.still])
        arrays = (*rows, self.still_casters, self.textures.levels, self.textures.extra)
        shared = id(self.geometry), id(self.textures.texels)
        return *shared, self.sky, self.mirrors, *(array.tobytes() for array in arrays)

    @cached_property
    def still_casters(self) -> np.ndarray:
        return np.intersect1d(self.casters, self.still)

    @cached_property
    def moving_casters(self) -> np.ndarray:
        return np.setdiff1d(self.casters, self.still)

    @cached_property
    def see_through(self) -> np.ndarray:
        return np.concatenate([self.translucent, self.undersides])


def upward_hits(geometry: Geometry, mesh: int, instance: int) -> tuple[int, int]:
    """The range of hits on the top of a box or a plane. A mesh's clusters are ordered by their facing."""
    clusters = np.flatnonzero(geometry.bounds[geometry.starts[mesh] : geometry.starts[mesh + 1], 6] > 0.5)
    base = (instance + 1) << TRIANGLE_BITS
    return base + int(clusters[0]) * CLUSTER, base + int(clusters[-1] + 1) * CLUSTER


class Camera(NamedTuple):
    """A pinhole that looks along its -z, with y up."""

    position: np.ndarray
    rotation: np.ndarray
    lens: tuple[float, float, float, float]
    """The focal lengths in x and y, and the principal point from the top left corner, in pixels."""
    near: float
    far: float

    def to_pixels(self) -> np.ndarray:
        """(3, 3), from an offset in the world to (x * depth, y * depth, depth)."""
        return _matrices(*self.lens)[0] @ self.rotation.T

    def rays(self) -> np.ndarray:
        """(3, 3), from (x, y, 1) to the offset in the world whose depth is the focal length in x."""
        return self.rotation @ _matrices(*self.lens)[1]

    def mirrored(self, origin: np.ndarray, normal: np.ndarray, width: int) -> "Camera":
        """Its mirror image in a plane. To stay right-handed, it takes images with left and right swapped."""
        flip, (fx, fy, cx, cy) = np.eye(3) - 2 * np.outer(normal, normal), self.lens
        position, rotation = origin + flip @ (self.position - origin), flip @ self.rotation * (-1, 1, 1)
        return Camera(position, rotation, (fx, fy, width - cx, cy), self.near, self.far)


@lru_cache(maxsize=64)
def _matrices(fx: float, fy: float, cx: float, cy: float) -> tuple[np.ndarray, np.ndarray]:
    """Those of `to_pixels` and `rays`, in the camera's frame."""
    to_pixels = np.array([[fx, 0, -cx], [0, -fy, -cy], [0, 0, -1]])
    return to_pixels, np.array([[1, 0, -cx], [0, -fx / fy, fx / fy * cy], [0, 0, -fx]])

"""What the renderer is given: a stage of instances, and a camera."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.haze import Haze
from canon_gym.rendering.shadows import ShadowMap
from canon_gym.rendering.textures import Textures
from canon_gym.rendering.triangles import TRIANGLE_BITS


class Mirror(NamedTuple):
    """A plane, or the top of a box. The scene's mirror image, its colours times `reflectance`, is added to it."""

    instance: int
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
    """The first that the camera sees from the front is the only mirror; a box is seen so from every side."""
    sky: int = -1
    haze: Haze | None = None

    @cached_property
    def still_look(self) -> tuple:
        """Equal between stages whose still instances look alike, while both hold their geometry and textures."""
        rows = (self.still, self.meshes[self.still], self.scales[self.still], self.materials[self.still])
        arrays = (*rows, self.textures.levels, self.textures.extra)
        shared = id(self.geometry), id(self.textures.texels)
        return *shared, self.sky, self.mirrors, *(array.tobytes() for array in arrays)

    @cached_property
    def see_through(self) -> np.ndarray:
        return np.concatenate([self.translucent, self.undersides])

    def upward_hits(self, instance: int) -> tuple[int, int]:
        """The range of hits on the top of a box or a plane. A mesh's clusters are ordered by their facing."""
        first, stop = self.geometry.starts[self.meshes[instance] :][:2]
        clusters = np.flatnonzero(self.geometry.bounds[first:stop, 6] > 0.5)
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
        fx, fy, cx, cy = self.lens
        return np.array([[fx, 0, -cx], [0, -fy, -cy], [0, 0, -1]]) @ self.rotation.T

    def rays(self) -> np.ndarray:
        """(3, 3), from (x, y, 1) to the offset in the world whose depth is the focal length in x."""
        fx, fy, cx, cy = self.lens
        return self.rotation @ np.array([[1, 0, -cx], [0, -fx / fy, fx / fy * cy], [0, 0, -fx]])

    def mirrored(self, origin: np.ndarray, normal: np.ndarray, width: int) -> "Camera":
        """Its mirror image in a plane. To stay right-handed, it takes images with left and right swapped."""
        flip, (fx, fy, cx, cy) = np.eye(3) - 2 * np.outer(normal, normal), self.lens
        position, rotation = origin + flip @ (self.position - origin), flip @ self.rotation * (-1, 1, 1)
        return Camera(position, rotation, (fx, fy, width - cx, cy), self.near, self.far)

"""The steps by which one camera's view of a stage becomes an image: each calls a kernel or two."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from canon_gym.rendering.haze import SKY_RADIUS, add_haze
from canon_gym.rendering.lighting import PREPARED, Surfaces
from canon_gym.rendering.raster import TILE, rasterize
from canon_gym.rendering.runs import RUN
from canon_gym.rendering.shading import NO_EFFECTS, VEIL_SIZE, Effects, shade
from canon_gym.rendering.shadows import Shadows
from canon_gym.rendering.stage import FLAT_BELOW, Camera, Stage
from canon_gym.rendering.translucency import FRAGMENT, blend, trace
from canon_gym.rendering.triangles import SCRATCH_SHAPE, TRIANGLE_BITS, Clip

_TO_SKY = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""A sky texture has y up."""


class Buffers(NamedTuple):
    samples: np.ndarray
    """(samples, 2): places within a pixel. The colour is of the first four."""
    inverse_depth: np.ndarray
    hits: np.ndarray
    """Both (samples, H, W)."""

    @classmethod
    def blank(cls, samples: np.ndarray, shape: tuple[int, int], far: float) -> "Buffers":
        size = (len(samples), *shape)
        return cls(samples, np.full(size, 1 / far, np.float32), np.zeros(size, np.int32))

    def copy(self) -> "Buffers":
        return Buffers(self.samples, self.inverse_depth.copy(), self.hits.copy())

    def last(self) -> "Buffers":
        """A view of the last sample alone."""
        return Buffers(self.samples[-1:], self.inverse_depth[-1:], self.hits[-1:])


class Scratch:
    """The kernels' memory, for images of one shape."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = height, width = shape
        self.cluster, self.tiles = (
            np.zeros(SCRATCH_SHAPE, np.float32),
            np.zeros((-(-height // TILE), width), np.float32),
        )
        self.shading = np.empty(4 * width, PREPARED), np.empty(1, RUN)
        self.fragments = np.empty(16 * height, FRAGMENT)

    @cached_property
    def veil(self) -> np.ndarray:
        return np.empty((*self.shape, VEIL_SIZE), np.float32)

    @cached_property
    def shadows(self) -> Shadows:
        return Shadows(self.shape)


class Shot:
    """`poses` is (instances, 3, 4), and `lights` is of dtype `lighting.LIGHT`. Only what is in `window` and beyond
    `clip` is rendered, and the instances look as `seen` says. All three may be replaced."""

    def __init__(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray, scratch: Scratch) -> None:
        self.stage, self.camera, self.scratch = stage, camera, scratch
        self.window = 0, scratch.shape[1], 0, scratch.shape[0]
        self.clip: Clip = None
        self._relative = poses.copy()
        self._relative[:, :, :3] *= stage.scales[:, None]
        self._relative[:, :, 3] -= camera.position
        sky_rays = _TO_SKY @ camera.rays()
        instances = (stage.meshes, stage.materials, stage.scales, poses, camera.to_pixels() @ self._relative)
        shadows, flat_below = max(lights["term"].tolist()), FLAT_BELOW if stage.dense else 0.0
        self.seen = Surfaces(*instances, camera.position, lights, shadows, stage.sky, sky_rays, flat_below)

    def rasterize(self, instances: np.ndarray, on_top: bool, buffers: Buffers) -> None:
        stage, to_pixels = self.stage, self.seen.to_pixels
        if not on_top:
            instances = instances.take(np.abs(to_pixels[:, 2, 3].take(instances)).argsort())
        rasterize(
            stage.geometry, stage.meshes, to_pixels, instances, on_top, buffers.samples, self.camera.near, self.window,
            self.clip, buffers.inverse_depth, buffers.hits, self.scratch.cluster, self.scratch.tiles,
        )  # fmt: skip

    def shade(self, buffers: Buffers, effects: Effects, stale: np.ndarray, out: np.ndarray) -> None:
        stage = self.stage
        shade(stage.geometry, stage.textures, self.seen, effects, buffers.hits, stale, *self.scratch.shading, out)

    def veil(self, instances: np.ndarray, buffers: Buffers, hazy: bool) -> np.ndarray:
        """Of these translucent instances, as in `Effects`. It lasts until the next is made with this scratch."""
        stage, fragments, veil = self.stage, self._trace(instances, buffers), self.scratch.veil
        haze = stage.haze if hazy else None
        if not len(fragments) and haze is None:
            return NO_EFFECTS.veil
        veil.fill(0)
        if len(fragments):
            distances = np.linalg.norm(self._relative[:, :, 3], axis=1) - stage.radii
            fragments = fragments.take(np.argsort(distances[(fragments["hit"] >> TRIANGLE_BITS) - 1], kind="stable"))
            unshadowed = self.seen._replace(shadows=0)
            blend(stage.geometry, stage.textures, unshadowed, fragments, *self.scratch.shading, veil)
        if haze is not None:
            camera, up = self.camera, self.seen.poses[haze.plane, :, 2]
            if (elevation := -self._relative[haze.plane, :, 3] @ up) > 0:
                add_haze(
                    haze, camera.rays() / camera.lens[0], tuple(up), elevation, SKY_RADIUS * camera.far, *buffers, veil
                )
        return veil

    def _trace(self, instances: np.ndarray, buffers: Buffers) -> np.ndarray:
        stage, scratch = self.stage, self.scratch
        while True:
            count = trace(
                stage.geometry, stage.meshes, self.seen.to_pixels, instances, buffers.samples[:4], self.camera.near,
                self.window, self.clip, buffers.inverse_depth, scratch.cluster, scratch.fragments,
            )  # fmt: skip
            if count < len(scratch.fragments):
                return scratch.fragments[:count]
            scratch.fragments = np.empty(2 * count, FRAGMENT)

    def shadowed(self, buffers: Buffers, casts: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> np.ndarray:
        """As in `Effects`. Each of `casts` is some instances, and the pixels that they may shadow, or None for all."""
        stage, camera, lights, shadows = self.stage, self.camera, self.seen.lights, self.scratch.shadows
        to_world = np.eye(4)
        to_world[:3, :3], to_world[:3, 3] = camera.rays() / camera.lens[0], camera.position
        shadows.shadowed.fill(0)
        for instances, pixels in casts:
            transforms = self._relative[instances]
            transforms[:, :, 3] += camera.position
            casters = stage.geometry, stage.meshes[instances], transforms
            seen = *buffers, np.ones(self.scratch.shape, bool) if pixels is None else pixels
            for light in lights[lights["term"] > 0]:
                shadows.cast(light, stage.shadow_map, (camera.near, camera.far), to_world, seen, casters)
        return shadows.shadowed

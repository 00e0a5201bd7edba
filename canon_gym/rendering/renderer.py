"""One camera's pass over a scene. What stands still under a still camera is drawn once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from canon_gym.rendering.geometry import Geometry
from canon_gym.rendering.raster import SCRATCH_SHAPE, TILE, Window, cover, identify, rasterize
from canon_gym.rendering.shading import PREPARED, RUN, SAMPLES, Surfaces, shade
from canon_gym.rendering.textures import Textures

_CENTRE = ((0.5, 0.5),)
_NO_REFLECTION = np.zeros((2, 2, 3), np.uint8)[:, ::-1]
"""Never read. It is strided as a reflection is, so that one compiled kernel serves both."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Everything but the poses. `meshes`, `scales` and `materials` have a row per instance, and never change."""

    geometry: Geometry
    textures: Textures
    meshes: np.ndarray
    scales: np.ndarray
    materials: np.ndarray
    """Of dtype `shading.MATERIAL`."""
    still: np.ndarray
    moving: np.ndarray
    """The instances to draw are those of `still` and `moving`. A still one may move, at a cost in speed."""
    sky: int = -1
    mirror: int = -1
    """A still plane that shows the other still instances, their colours times `reflectance`."""
    reflectance: float = 0.0

    @cached_property
    def still_look(self) -> tuple:
        """Equal between stages whose still instances look alike, while both hold their geometry and textures."""
        rows = (self.still, self.meshes[self.still], self.scales[self.still], self.materials[self.still])
        arrays = (*rows, self.textures.levels, self.textures.extra)
        shared = id(self.geometry), id(self.textures.texels)
        return *shared, self.sky, self.mirror, self.reflectance, *(array.tobytes() for array in arrays)


class Camera(NamedTuple):
    """A pinhole that looks along its -z, with y up."""

    position: np.ndarray
    rotation: np.ndarray
    lens: tuple[float, float, float, float]
    """The focal lengths in x and y, and the principal point from the top left corner, in pixels."""
    near: float
    far: float


class Render(NamedTuple):
    rgb: np.ndarray
    """(H, W, 3) uint8; empty without `colour`."""
    instances: np.ndarray
    """(H, W): 1 + the instance at each pixel's centre (without `centres`, at one of its samples); 0 is sky."""
    inverse_depth: np.ndarray
    """(H, W) float32: 1 / depth, at the same place."""
    shown: np.ndarray
    """Whether each number from 0 on is among `instances`."""


class _Buffers(NamedTuple):
    inverse_depth: np.ndarray
    hits: np.ndarray
    rgb: np.ndarray
    reflection: np.ndarray = _NO_REFLECTION


class Renderer:
    """Renders images, with `colour`, with exact pixel `centres` for labels and depth, or both."""

    def __init__(self, size: tuple[int, int], colour: bool, centres: bool) -> None:
        self._size, self._colour = size, colour
        self._samples = np.array(SAMPLES * colour + _CENTRE * centres)
        self._scratch = np.zeros(SCRATCH_SHAPE, np.float32), np.zeros((-(-size[0] // TILE), size[1]), np.float32)
        self._stage: Stage | None = None
        self._drawn_from: tuple = ()
        self._backdrop: _Buffers | None = None

    def __call__(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray) -> Render:
        """`poses` is (instances, 3, 4), and `lights` is as in `shading.Surfaces`."""
        seen = self._surfaces(stage, poses, camera, lights)

        def afresh(moving: np.ndarray) -> _Buffers:
            buffers = self._blank(camera)
            self._rasterize(stage, seen, camera, stage.still, False, buffers)
            self._rasterize(stage, seen, camera, moving, True, buffers)
            if self._colour:
                buffers = buffers._replace(reflection=self._reflect(stage, poses, camera, lights, buffers.hits))
                self._shade(stage, seen, np.ones(len(poses) + 1, bool), buffers)
            return buffers

        now = (stage.still_look, camera[2:], *(a.tobytes() for a in (seen.to_pixels[stage.still], seen.rays, lights)))
        if now != self._drawn_from:
            # The stage is held, since `still_look` names its arrays by their ids.
            self._drawn_from, self._backdrop, self._stage = now, None, stage
            buffers = afresh(stage.moving)
        else:
            self._backdrop = self._backdrop or afresh(stage.moving[:0])
            inverse_depth, hits, rgb, reflection = self._backdrop
            buffers = _Buffers(inverse_depth.copy(), hits.copy(), rgb.copy(), reflection)
            self._rasterize(stage, seen, camera, stage.moving, True, buffers)
            if self._colour:
                stale = np.zeros(len(poses) + 1, bool)
                stale[stage.moving + 1] = True
                self._shade(stage, seen, stale, buffers)
        instances, shown = np.empty(self._size, np.intp), np.zeros(len(poses) + 1, bool)
        identify(buffers.hits[-1], instances, shown)
        return Render(buffers.rgb, instances, buffers.inverse_depth[-1], shown)

    def _rasterize(
        self,
        stage: Stage,
        seen: Surfaces,
        camera: Camera,
        instances: np.ndarray,
        on_top: bool,
        buffers: _Buffers,
        window: Window | None = None,
    ) -> None:
        if not on_top:
            instances = instances[np.argsort(np.abs(seen.to_pixels[instances, 2, 3]))]
        rasterize(
            stage.geometry, stage.meshes, seen.to_pixels, instances, on_top, self._samples, camera.near,
            window or (0, self._size[1], 0, self._size[0]), buffers.inverse_depth, buffers.hits, *self._scratch,
        )  # fmt: skip

    def _shade(self, stage: Stage, seen: Surfaces, stale: np.ndarray, buffers: _Buffers) -> None:
        scratch = np.empty(4 * self._size[1], PREPARED), np.empty(1, RUN)
        shade(stage.geometry, stage.textures, seen, buffers.reflection, buffers.hits, stale, *scratch, buffers.rgb)

    def _surfaces(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray) -> Surfaces:
        fx, fy, cx, cy = camera.lens
        lens = np.array([[fx, 0, -cx], [0, -fy, -cy], [0, 0, -1]])
        relative = poses.copy()
        relative[:, :, :3] *= stage.scales[:, None]
        relative[:, :, 3] -= camera.position
        to_pixels = (lens @ camera.rotation.T) @ relative
        x, y, z = camera.rotation @ np.array([[1, 0, -cx], [0, -fx / fy, fx / fy * cy], [0, 0, -fx]])
        rays = np.array([x, z, -y])  # A sky texture has y up.
        instances = (stage.meshes, stage.materials, stage.scales, poses, to_pixels)
        return Surfaces(*instances, camera.position, lights, stage.sky, rays, stage.mirror)

    def _blank(self, camera: Camera) -> _Buffers:
        shape = (len(self._samples), *self._size)
        rgb = np.empty((*shape[1:], 3 * self._colour), np.uint8)
        return _Buffers(np.full(shape, 1 / camera.far, np.float32), np.zeros(shape, np.int32), rgb)

    def _reflect(
        self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray, hits: np.ndarray
    ) -> np.ndarray:
        """The scene from the camera's mirror image, where the mirror shows. As in MuJoCo, highlights are not dimmed."""
        needed = np.zeros(hits.shape[1:], bool)
        if stage.mirror >= 0:
            cover(hits, stage.mirror, needed)
        if not needed.any():
            return _NO_REFLECTION
        needed = needed[:, ::-1].copy()
        columns, rows = (np.flatnonzero(needed.any(axis)).tolist() for axis in (0, 1))
        normal, origin = poses[stage.mirror, :, 2], poses[stage.mirror, :, 3]
        flip = np.eye(3) - 2 * np.outer(normal, normal)
        position, rotation = origin + flip @ (camera.position - origin), flip @ camera.rotation * (-1, 1, 1)
        materials = stage.materials.copy()
        materials["colour"] *= stage.reflectance
        above = stage.still[(poses[stage.still, :, 3] - origin) @ normal > 0]
        faint = replace(stage, materials=materials, sky=-1, mirror=-1)
        fx, fy, cx, cy = camera.lens
        behind = Renderer(self._size, True, False)
        mirrored = Camera(position, rotation, (fx, fy, self._size[1] - cx, cy), *camera[3:])
        seen, buffers = behind._surfaces(faint, poses, mirrored, lights), behind._blank(camera)
        window = columns[0], columns[-1] + 1, rows[0], rows[-1] + 1
        behind._rasterize(faint, seen, mirrored, above, False, buffers, window)
        buffers.hits[:, rows[0] : rows[-1] + 1] *= needed[rows[0] : rows[-1] + 1]
        buffers.rgb[:] = 0
        behind._shade(faint, seen, np.arange(len(poses) + 1) > 0, buffers)
        return buffers.rgb[:, ::-1]

"""One camera's pass over a scene. What stands still under a still camera is drawn once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from canon_gym.rendering.geometry import Geometry
from canon_gym.rendering.raster import SCRATCH_SHAPE, TRIANGLE_BITS, rasterize
from canon_gym.rendering.shading import SAMPLES, Surfaces, shade
from canon_gym.rendering.textures import Textures

_CENTRE = ((0.5, 0.5),)
_NO_REFLECTION = np.zeros((0, 0, 3), np.uint8)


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


class Camera(NamedTuple):
    """A pinhole that looks along its -z, with y up."""

    position: np.ndarray
    rotation: np.ndarray
    fovy: float
    """Degrees."""
    near: float
    far: float


class Picture(NamedTuple):
    rgb: np.ndarray
    """(H, W, 3) uint8; empty without `colour`."""
    instances: np.ndarray
    """(H, W): 1 + the instance at each pixel's centre (without `centres`, at one of its samples); 0 is sky."""
    nearness: np.ndarray
    """(H, W) float32: 1 / depth, at the same place."""


class Renderer:
    """Draws square pictures, with `colour`, with exact pixel `centres` for labels and depth, or both."""

    def __init__(self, size: int, colour: bool, centres: bool) -> None:
        self._size, self._colour = size, colour
        self._samples = np.array(SAMPLES * colour + _CENTRE * centres)
        self._scratch = np.zeros(SCRATCH_SHAPE, np.float32)
        self._drawn_from: tuple = ()
        self._backdrop: list[np.ndarray] = []
        self._reflection = _NO_REFLECTION

    def __call__(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray) -> Picture:
        """`poses` is (instances, 3, 4), and `lights` is as in `shading.Surfaces`."""
        seen = self._surfaces(stage, poses, camera, lights)
        stale = np.ones(len(poses) + 1, bool)

        def draw(buffers: list[np.ndarray], instances: np.ndarray) -> list[np.ndarray]:
            nearness, hits, rgb = buffers
            rasterize(
                stage.geometry, stage.meshes, seen.to_pixels, instances, self._samples, camera.near,
                nearness, hits, self._scratch,
            )  # fmt: skip
            if self._colour:
                if stage.mirror >= 0 and not self._reflection.size and _shows(hits, stage.mirror):
                    self._reflection = self._reflect(stage, poses, camera, lights)
                shade(stage.geometry, stage.textures, seen, self._reflection, hits, stale, rgb)
            return buffers

        now = (
            stage,
            camera[2:],
            seen.to_pixels[stage.still].tobytes(),
            seen.rays.tobytes(),
            lights.tobytes(),
        )
        if now != self._drawn_from:
            self._drawn_from, self._backdrop, self._reflection = now, [], _NO_REFLECTION
            nearness, hits, rgb = draw(self._blank(camera), np.concatenate([stage.still, stage.moving]))
        else:
            self._backdrop = self._backdrop or draw(self._blank(camera), stage.still)
            stale[0] = stale[stage.still + 1] = False
            nearness, hits, rgb = draw([buffer.copy() for buffer in self._backdrop], stage.moving)
        return Picture(rgb, hits[-1] >> TRIANGLE_BITS, nearness[-1])

    def _surfaces(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray) -> Surfaces:
        middle = self._size / 2
        focal = middle / np.tan(np.radians(camera.fovy) / 2)
        lens = np.array([[focal, 0, -middle], [0, -focal, -middle], [0, 0, -1]])
        relative = poses.copy()
        relative[:, :, :3] *= stage.scales[:, None]
        relative[:, :, 3] -= camera.position
        to_pixels = (lens @ camera.rotation.T) @ relative
        x, y, z = camera.rotation @ np.array([[1, 0, -middle], [0, -1, middle], [0, 0, -focal]])
        rays = np.array([x, z, -y])  # A sky texture has y up.
        instances = (stage.meshes, stage.materials, stage.scales, poses, to_pixels)
        return Surfaces(*instances, camera.position, lights, stage.sky, rays, stage.mirror)

    def _blank(self, camera: Camera) -> list[np.ndarray]:
        shape = (len(self._samples), self._size, self._size)
        rgb = np.empty((*shape[1:], 3 * self._colour), np.uint8)
        return [np.full(shape, 1 / camera.far, np.float32), np.zeros(shape, np.int32), rgb]

    def _reflect(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray) -> np.ndarray:
        """The scene from the camera's mirror image. As in MuJoCo, highlights are not dimmed."""
        normal, origin = poses[stage.mirror, :, 2], poses[stage.mirror, :, 3]
        flip = np.eye(3) - 2 * np.outer(normal, normal)
        position, rotation = origin + flip @ (camera.position - origin), flip @ camera.rotation * (-1, 1, 1)
        materials = stage.materials.copy()
        materials["colour"] *= stage.reflectance
        above = stage.still[(poses[stage.still, :, 3] - origin) @ normal > 0]
        faint = replace(stage, materials=materials, still=above, moving=above[:0], sky=-1, mirror=-1)
        picture = Renderer(self._size, True, False)(faint, poses, Camera(position, rotation, *camera[2:]), lights)
        return picture.rgb[:, ::-1].copy()


def _shows(hits: np.ndarray, instance: int) -> bool:
    return bool((hits >> TRIANGLE_BITS == instance + 1).any())

"""A ManiSkill camera as a pinhole, for upright images of any shape."""

from typing import Any, NamedTuple

import numpy as np
import sapien

from canon_gym.envs.maniskill import shapes
from canon_gym.errors import InputError
from canon_gym.ood_variants.appearance import ID_OPTICS, Optics

_TO_OPENGL = np.array([[0, 0, -1, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
"""A SAPIEN camera looks along its x, with z up."""
_OPENGL_TO_OPENCV = (1, -1, -1, 1)


class Lens(NamedTuple):
    """A field of view is vertical, and its pixels are square. A calibrated camera's sensor fills the image."""

    pose: sapien.Pose
    """In the frame of `mount`, an actor or a link."""
    fovy: float
    """Radians. Of a calibrated camera, the widest angle around its axis that the image holds."""
    calibration: np.ndarray | None
    """The focal lengths and the principal point, (fx, fy, cx, cy), in widths and heights of the image."""
    mount: Any
    carried: bool
    """Whether `mount` is the robot's."""
    near: float
    far: float

    def shifted(self, optics: Optics) -> "Lens":
        if optics is ID_OPTICS:
            return self
        pose, turn, offset = self.pose, optics.camera_turn, optics.camera_offset
        if self.mount is None:
            pose = shapes.moved(pose, turn, offset)
        elif not self.carried:
            stand = self.mount.pose.sp
            pose = stand.inv() * shapes.moved(stand * pose, turn, offset)
        return self._replace(
            pose=pose,
            fovy=float(np.radians(optics.field_of_view(np.degrees(self.fovy)))),
            calibration=None if self.calibration is None else self.calibration * (optics.zoom, optics.zoom, 1, 1),
        )

    def pinhole(self, shape: tuple[int, int]) -> list[float]:
        """(fx, fy, cx, cy) in pixels, from the image's top left corner, as SAPIEN takes them."""
        height, width = shape
        if self.calibration is not None:
            return (self.calibration * (width, height, width, height)).tolist()
        focal = height / 2 / np.tan(self.fovy / 2)
        return [focal, focal, width / 2, height / 2]

    def intrinsics(self, shape: tuple[int, int]) -> np.ndarray:
        """(3, 3) float32, in OpenCV's convention: pixel centres are at whole numbers."""
        focal_x, focal_y, x, y = self.pinhole(shape)
        return np.array([[focal_x, 0, x - 0.5], [0, focal_y, y - 0.5], [0, 0, 1]], np.float32)

    def opengl_pose(self) -> np.ndarray:
        """(4, 4), from camera to world."""
        pose = self.pose if self.mount is None else self.mount.pose.sp * self.pose
        return pose.to_transformation_matrix() @ _TO_OPENGL

    def extrinsics(self) -> np.ndarray:
        """(4, 4) float32, from camera to world, with OpenCV's axes: x right, y down, z forward."""
        return (self.opengl_pose() * _OPENGL_TO_OPENCV).astype(np.float32)

    def parameters(self, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        """ManiSkill's `sensor_param`, in its own conventions."""
        intrinsics = self.intrinsics(shape)
        intrinsics[:2, 2] += 0.5
        return {
            "extrinsic_cv": np.linalg.inv(self.extrinsics())[:3],
            "cam2world_gl": self.opengl_pose().astype(np.float32),
            "intrinsic_cv": intrinsics,
        }


def lens_of(name: str, sensor: Any, carried: bool) -> Lens:
    """Of one of the env's own cameras."""
    config, camera = sensor.config, sensor.camera._render_cameras[0]
    if config.shader_pack != "minimal":
        raise InputError(f'The camera {name} must keep the shader "minimal"; not {config.shader_pack!r}.')
    fovy, calibration = config.fov, None
    if fovy is None:
        calibration = np.array([camera.fx, camera.fy, camera.cx, camera.cy]) / ((camera.width, camera.height) * 2)
        fovy = 2 * np.arctan((np.minimum(calibration[2:], 1 - calibration[2:]) / calibration[:2]).min())
    return Lens(
        camera.local_pose, float(np.ravel(fovy)[0]), calibration, sensor.entity, carried, camera.near, camera.far
    )

"""A MuJoCo camera as a pinhole, for upright images of any shape."""

from collections.abc import Sequence

import mujoco
import numpy as np

from canon_gym.envs.mujoco import versions
from canon_gym.errors import InputError


def clip_planes(model: mujoco.MjModel) -> tuple[float, float]:
    """The near and far distance, in metres."""
    return model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent


def lens(model: mujoco.MjModel, camera: int, shape: tuple[int, int]) -> tuple[float, float, float, float]:
    """The focal lengths in x and y, and the principal point from the image's top left corner, in pixels.

    A field of view is vertical, and its pixels are square. A calibrated camera's sensor fills the image.
    """
    height, width = shape
    if not model.cam_sensorsize[camera, 1]:
        focal = height / 2 / np.tan(np.radians(model.cam_fovy[camera]) / 2)
        return focal, focal, width / 2, height / 2
    focal_x, focal_y, x, y = (model.cam_intrinsic[camera] / np.tile(model.cam_sensorsize[camera], 2)).tolist()
    return focal_x * width, focal_y * height, (0.5 - x) * width, (0.5 + versions.PRINCIPAL_POINT_DOWN * y) * height


def intrinsics(model: mujoco.MjModel, cameras: Sequence[int], shape: tuple[int, int]) -> np.ndarray:
    """(cameras, 3, 3) float32, in OpenCV's convention: pixel centres are at whole numbers."""
    matrices = []
    for camera in cameras:
        if versions.is_orthographic(model, camera):
            raise InputError(
                f"Camera {model.camera(camera).name!r} is orthographic, so it has no intrinsic matrix. "
                'Use a perspective camera, or leave out "intrinsics".'
            )
        focal_x, focal_y, x, y = lens(model, camera, shape)
        matrices.append([[focal_x, 0, x - 0.5], [0, focal_y, y - 0.5], [0, 0, 1]])
    return np.array(matrices, np.float32)


def extrinsics(data: mujoco.MjData, cameras: Sequence[int]) -> np.ndarray:
    """(cameras, 4, 4) float32, from camera to world, with OpenCV's axes: x right, y down, z forward."""
    poses = np.tile(np.eye(4, dtype=np.float32), (len(cameras), 1, 1))
    poses[:, :3, :3] = data.cam_xmat[list(cameras)].reshape(-1, 3, 3) * (1, -1, -1)
    poses[:, :3, 3] = data.cam_xpos[list(cameras)]
    return poses

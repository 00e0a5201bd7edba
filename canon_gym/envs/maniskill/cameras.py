"""ManiSkill's cameras, read as frames of tensors on the simulation's device."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sapien
import torch
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import Camera, CameraConfig

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.shader import shader
from canon_gym.frames import Frame, labels_of
from canon_gym.ood_variants.appearance import ID_OPTICS, Optics

_NEAR, _FAR = 0.01, 20.0
"""Metres. Depth comes as 16-bit millimetres, so the far plane stays below 32 m."""
_TO_OPENGL = np.array([[0, 0, -1, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
"""A SAPIEN camera looks along its x, with z up."""


class Lens(NamedTuple):
    """A camera, short of its size."""

    pose: sapien.Pose
    """In the frame of `mount`, an actor or a link."""
    fovy: float
    mount: Any = None
    carried: bool = False
    """Whether `mount` is the robot's."""
    near: float = _NEAR
    far: float = _FAR

    def opengl_pose(self) -> np.ndarray:
        """(3, 4), in the world."""
        pose = self.pose if self.mount is None else self.mount.pose.sp * self.pose
        return (pose.to_transformation_matrix() @ _TO_OPENGL)[:3]

    def moved(self, optics: Optics) -> sapien.Pose:
        if self.mount is None:
            return shapes.moved(self.pose, optics.camera_turn, optics.camera_offset)
        stand = self.mount.pose.sp
        return stand.inv() * shapes.moved(stand * self.pose, optics.camera_turn, optics.camera_offset)


class Cameras:
    """Each is made when first asked for. A GPU batch takes no more once it has drawn."""

    def __init__(self, world: BaseEnv, entities: Mapping[int, list[sapien.Entity]], lenses: Mapping[str, Lens]) -> None:
        """`entities` are those of the first scene, under each value of a frame's "parts"."""
        self._world, self._lenses = world, lenses
        self._optics: dict[tuple[str, tuple[int, int]], Optics] = {}
        # Every scene of a batch is built in the same order, and so has the same ids.
        self._part_of = torch.zeros(2**15, dtype=torch.uint8, device=world.device)
        for part, members in entities.items():
            self._part_of[[entity.per_scene_id for entity in members]] = int(part)

    def capture(self, names: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Fresh tensors, each (scenes, cameras, H, W, ...)."""
        cameras = [self.camera(name, shape) for name in names]
        self._world.scene.update_render(update_sensors=True, update_human_render_cameras=False)
        for camera in cameras:
            camera.capture()
        colour, truth = "image" in channels, any(channel != "image" for channel in channels)
        images = [camera.get_obs(rgb=colour, depth=truth, position=False, segmentation=truth) for camera in cameras]
        if self._world.gpu_sim_enabled:
            torch.cuda.synchronize()

        def stacked(key: str) -> torch.Tensor:
            return torch.stack([image[key] for image in images], dim=1)

        frame = {"image": stacked("rgb")} if colour else {}
        if "depth" in channels:
            millimetres = stacked("depth")[..., 0]
            frame["depth"] = torch.where(millimetres > 0, millimetres / 1000, _FAR)
        if "labels" in channels or "parts" in channels:
            frame["parts"] = self._part_of.take(stacked("segmentation")[..., 0].long())
            frame["labels"] = labels_of(frame["parts"])
        return {channel: frame[channel] for channel in channels}

    def aim(self, name: str, shape: tuple[int, int], optics: Optics) -> None:
        if self._optics.get((name, shape), ID_OPTICS) is optics:
            return
        self._optics[name, shape], camera = optics, self.camera(name, shape)
        camera.camera.set_fovy(np.radians(optics.field_of_view(np.degrees(camera.config.fov))))
        if not (lens := self._lenses[name]).carried:
            camera.camera.set_local_pose(lens.moved(optics))

    def camera(self, name: str, shape: tuple[int, int]) -> Camera:
        scene, uid = self._world.scene, f"{name}-{shape}"
        if uid not in scene.sensors:
            pose, fovy, mount, _, near, far = self._lenses[name]
            config = CameraConfig(uid, pose, shape[1], shape[0], fovy, near, far, mount=mount, shader_config=shader())
            scene.sensors[uid] = Camera(config, scene)
        return scene.sensors[uid]

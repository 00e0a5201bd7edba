"""ManiSkill's cameras, read as frames of tensors on the simulation's device."""

from collections.abc import Collection, Sequence

import numpy as np
import sapien
import torch
from mani_skill.sensors.camera import Camera, CameraConfig
from mani_skill.utils.sapien_utils import look_at

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.shader import shader
from canon_gym.envs.maniskill.tasks import SCENE_CAMERA
from canon_gym.envs.maniskill.world import World
from canon_gym.frames import TABLE, Frame, Label, labels_of
from canon_gym.ood_variants.look import ID_OPTICS, Optics

SCENE_POSE, SCENE_FOVY = look_at((0.46, 0, 0.46), (-0.02, 0, 0.04)), 1.0
_WRIST_FOVY = np.pi / 2
_NEAR, _FAR = 0.01, 20.0
"""Metres. Depth comes as 16-bit millimetres, so the far plane stays below 32 m."""
_GRIPPER = ("panda_hand", "panda_leftfinger", "panda_rightfinger", "camera_link")


def entities_by_part(world: World, index: int) -> dict[int, list[sapien.Entity]]:
    """The entities of scene `index` under each value of a frame's "parts"."""
    links = world.agent.robot.links
    return {
        Label.ARM: [link._objs[index].entity for link in links if link.name not in _GRIPPER],
        Label.GRIPPER: [link._objs[index].entity for link in links if link.name in _GRIPPER],
        Label.TARGET: [world.brick._objs[index]],
        TABLE: [world.table_scene.table._objs[index]],
        Label.BACKGROUND: [world.table_scene.ground._objs[index]],
    }


class Cameras:
    """Each is made when first asked for. A GPU batch takes no more once it has drawn."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._optics: dict[tuple[str, int], Optics] = {}
        # Every scene of a batch is built in the same order, and so has the same ids.
        self._part_of = torch.zeros(2**15, dtype=torch.uint8, device=world.device)
        for part, entities in entities_by_part(world, 0).items():
            self._part_of[[entity.per_scene_id for entity in entities]] = int(part)

    def capture(self, names: Sequence[str], size: int, channels: Collection[str]) -> Frame:
        """Fresh tensors, each (scenes, cameras, size, size, ...)."""
        cameras = [self.camera(name, size) for name in names]
        self._world.scene.update_render(update_sensors=True, update_human_render_cameras=False)
        for camera in cameras:
            camera.capture()
        colour, truth = "image" in channels, any(channel != "image" for channel in channels)
        pictures = [camera.get_obs(rgb=colour, depth=truth, position=False, segmentation=truth) for camera in cameras]
        if self._world.gpu_sim_enabled:
            torch.cuda.synchronize()

        def stacked(key: str) -> torch.Tensor:
            return torch.stack([picture[key] for picture in pictures], dim=1)

        frame = {"image": stacked("rgb")} if colour else {}
        if "depth" in channels:
            millimetres = stacked("depth")[..., 0]
            frame["depth"] = torch.where(millimetres > 0, millimetres / 1000, _FAR)
        if "labels" in channels or "parts" in channels:
            frame["parts"] = self._part_of.take(stacked("segmentation")[..., 0].long())
            frame["labels"] = labels_of(frame["parts"])
        return {channel: frame[channel] for channel in channels}

    def aim(self, name: str, size: int, optics: Optics) -> None:
        if self._optics.get((name, size), ID_OPTICS) is optics:
            return
        self._optics[name, size], camera = optics, self.camera(name, size)
        camera.camera.set_fovy(np.radians(optics.field_of_view(np.degrees(camera.config.fov))))
        if name == SCENE_CAMERA:
            camera.camera.set_local_pose(shapes.moved(SCENE_POSE.sp, optics.camera_turn, optics.camera_offset))

    def camera(self, name: str, size: int) -> Camera:
        scene, uid = self._world.scene, f"{name}-{size}"
        if uid not in scene.sensors:
            wrist = self._world.agent.robot.links_map["camera_link"]
            pose, fovy, mount = (
                (SCENE_POSE, SCENE_FOVY, None) if name == SCENE_CAMERA else (sapien.Pose(), _WRIST_FOVY, wrist)
            )
            config = CameraConfig(uid, pose, size, size, fovy, _NEAR, _FAR, mount=mount, shader_config=shader())
            scene.sensors[uid] = Camera(config, scene)
        return scene.sensors[uid]

"""ManiSkill's cameras, read as frames of tensors on the simulation's device."""

from collections.abc import Collection, Mapping, Sequence

import sapien
import torch
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import Camera, CameraConfig

from canon_gym.envs.maniskill.lens import Lens
from canon_gym.envs.maniskill.shader import fixed_shader
from canon_gym.frames import Frame, labels_of
from canon_gym.ood_variants.appearance import ID_OPTICS, Optics

_FAR = 20.0
"""The depth, in metres, where nothing is seen. Depth comes as 16-bit millimetres, which end at 32 m."""


class Cameras:
    """Each is made when first asked for. A GPU batch takes no more once it has rendered."""

    def __init__(self, env: BaseEnv, parts: Mapping[sapien.Entity, int], lenses: Mapping[str, Lens]) -> None:
        """`parts` are those of the first scene."""
        self._env, self._lenses = env, lenses
        self._optics: dict[tuple[str, tuple[int, int]], Optics] = {}
        # Every scene of a batch is built in the same order, and so has the same ids.
        self._part_of = torch.zeros(2**15, dtype=torch.uint8, device=env.device)
        self._part_of[[entity.per_scene_id for entity in parts]] = self._part_of.new_tensor(list(parts.values()))

    def capture(self, names: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Fresh tensors, each (scenes, cameras, H, W, ...)."""
        cameras = [self.camera(name, shape) for name in names]
        self._env.scene.update_render(update_sensors=True, update_human_render_cameras=False)
        for camera in cameras:
            camera.capture()
        colour, truth = "image" in channels, any(channel != "image" for channel in channels)
        images = [camera.get_obs(rgb=colour, depth=truth, position=False, segmentation=truth) for camera in cameras]
        if self._env.gpu_sim_enabled:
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
        if optics is ID_OPTICS and self._optics.get((name, shape), ID_OPTICS) is ID_OPTICS:
            return
        self._optics[name, shape] = optics
        _set(self.camera(name, shape), self._lenses[name].shifted(optics), shape)

    def camera(self, name: str, shape: tuple[int, int]) -> Camera:
        scene, uid = self._env.scene, f"{name}-{shape}"
        if uid not in scene.sensors:
            lens, (height, width) = self._lenses[name], shape
            with fixed_shader() as shader:
                config = CameraConfig(
                    uid,
                    lens.pose,
                    width,
                    height,
                    lens.fovy,
                    lens.near,
                    lens.far,
                    mount=lens.mount,
                    shader_config=shader,
                )
                scene.sensors[uid] = Camera(config, scene)
            _set(scene.sensors[uid], lens, shape)
        return scene.sensors[uid]


def _set(camera: Camera, lens: Lens, shape: tuple[int, int]) -> None:
    camera.camera.set_local_pose(lens.pose)
    if lens.calibration is None:
        camera.camera.set_fovy(lens.fovy)
    else:
        focal_x, focal_y, x, y = lens.pinhole(shape)
        camera.camera.set_focal_lengths(focal_x, focal_y)
        camera.camera.set_principal_point(x, y)

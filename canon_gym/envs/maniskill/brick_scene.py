"""The parts and cameras of CanonGraspYCB's scene."""

import numpy as np
import sapien
import torch
from mani_skill.utils.sapien_utils import look_at

from canon_gym.envs.maniskill.cameras import Cameras, Lens
from canon_gym.envs.maniskill.scene import REACH, ManiSkillScene
from canon_gym.envs.maniskill.world import World
from canon_gym.frames import TABLE, Label
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Tabletop

_SCENE_LENS = Lens(look_at((0.46, 0, 0.46), (-0.02, 0, 0.04)).sp, 1.0)
SCENE_CAMERA, WRIST_CAMERA = "base_camera", "hand_camera"
_GRIPPER = ("panda_hand", "panda_leftfinger", "panda_rightfinger", "camera_link")


class BrickScene(ManiSkillScene):
    _world: World

    def __init__(self, world: World, index: int = 0) -> None:
        links = world.agent.robot.links
        entities: dict[int, list[sapien.Entity]] = {
            Label.ARM: [link._objs[index].entity for link in links if link.name not in _GRIPPER],
            Label.GRIPPER: [link._objs[index].entity for link in links if link.name in _GRIPPER],
            Label.TARGET: [world.brick._objs[index]],
            TABLE: [world.table_scene.table._objs[index]],
            Label.BACKGROUND: [world.table_scene.ground._objs[index]],
        }
        super().__init__(world, entities, index)

    def rig(self) -> Cameras:
        """The cameras of the whole world."""
        wrist = Lens(sapien.Pose(), np.pi / 2, self._world.agent.robot.links_map["camera_link"], carried=True)
        return Cameras(self._world, self.entities, {SCENE_CAMERA: _SCENE_LENS, WRIST_CAMERA: wrist})

    def likeness(self) -> tuple[Colour, np.ndarray]:
        return self._world.brick_prop.colour, self._world.brick_prop.half

    def tabletop(self) -> Tabletop:
        world = self._world
        links = [link for link in world.agent.robot.links if link._objs[self._index].entity in self._bodies]
        brick = self._cover(world.brick._objs[self._index], world.brick.pose.raw_pose)
        return Tabletop(
            corners=REACH,
            height=0.0,
            camera=_SCENE_LENS.opengl_pose(),
            fovy=_SCENE_LENS.fovy,
            robot=np.concatenate([self._cover(link._objs[self._index].entity, link.pose.raw_pose) for link in links]),
            target=brick,
            travel=brick,
            fingertips=world.agent.tcp.pose.p[self._index].cpu().numpy(),
        )

    def _cover(self, entity: sapien.Entity, poses: torch.Tensor) -> np.ndarray:
        pose = poses[self._index].tolist()
        return self.balls(entity, sapien.Pose(pose[:3], pose[3:]))

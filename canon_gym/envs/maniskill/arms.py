"""The arms of a ManiSkill robot, found by what its agent names and by the shape of its kinematic tree."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from mani_skill.utils.geometry.trimesh_utils import get_component_meshes
from scipy.spatial.distance import cdist

from canon_gym.envs.simulator import Stage
from canon_gym.errors import InputError

_SIDES = ("{}", "{}_2", "right_{}", "left_{}")
"""How ManiSkill's agents name the attributes of each arm."""
_TOUCHING = 0.001
"""Metres. A pushed object slides just ahead of the fingers, and most substeps give it no impulse."""
_TIP = 0.8
"""A fingertip is what lies beyond this share of the finger's length."""


class Arm:
    def __init__(self, agent: Any, side: str, key: str) -> None:
        self.agent, self._side, robot = agent, side, agent.robot
        self.key = key
        """The prefix of its entries in robomimic's observation."""
        self._tcp = self._named("tcp") or robot.links_map.get(self._named("ee_link_name") or "")
        pair = [self._named(f"finger{n}_tip") or self._named(f"finger{n}_link") for n in (1, 2)]
        self._pair = [link._objs[0] for link in pair] if all(pair) else []
        if not self._tcp and not self._pair:
            raise InputError(f"The robot {agent.uid} names no end effector. Give its agent a `tcp` link.")
        chains = [_chain(link) for link in self._pair or [self._tcp._objs[0]]]
        moving = [link for link in chains[0] if link in chains[-1] and link.joint.dof]
        wrist = moving[-1] if moving else chains[0][0]
        jaws = [link._objs[0] for n in (1, 2) if (link := self._named(f"finger{n}_link"))]
        self.gripper = [link for link in robot.links if wrist in _chain(link._objs[0])[:-1] or link._objs[0] in jaws]
        """All that the wrist's last joint carries."""

        joints = [joint._objs[0] for joint in robot.active_joints]
        self.fingers = [index for index, joint in enumerate(joints) if wrist in _chain(joint.child_link)[:-1]]
        """As places in the robot's `qpos`. Likewise `joints`, which leaves out a mobile base and a torso."""
        reaching = [index for index, joint in enumerate(joints) if joint.child_link in moving]
        named = getattr(agent, "arm_joint_names", ())
        self.joints = [index for index in reaching if robot.active_joints[index].name in named] or reaching

        self._closed = None
        if [joints[index].type for index in self.fingers] == ["prismatic"] * 2:
            limits = np.concatenate([joints[index].limit for index in self.fingers])
            self._closed = limits[[0, 1], np.abs(limits).argmin(axis=1)]
        self._finger_links = [joints[index].child_link for index in self.fingers]

    def _named(self, name: str) -> Any:
        return getattr(self.agent, self._side.format(name), None)

    def pose(self) -> Any:
        """Of the end effector, as ManiSkill's `Pose`."""
        if (pose := self._named("tcp_pose")) is not None:
            return pose
        if not self._tcp:
            raise InputError(f"The robot {self.agent.uid} names no end effector. Give its agent a `tcp` link.")
        return self._tcp.pose

    def qpos(self, joints: Sequence[int]) -> np.ndarray:
        return self.agent.robot._objs[0].qpos[joints]

    def opening(self) -> float:
        """Metres between the fingers, or 0 without any. Of several fingers, from the thumb to the nearest one."""
        if self._closed is not None:
            return float(np.abs(self.qpos(self.fingers) - self._closed).sum())
        tips = [points @ link.entity_pose.to_transformation_matrix()[:3].T for link, points in self._tips]
        nearest = (min(cdist(tip, other).min() for other in tips if other is not tip) for tip in tips)
        return float(max(nearest)) if len(tips) > 1 else 0.0

    @cached_property
    def _tips(self) -> list[tuple[Any, np.ndarray]]:
        """Each finger's last link, and the (N, 4) homogeneous points of its tip in that link's frame."""
        parents = [parent for link in self._finger_links for parent in _chain(link)[:-1]]
        tips = []
        for link in self._pair or [link for link in self._finger_links if link not in parents]:
            points = np.concatenate([mesh.vertices for mesh in get_component_meshes(link)] or [np.zeros((1, 3))])
            lengths = np.linalg.norm(points, axis=1)
            tips.append((link, np.pad(points[lengths >= _TIP * lengths.max()], ((0, 0), (0, 1)), constant_values=1)))
        return tips

    def state(self) -> list[float]:
        """The end effector's position, its quaternion (xyzw), and the opening."""
        *position, w, x, y, z = self.pose().raw_pose[0].tolist()
        return [*position, x, y, z, w, self.opening()]

    def contact(self, pieces: Sequence[Any]) -> Stage:
        """`GRASPED` if the agent says so of one of these actors or links, `TOUCHED` if the gripper touches one."""
        with suppress(NotImplementedError):  # Not every robot has fingers.
            if any(self.agent.is_grasping(piece) for piece in pieces):
                return Stage.GRASPED
        gripper = {link._objs[0].entity for link in self.gripper}
        targets = {getattr(piece._objs[0], "entity", piece._objs[0]) for piece in pieces}
        for contact in self.agent.scene.get_contacts():
            first, second = (body.entity for body in contact.bodies)
            between = (first in gripper and second in targets) or (second in gripper and first in targets)
            if between and any(point.separation < _TOUCHING or point.impulse.any() for point in contact.points):
                return Stage.TOUCHED
        return Stage.NONE


def arms_of(agents: Sequence[Any]) -> list[Arm]:
    """Robot by robot, right before left."""
    arms = []
    for index, agent in enumerate(agents):
        sides = [side for side in _SIDES if any(hasattr(agent, side.format(name)) for name in ("tcp", "finger1_link"))]
        for number, side in enumerate(sides or _SIDES[:1]):
            key = f"robot{index}_{side.removesuffix('{}') if side.endswith('_{}') else f'arm{number}_'}"
            arms.append(Arm(agent, side, key if len(sides) > 1 else f"robot{index}_"))
    return arms


def _chain(link: Any) -> list[Any]:
    """PhysX's links from the root to this one."""
    return [*_chain(link.parent), link] if link.parent is not None else [link]

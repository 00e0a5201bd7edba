"""A robot that is known only by the names of its bodies: its grippers, and what it senses of itself."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.mujoco.roles import bodies_under
from canon_gym.errors import one_of


class Arm(NamedTuple):
    end_effector: int
    """The gripper's topmost body."""
    fingers: list[int]
    """Its children that have joints in or below them."""
    fingertips: list[int]
    """The last jointed body of each finger."""
    joints: np.ndarray
    """From the world to the end effector."""
    finger_joints: np.ndarray


def _chain(model: mujoco.MjModel, body: int) -> list[int]:
    """This body and those above it, upwards, without the world."""
    return [body, *_chain(model, int(model.body_parentid[body]))] if body else []


def _joint_depths(model: mujoco.MjModel, bodies: np.ndarray) -> np.ndarray:
    """For each body, how many jointed bodies lead to it; 0 outside the mask `bodies`."""
    return np.array([np.count_nonzero(model.body_jntnum[_chain(model, body)]) for body in range(model.nbody)]) * bodies


def guess_gripper(model: mujoco.MjModel, root: int, robot: np.ndarray) -> int:
    """The body where the robot's longest chain of joints forks into fingers, or else that chain's last jointed body."""
    depths = _joint_depths(model, robot & bodies_under(model, root))
    last = int(depths.argmax()) if depths.any() else root
    for body in _chain(model, last):
        reaches = [depths[bodies_under(model, child)].max() for child in np.flatnonzero(model.body_parentid == body)]
        if sum(reach > depths[body] and reach >= depths[last] - 1 for reach in reaches) > 1:
            return body
    return last


def arm_of(model: mujoco.MjModel, gripper: int, robot: np.ndarray) -> Arm:
    """`robot` is a mask of bodies. An object's joints are never an arm's, even if it hangs from the robot."""
    depths, own = _joint_depths(model, robot), robot[model.jnt_bodyid]
    branches = {int(c): depths * bodies_under(model, c) for c in np.flatnonzero(model.body_parentid == gripper)}
    tips = {finger: int(below.argmax()) for finger, below in branches.items() if below.max() > depths[gripper]}
    in_fingers = bodies_under(model, gripper)[model.jnt_bodyid] & (model.jnt_bodyid != gripper)
    above = np.isin(model.jnt_bodyid, _chain(model, gripper))
    return Arm(gripper, list(tips), list(tips.values()), np.flatnonzero(above & own), np.flatnonzero(in_fingers & own))


def state_of(data: mujoco.MjData, arm: Arm) -> np.ndarray:
    """Position, quaternion (xyzw), and the distance between the fingertips' centres of mass."""
    gaps = (np.linalg.norm(first - second) for first, second in combinations(data.xipos[arm.fingertips], 2))
    return np.array([*data.xpos[arm.end_effector], *data.xquat[arm.end_effector][[1, 2, 3, 0]], max(gaps, default=0)])


def proprioception(data: mujoco.MjData, arms: Sequence[Arm], groups: Collection[str]) -> dict[str, np.ndarray]:
    """The entries of these groups of `EnvConfig.proprio`, as float32."""

    def values(joints: np.ndarray, name: str) -> np.ndarray:
        return np.array([value for joint in joints for value in getattr(data.joint(int(joint)), name)])

    for group in groups:
        one_of("proprio", group, ("state", "robomimic", "joints"))
    states = [state_of(data, arm) for arm in arms]
    entries = {"state": np.concatenate(states)}
    for index, (arm, state) in enumerate(zip(arms, states, strict=True)):
        own: dict[str, np.ndarray] = {}
        if "robomimic" in groups:
            own |= {"eef_pos": state[:3], "eef_quat": state[3:7], "gripper_qpos": values(arm.finger_joints, "qpos")}
        if "joints" in groups:
            own |= {"joint_pos": values(arm.joints, "qpos"), "joint_vel": values(arm.joints, "qvel")}
        entries |= {f"robot{index}_{name}": entry for name, entry in own.items() if entry.size}
    return {key: entry.astype(np.float32) for key, entry in entries.items()}

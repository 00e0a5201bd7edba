"""The arms of a robosuite env, alike in 1.4 and 1.5, and what they know of themselves."""

from itertools import product
from typing import Any

import mujoco
import numpy as np

from canon_gym.envs.simulator import Stage

_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)


def sides_of(robot: Any) -> tuple[str, ...]:
    return tuple(getattr(robot, "arms", ("right",)))


def of_side(value: Any, side: str) -> Any:
    """robosuite 1.4 keeps a value for each arm only on a robot that has two."""
    return value[side] if isinstance(value, dict) and side in value else value


class Arm:
    """It holds views of the env's present `sim`, so it is made anew when the env rebuilds that."""

    def __init__(self, env: Any, robot: Any, side: str) -> None:
        self.robot, self.side = robot, side
        self.model, self.data = model, data = env.sim.model._model, env.sim.data._data
        self.gripper = gripper = of_side(robot.gripper, side)
        self.key = robot.robot_model.naming_prefix + (f"{side}_" if len(sides_of(robot)) > 1 else "")
        """The prefix of its entries in robosuite's observation."""
        self.joints = list(self.controller.joint_index)
        self.qpos = model.jnt_qposadr[self.joints]
        fingers = [model.joint(name).id for name in gripper.joints]
        self.fingers = model.jnt_qposadr[fingers]
        self.site = data.site(gripper.important_sites["grip_site"])
        """Between the fingertips."""
        self._wrist = data.body(of_side(robot.robot_model.eef_name, side)).xquat
        centre = f"{robot.robot_model.naming_prefix}{side}_center"
        named = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, centre) >= 0
        self.base = data.site(centre) if named else data.body(robot.robot_model.root_body)

        body = model.site_bodyid[self.base.id] if named else 0
        self.base_joints = int((model.jnt_bodyid[self.joints] <= body).sum()) if model.body_weldid[body] else 0
        """How many of the arm's joints move `base`."""

        names = [model.body(body).name for body in range(model.nbody)]
        self._own = np.char.startswith(names, gripper.naming_prefix)[model.geom_bodyid]
        self._pads = [_pads(model, gripper, self._own, hand) for hand in ("left", "right")]
        self._closed = None
        if len(fingers) == 2 and (model.jnt_type[fingers] == _SLIDE).all():
            ranges = model.jnt_range[fingers]
            self._closed = ranges[[0, 1], np.abs(ranges).argmin(axis=1)]
            self._opens = np.sign(ranges.mean(axis=1) - self._closed)

    @property
    def controller(self) -> Any:
        """robosuite's own, which it replaces at each reset."""
        robot = self.robot
        return (
            robot.part_controllers[self.side]
            if hasattr(robot, "part_controllers")
            else of_side(robot.controller, self.side)
        )

    def opening(self) -> float:
        """Metres between the fingers, or 0 without any."""
        if self._closed is not None:
            first, second = ((self.data.qpos[self.fingers] - self._closed) * self._opens).tolist()
            return first + second
        gaps = (mujoco.mj_geomDistance(self.model, self.data, *pair, 1.0, None) for pair in product(*self._pads))
        return max(min(gaps, default=0.0), 0.0)

    def state(self) -> list[float]:
        """The end effector's position, its quaternion (xyzw), and the opening."""
        w, x, y, z = self._wrist.tolist()
        return [*self.site.xpos.tolist(), x, y, z, w, self.opening()]

    def contact(self, geoms: np.ndarray) -> Stage:
        """`GRASPED` if both finger pads touch the geoms of this mask, `TOUCHED` if any of the gripper does."""
        pairs = self.data.contact.geom
        touching = pairs[:, ::-1][geoms[pairs]]
        if all(not set(pads).isdisjoint(touching.tolist()) for pads in self._pads):
            return Stage.GRASPED
        return Stage.TOUCHED if self._own[touching].any() else Stage.NONE


def _pads(model: mujoco.MjModel, gripper: Any, own: np.ndarray, hand: str) -> list[int]:
    """The geoms with which the left or the right finger grips. Some grippers name ones that they lack."""
    solid = {model.geom(geom).name: int(geom) for geom in np.flatnonzero(own & (model.geom_group == 0))}
    named = [solid[name] for name in gripper.important_geoms.get(f"{hand}_fingerpad", ()) if name in solid]
    if named or not gripper.joints:
        return named
    prefix = gripper.naming_prefix
    if padded := [geom for name, geom in solid.items() if "pad" in name and hand in name.removeprefix(prefix)]:
        return padded
    # One jaw that closes against the hand: its tip, and the fixed geom that comes last.
    moving = model.body_weldid[model.geom_bodyid] == model.jnt_bodyid[model.joint(gripper.joints[-1]).id]
    return [geom for geom in solid.values() if moving[geom] == (hand == "left")][-1:]


def arms_of(env: Any) -> list[Arm]:
    """Robot by robot, right before left. A task's functions may call this at every step."""
    sim = env.sim
    if not hasattr(sim, "canon_gym_arms"):
        sim.canon_gym_arms = [Arm(env, robot, side) for robot in env.robots for side in sides_of(robot)]
    return sim.canon_gym_arms


def action_layout(env: Any) -> list[tuple[Arm, bool, slice]] | None:
    """The parts of an action in order, each an arm's or (if true) its gripper's. None if a robot has others too."""
    parts, start = [], 0
    for robot in env.robots:
        arms = [arm for arm in arms_of(env) if arm.robot is robot]
        own = [(arm, gripper) for arm in arms for gripper in (False, True) if not gripper or arm.gripper.dof]
        if hasattr(robot, "part_controllers"):
            order = list(robot.part_controllers)
            own.sort(key=lambda part: order.index(f"{part[0].side}_gripper" if part[1] else part[0].side))
        for arm, gripper in own:
            end = start + (arm.gripper.dof if gripper else arm.controller.control_dim)
            parts.append((arm, gripper, slice(start, end)))
            start = end
    return parts if start == env.action_dim else None

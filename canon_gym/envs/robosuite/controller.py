"""Drives the arms of a robosuite env through the compiled control law, as its own controllers would."""

import copy
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from canon_gym.envs.robosuite import osc
from canon_gym.envs.robosuite.actions import ActionFormat
from canon_gym.envs.robosuite.arms import Arm, action_layout, arms_of
from canon_gym.envs.robosuite.control import POSE, Control
from canon_gym.envs.robosuite.library import installed_version
from canon_gym.errors import InputError

_DOWN = ((0, 1, 0), (1, 0, 0), (0, 0, -1))
"""The orientation that robosuite 1.4 holds under OSC_POSITION."""
_FINGER_SPEEDS = {"1.4": {0.2: 0.01, 0.01: 0.005}, "1.5": {0.01: 0.2, 0.005: 0.01}}
"""A stock gripper's speed in this version, by its speed in the other."""
_SENSORS = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)


def can_drive(env: Any) -> bool:
    """Whether every part of every robot is a gripper, or a chain of six or more hinges on a fixed base."""
    model = env.sim.model._model
    composite = (getattr(robot, "composite_controller_config", {}).get("type", "BASIC") for robot in env.robots)
    if set(composite) != {"BASIC"} or action_layout(env) is None:
        return False
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:  # It cannot be split around the controller.
        return False
    for arm in arms_of(env):
        dofs = model.jnt_dofadr[arm.joints]
        chain = np.array_equal(model.dof_parentid[dofs], [-1, *dofs[:-1]]) and (np.diff(dofs) == 1).all()
        hinges = (model.jnt_type[arm.joints] == int(mujoco.mjtJoint.mjJNT_HINGE)).all()
        if len(dofs) < 6 or not chain or not hinges or not (np.diff(_motors(arm)) == 1).all():
            return False
    return True


def _motors(arm: Arm) -> list[int]:
    model = arm.model
    joints = np.where(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), model.actuator_trnid[:, 0], -1)
    return [joints.tolist().index(joint) for joint in arm.joints]


class _Fingers:
    """A gripper's goals for each substep, from its own `format_action`."""

    def __init__(self, arm: Arm, version: str, goals: np.ndarray) -> None:
        self._arm, self._goals, self._each_substep = arm, goals, version == "1.4"
        self.actuators = [arm.model.actuator(name).id for name in arm.gripper.actuators]
        low, high = arm.model.actuator_ctrlrange[self.actuators].T
        self._middle, self._reach = 0.5 * (high + low), 0.5 * (high - low)
        self._gripper = copy.copy(arm.gripper)
        if version != installed_version():
            if (speed := _FINGER_SPEEDS[version].get(arm.gripper.speed)) is None:
                raise InputError(
                    f"How robosuite {version} moves a {type(arm.gripper).__name__} is not known. Leave version out of "
                    "the controller's settings, or install that robosuite."
                )
            self._gripper.__class__ = type("Gripper", (type(arm.gripper),), {"speed": speed})

    def aim(self, action: np.ndarray) -> None:
        gripper, goals = self._gripper, self._goals
        gripper.current_action = self._arm.gripper.current_action
        for substep in range(len(goals) if self._each_substep else 1):
            before = gripper.current_action
            goals[substep:] = self._middle + self._reach * np.asarray(gripper.format_action(action)).clip(-1, 1)
            if self._each_substep and np.array_equal(before, gripper.current_action):
                break
        self._arm.gripper.current_action = gripper.current_action


class CompiledController:
    """For an env that `can_drive`, with a `Control` for each of its arms. It lasts as long as the env's `sim`."""

    def __init__(self, env: Any, controls: Sequence[Control]) -> None:
        self._arms, self._formats = arms_of(env), [ActionFormat(control) for control in controls]
        self._model, self._data = model, data = env.sim.model._model, env.sim.data._data
        self.substeps = int(env.control_timestep / env.model_timestep)
        self._records, self._posture = np.zeros(len(controls), osc.ARM), np.zeros(model.nq)
        self._commands, self._holds = self._records["command"], self._records["hold_rotation"]
        for record, arm, control in zip(self._records, self._arms, controls, strict=True):
            joint = arm.joints[0]
            record["size"], record["joint"], record["site"] = len(arm.joints), joint, arm.site.id
            record["qpos"], record["dof"], record["motor"] = arm.qpos[0], model.jnt_dofadr[joint], _motors(arm)[0]
            record["absolute"] = control.absolute, control.absolute and control.type == POSE
            record["uncoupled"] = control.uncouple_pos_ori
            if control.version == "1.5" and arm.base_joints:
                record["base"], record["base_joints"] = arm.base.id, arm.base_joints
                record["moving_frame"] = control.input_ref_frame == "base"

        layout = action_layout(env) or []
        self._parts = [
            next(part for owner, gripper, part in layout if owner is arm and not gripper) for arm in self._arms
        ]
        grippers = [(arm, part) for arm, gripper, part in layout if gripper]
        ends = np.cumsum([0, *(len(arm.gripper.actuators) for arm, _ in grippers)])
        goals = np.zeros((self.substeps, ends[-1]))
        self._fingers = [
            (_Fingers(arm, controls[self._arms.index(arm)].version, goals[:, start:end]), part)
            for (arm, part), start, end in zip(grippers, ends, ends[1:], strict=False)
        ]
        actuators = np.array([actuator for fingers, _ in self._fingers for actuator in fingers.actuators], np.int64)
        self._arguments = (self._records, self._posture, actuators, goals, osc.engine(model, data))

    def reset(self, as_robosuite: bool) -> None:
        """Take the posture to keep from robosuite's controllers, which have just been reset, or else from the state."""
        for record, arm, format_ in zip(self._records, self._arms, self._formats, strict=True):
            control = format_.control
            self._posture[arm.qpos] = arm.controller.initial_joint if as_robosuite else self._data.qpos[arm.qpos]
            stock_goal = as_robosuite and installed_version() == "1.4"
            rotation = arm.controller.goal_ori if stock_goal else arm.site.xmat.reshape(3, 3)
            record["goal_rotation"] = _DOWN if control.version == "1.4" and control.type != POSE else rotation
            record["origin"], record["axes"] = format_.frame(arm)
            if not format_.variable:
                record["stiffness"], record["damping"] = format_.gains(np.empty(0))

    def grip(self, action: np.ndarray) -> None:
        for fingers, part in self._fingers:
            fingers.aim(action[part])

    def step(self, action: np.ndarray) -> None:
        self.aim(action)
        self.run(0, self.substeps - 1)
        self.run(self.substeps - 1, self.substeps, sensors=True)  # Nothing can read them before the last substep.

    def aim(self, action: np.ndarray) -> None:
        for index, (format_, part) in enumerate(zip(self._formats, self._parts, strict=True)):
            control, command = format_.control, format_.command(action[part])
            self._commands[index, : len(command)] = command
            if control.version == "1.4":
                self._holds[index] = control.type != POSE or not (control.absolute or command[3:].any())
            if format_.variable:
                self._records["stiffness"][index], self._records["damping"][index] = format_.gains(action[part])
        self.grip(action)

    def run(self, first: int, last: int, sensors: bool = False) -> None:
        """After `aim`: the step's substeps from `first` up to `last`."""
        options, flags = self._model.opt, self._model.opt.disableflags
        options.disableflags = flags if sensors else flags | _SENSORS
        osc.substeps(first, last, *self._arguments)
        options.disableflags = flags

"""What an action of an operational-space controller asks for, and how to ask the same of another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.envs.robosuite.arms import Arm, action_layout, arms_of
from canon_gym.envs.robosuite.configure import ArmSettings
from canon_gym.envs.robosuite.control import POSE, Control
from canon_gym.errors import InputError

POSE_BOUNDS = np.repeat([2.5, 2 * np.pi], 3)
"""Of an absolute action, in metres and radians: beyond the arm's reach in either frame, and a full turn."""


class ActionFormat:
    """An arm's part of an action: any variable gains, then a pose or a position, absolute or as a scaled delta."""

    def __init__(self, control: Control) -> None:
        self.control, size = control, control.pose_size
        self._low, self._high = low, high = np.array([control.input_min, control.input_max])[:, :size]
        least, most = np.array([control.output_min, control.output_max])[:, :size]
        self._scale = (most - least) / (high - low)
        self._input_middle, self._output_middle = (high + low) / 2, (most + least) / 2
        variable = {"fixed": (), "variable_kp": ("kp",), "variable": ("damping_ratio", "kp")}[control.impedance_mode]
        self._gains = np.array([getattr(control, name) for name in variable]).ravel()
        self._gain_limits = np.hstack([np.empty((2, 0)), *(getattr(control, f"{name}_limits") for name in variable)])
        self.variable = len(self._gains)
        """How many values of gains come first."""

    def bounds(self) -> np.ndarray:
        """(2, size)."""
        reach = POSE_BOUNDS[: self.control.pose_size]
        return np.hstack([self._gain_limits, (-reach, reach) if self.control.absolute else (self._low, self._high)])

    def gains(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stiffness and the damping."""
        if not self.variable:
            return np.array(self.control.kp), 2 * np.sqrt(self.control.kp) * self.control.damping_ratio
        gains = action[: self.variable].clip(*self._gain_limits)
        return gains[-6:], 2 * np.sqrt(gains[-6:]) * (gains[:6] if self.variable > 6 else 1)

    def command(self, action: np.ndarray) -> np.ndarray:
        """In metres and radians (axis-angle), along the axes of the controller's frame."""
        pose = action[self.variable :]
        if self.control.absolute:
            return pose
        return (pose.clip(self._low, self._high) - self._input_middle) * self._scale + self._output_middle

    def frame(self, arm: Arm) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the axes."""
        based = self.control.input_ref_frame == "base"
        return (arm.base.xpos, arm.base.xmat.reshape(3, 3)) if based else (np.zeros(3), np.eye(3))

    def translated(self, action: np.ndarray, source: "ActionFormat", arm: Arm) -> np.ndarray:
        """The action that sets, from here, the goal that `action` would set as a delta of `source`."""
        size, (origin, axes) = self.control.pose_size, self.frame(arm)
        delta = np.append(source.command(action), np.zeros(3))[:6].reshape(2, 3) @ source.frame(arm)[1].T
        if not self.control.absolute:
            pose = ((delta @ axes).ravel()[:size] - self._output_middle) / self._scale + self._input_middle
            return np.append(self._gains, pose.clip(self._low, self._high))
        goal = Rotation.from_matrix(axes.T @ Rotation.from_rotvec(delta[1]).as_matrix() @ arm.site.xmat.reshape(3, 3))
        # Pointing down is half a turn, where the shortest rotation vector flips its sign. This one does not.
        rotation = goal.as_rotvec()
        if rotation[0] + rotation[1] < 0:
            rotation *= 1 - 2 * np.pi / np.linalg.norm(rotation)
        return np.append(self._gains, np.append(axes.T @ (arm.site.xpos + delta[0] - origin), rotation)[:size])

    def fits(self, action: np.ndarray, arm: Arm) -> bool:
        """Whether this could be meant for these settings: a pose is near the end effector, and a delta no half turn."""
        pose = action[self.variable :]
        if self.control.absolute:
            origin, axes = self.frame(arm)
            return bool(np.linalg.norm(origin + axes @ pose[:3] - arm.site.xpos) < 0.3)
        largest = np.linalg.norm(np.maximum(self._high, -self._low)[3:])
        return self.control.type != POSE or bool(np.linalg.norm(pose[3:]) < 1.2 * largest)


class Actions:
    """A whole action of an env, whose controllers `controller=` may have changed from those that its expert knows."""

    def __init__(self, env: Any, settings: Sequence[ArmSettings], name: str) -> None:
        self._env, self._name = env, name
        self._formats = [arm.control and ActionFormat(arm.control) for arm in settings]
        self._unchanged = all(arm.same_actions for arm in settings)
        self.bounds = np.array(env.action_spec)
        self.expert_bounds = self.bounds[0], self.bounds[1]
        arms = arms_of(env)
        self._parts = [(arms.index(arm), gripper, part) for arm, gripper, part in action_layout(env) or []]
        for index, gripper, part in self._parts:
            if not gripper and (format_ := self._formats[index]):
                self.bounds[:, part] = format_.bounds()

        self._sources: list[ActionFormat] | None = None
        deltas = [arm.built for arm in settings if arm.built and not arm.built.absolute and arm.control]
        if not self._unchanged and self._parts and len(deltas) == len(settings):
            self._sources = [ActionFormat(control) for control in deltas]
            bounds = [
                self.bounds[:, part] if gripper else self._sources[index].bounds()
                for index, gripper, part in self._parts
            ]
            self.expert_bounds = tuple(np.hstack(bounds))
            self._source_ends = np.cumsum([part.shape[1] for part in bounds])[:-1]

    def from_expert(self, action: np.ndarray) -> np.ndarray:
        if self._unchanged:
            return action
        if self._sources is None:
            raise InputError(
                f"The expert of {self._name} acts through the controller that its env was built with, and its actions "
                "cannot be put in this one's terms. Leave controller out."
            )
        arms, parts = arms_of(self._env), []
        for (index, gripper, _), values in zip(self._parts, np.split(action, self._source_ends), strict=True):
            format_: Any = self._formats[index]
            parts.append(values if gripper else format_.translated(values, self._sources[index], arms[index]))
        return np.concatenate(parts)

    def fits(self, action: np.ndarray) -> bool:
        arms = arms_of(self._env)
        formats = ((self._formats[index], part, arms[index]) for index, gripper, part in self._parts if not gripper)
        return all(format_.fits(action[part], arm) for format_, part, arm in formats if format_)

"""robosuite's operational-space controller for one arm and the Panda's gripper, compiled with its substep loop.

robosuite spends most of a step in the Python around 25 physics substeps. The same control law runs here
without Python and without the GIL. The tests hold the two within 1e-6 rad a step.
"""

import ctypes
from pathlib import Path
from typing import Any, NoReturn

import mujoco
import numba
import numpy as np
from gymnasium.spaces import Box
from llvmlite import ir
from numba.extending import intrinsic
from scipy.spatial.transform import Rotation

from canon_gym import jit
from canon_gym.envs.robosuite.control import Control
from canon_gym.rendering.kernel import cross, subtract, vector

POSTURE_GAIN = 10.0
"""robosuite's fixed stiffness towards the first posture, in the arm's null space."""
GRIP_RAMP = 0.01
"""How far robosuite 1.4 moves the fingers' goal in a substep, in a range from -1 to 1."""
POSE_BOUNDS = np.repeat([2.5, 2 * np.pi], 3)
"""Of an absolute action, in metres and radians: beyond the arm's reach in either frame, and a full turn."""

_LIBRARY = ctypes.CDLL(str(next(Path(mujoco.__file__).parent.glob("*mujoco.*"))))
_STEP1, _STEP2 = (ctypes.cast(f, ctypes.c_void_p).value for f in (_LIBRARY.mj_step1, _LIBRARY.mj_step2))


class PandaController:
    """Drives `data`, a state of `model`, as the robosuite `env` would drive its own under `control`."""

    def __init__(self, env: Any, model: mujoco.MjModel, data: mujoco.MjData, control: Control) -> None:
        robot = env.robots[0]
        osc, gripper = robot.part_controllers["right"], robot.gripper["right"]
        motors = [model.actuator(name).id for name in robot.robot_model.arm_actuators]
        fingers = [model.actuator(name).id for name in gripper.actuators]
        self.control, self._data, self._joints = control, data, osc.qpos_index
        self._posture, self._goal_rotation, self._grip = np.zeros(len(self._joints)), np.eye(3), np.zeros(1)

        self._low, self._high = low, high = np.array([control.input_min, control.input_max])
        self._scale = np.subtract(control.output_max, control.output_min) / (high - low)
        self._input_middle, self._output_middle = (high + low) / 2, np.add(control.output_max, control.output_min) / 2
        bounds = (-POSE_BOUNDS, POSE_BOUNDS) if control.absolute else (low, high)
        self.action_space = Box(np.append(bounds[0], -1).astype("f4"), np.append(bounds[1], 1).astype("f4"))

        def pose(name: str) -> tuple[np.ndarray, np.ndarray]:
            return data.site(name).xpos, data.site(name).xmat.reshape(3, 3)

        def span(values: np.ndarray, indices: list[int]) -> np.ndarray:
            return values[indices[0] : indices[-1] + 1]

        self._hand, base = pose(osc.ref_name), pose(f"{osc.naming_prefix}right_center")
        self._frame = base if control.input_ref_frame == "base" else (np.zeros(3), np.eye(3))
        stiffness, reach = np.array(control.kp), model.actuator_ctrlrange[fingers]
        self._arguments = (
            (_STEP1, _STEP2, model._address, data._address, int(1 / control.control_freq / env.model_timestep)),
            (
                stiffness,
                2 * np.sqrt(stiffness) * control.damping_ratio,
                control.uncouple_pos_ori,
                self._posture,
                model.actuator_ctrlrange[motors],
            ),
            # A pose is a move and a turn away from the frame's origin, as a delta is from the hand.
            (self._frame[1], *(self._frame if control.absolute else self._hand), self._goal_rotation),
            self._hand,
            (span(data.xanchor, osc.joint_index), span(data.xaxis, osc.joint_index)),
            (span(data.qpos, osc.qpos_index), span(data.qvel, osc.qvel_index), span(data.qfrc_bias, osc.qvel_index)),
            (data.qM, model.dof_Madr[osc.qvel_index]),
            span(data.ctrl, motors),
            (
                self._grip,
                (GRIP_RAMP, GRIP_RAMP) if control.version == "1.4" else (gripper.speed, 0.0),
                reach.mean(axis=1),
                np.ptp(reach, axis=1) / 2 * [-1, 1],
                span(data.ctrl, fingers),
            ),
        )

    def __reduce__(self) -> NoReturn:
        """A copy would hold the addresses of the original, and step that."""
        raise TypeError("A canon_gym env cannot be copied or pickled. Make another with gym.make(env.spec).")

    def reset(self) -> None:
        self._posture[:], self._goal_rotation[:], self._grip[:] = self._data.qpos[self._joints], self._hand[1], 0

    def step(self, action: np.ndarray) -> None:
        """`action` is a move and a turn (axis-angle), or if absolute a position and an orientation; then a grip."""
        command, hold = action[:6].astype(float), False
        if not self.control.absolute:
            command = (command.clip(self._low, self._high) - self._input_middle) * self._scale + self._output_middle
            hold = self.control.version == "1.4" and not command[3:].any()
        _substeps(command, hold, float(np.sign(action[6])), *self._arguments)

    def from_default(self, action: np.ndarray) -> np.ndarray:
        """The action that sets, from here, the goal that `action` would set under the default settings."""
        delta = action[:6].clip(-1, 1) * Control.output_max
        if not self.control.absolute:
            command = ((delta - self._output_middle) / self._scale + self._input_middle).clip(self._low, self._high)
            return np.append(command, action[6])
        (position, rotation), (origin, axes) = self._hand, self._frame
        goal = Rotation.from_matrix(axes.T @ Rotation.from_rotvec(delta[3:]).as_matrix() @ rotation)
        # Pointing down is half a turn, where the shortest rotation vector flips its sign. This one does not.
        turn = goal.as_rotvec()
        if turn[0] + turn[1] < 0:
            turn *= 1 - 2 * np.pi / np.linalg.norm(turn)
        return np.concatenate([axes.T @ (position + delta[:3] - origin), turn, action[6:]])

    def fits(self, action: np.ndarray) -> bool:
        """Whether this could be meant for these settings: a pose is near the hand, and a delta is no half turn."""
        if self.control.absolute:
            return bool(np.linalg.norm(self._frame[0] + self._frame[1] @ action[:3] - self._hand[0]) < 0.3)
        return bool(np.linalg.norm(action[3:6]) < 1.2 * np.linalg.norm(np.maximum(self._high, -self._low)[3:]))


def _typed_call(context: Any, function: Any, model: Any, data: Any) -> Any:
    """Call `void function(mjModel*, mjData*)` by address. Numba cannot cache a call through ctypes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [values[1].type, values[2].type])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])
        return context.get_dummy_value()

    return numba.void(function, model, data), generate


_call: Any = intrinsic(_typed_call)


@jit.cached(nogil=True, error_model="numpy")
def _substeps(
    command: np.ndarray,
    hold: bool,
    closing: float,
    engine: Any,
    gains: Any,
    aim: Any,
    hand: Any,
    hinges: Any,
    arm: Any,
    inertia: Any,
    out: Any,
    gripper: Any,
) -> None:
    step1, step2, model, data, substeps = engine
    stiffness, damping, uncoupled, posture, limits = gains
    frame, start_position, start_rotation, goal_rotation = aim
    grip, grip_speeds, finger_middle, finger_reach, fingers = gripper
    (position, rotation), (anchors, axes), (angles, speeds, bias), (sparse_mass, rows) = (
        hand,
        hinges,
        arm,
        inertia,
    )
    n = len(angles)
    goal_position, unused = np.empty(3), np.empty((3, 3))
    mass, jacobian, whitened = np.empty((n, n)), np.empty((6, n)), np.empty((6, n))
    mobility, factor, pull = np.empty((6, 6)), np.empty((n, n)), np.empty(n)
    wrench, leak = np.empty(6), np.empty(6)

    for substep in range(substeps):
        _call(step1, model, data)
        if substep == 0:
            _aim(command, frame, start_position, start_rotation, goal_position, unused if hold else goal_rotation)
        grip[0] = min(max(grip[0] + closing * grip_speeds[min(substep, 1)], -1.0), 1.0)
        for i in range(len(fingers)):
            fingers[i] = finger_middle[i] + finger_reach[i] * grip[0]
        for i in range(n):
            linear = cross(vector(axes[i]), subtract(vector(position), vector(anchors[i])))
            for k in range(3):
                jacobian[k, i], jacobian[3 + k, i] = linear[k], axes[i, k]
            for j in range(i + 1):  # A row of MuJoCo's mass matrix runs from a joint back to the base.
                mass[i, j] = mass[j, i] = sparse_mass[rows[i] + i - j]
            pull[i] = POSTURE_GAIN * (posture[i] - angles[i]) - 2 * np.sqrt(POSTURE_GAIN) * speeds[i]

        for k in range(3):
            wrench[k], wrench[3 + k] = goal_position[k] - position[k], 0
        for column in range(3):
            turn = cross(vector(rotation[:, column]), vector(goal_rotation[:, column]))
            for k in range(3):
                wrench[3 + k] += turn[k] / 2
        for k in range(6):
            wrench[k] = stiffness[k] * wrench[k] - damping[k] * _dot(jacobian[k], speeds)
            leak[k] = _dot(jacobian[k], pull)

        # The hand's mobility is J M^-1 J^T. If uncoupled, force and torque each use their own block of it;
        # the whole of it takes out of the posture's pull what would move the hand.
        _cholesky(mass, factor)
        for k in range(6):
            for i in range(n):
                whitened[k, i] = (jacobian[k, i] - _dot(factor[i, :i], whitened[k])) / factor[i, i]
            for j in range(k + 1):
                mobility[k, j] = mobility[j, k] = _dot(whitened[k], whitened[j])
        if uncoupled:
            _solve(mobility[:3, :3], wrench[:3], factor)
            _solve(mobility[3:, 3:], wrench[3:], factor)
        else:
            _solve(mobility, wrench, factor)
        _solve(mobility, leak, factor)
        for i in range(n):
            torque = _dot(jacobian[:, i], wrench) - _dot(jacobian[:, i], leak) + _dot(mass[i], pull) + bias[i]
            out[i] = min(max(torque, limits[i, 0]), limits[i, 1])
        _call(step2, model, data)


_helper = numba.njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]


@_helper
def _aim(delta: Any, base: Any, position: Any, rotation: Any, goal_position: Any, goal_rotation: Any) -> None:
    """Move and turn a pose by `delta`, given along the axes `base` (Rodrigues' formula)."""
    turn = (_dot(base[0], delta[3:]), _dot(base[1], delta[3:]), _dot(base[2], delta[3:]))
    angle = max(np.sqrt(_dot(delta[3:], delta[3:])), 1e-12)
    for column in range(3):
        goal_position[column] = position[column] + _dot(base[column], delta)
        once = cross(turn, vector(rotation[:, column]))
        twice = cross(turn, once)
        for k in range(3):
            change = once[k] * np.sin(angle) / angle + twice[k] * (1 - np.cos(angle)) / angle**2
            goal_rotation[k, column] = rotation[k, column] + change


@_helper
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@_helper
def _cholesky(matrix: np.ndarray, lower: np.ndarray) -> None:
    """LAPACK's call overhead is many times the arithmetic at this size."""
    for i in range(len(matrix)):
        for j in range(i):
            lower[i, j] = (matrix[i, j] - _dot(lower[i, :j], lower[j])) / lower[j, j]
        # The floor keeps the torques finite at a singular posture.
        lower[i, i] = np.sqrt(max(matrix[i, i] - _dot(lower[i, :i], lower[i]), 1e-15))


@_helper
def _solve(matrix: np.ndarray, values: np.ndarray, lower: np.ndarray) -> None:
    """Overwrite `values` with `matrix^-1 values`."""
    n = len(values)
    _cholesky(matrix, lower)
    for i in range(n):
        values[i] = (values[i] - _dot(lower[i, :i], values)) / lower[i, i]
    for i in range(n - 1, -1, -1):
        values[i] = (values[i] - _dot(lower[i + 1 : n, i], values[i + 1 :])) / lower[i, i]

"""robosuite's default Panda controller (operational space, delta poses), compiled with its substep loop.

robosuite spends most of a step in the Python around 25 physics substeps. The same control law runs here
without Python and without the GIL. Gains and ranges are read from robosuite's own controller, and the tests
hold the two within 1e-6 rad a step.
"""

import ctypes
from pathlib import Path
from typing import Any, NoReturn

import mujoco
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from canon_gym.rendering.kernel import cross, subtract, vector

POSTURE_GAIN = 10.0
"""robosuite's fixed stiffness towards the first posture, in the arm's null space."""

_LIBRARY = ctypes.CDLL(str(next(Path(mujoco.__file__).parent.glob("*mujoco.*"))))
_STEP1, _STEP2 = (ctypes.cast(f, ctypes.c_void_p).value for f in (_LIBRARY.mj_step1, _LIBRARY.mj_step2))


class PandaController:
    """Drives `data`, a state of `model`, as the robosuite `env` would drive its own."""

    def __init__(self, env: Any, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        robot = env.robots[0]
        osc, gripper = robot.part_controllers["right"], robot.gripper["right"]
        site = model.site(osc.ref_name).id
        motors = [model.actuator(name).id for name in robot.robot_model.arm_actuators]
        self._data, self._fingers = data, [model.actuator(name).id for name in gripper.actuators]
        self._finger_middle = model.actuator_ctrlrange[self._fingers].mean(axis=1)
        self._finger_reach = np.ptp(model.actuator_ctrlrange[self._fingers], axis=1) / 2 * [-1, 1]
        self._grip_speed, self._grip = gripper.speed, 0.0
        self._step_size = np.array(osc.output_max, float)
        self._joints = osc.qpos_index
        self._posture = np.zeros(len(self._joints))

        def arm(values: np.ndarray, indices: list[int]) -> np.ndarray:
            return values[indices[0] : indices[-1] + 1]

        self._arguments = (
            (_STEP1, _STEP2, model._address, data._address, int(env.control_timestep / env.model_timestep)),
            (
                np.array(osc.kp, float),
                np.array(osc.kd, float),
                self._posture,
                model.actuator_ctrlrange[motors],
            ),
            (data.site_xpos[site], data.site_xmat[site].reshape(3, 3)),
            data.site_xmat[model.site(f"{osc.naming_prefix}right_center").id].reshape(3, 3),
            (arm(data.xanchor, osc.joint_index), arm(data.xaxis, osc.joint_index)),
            (
                arm(data.qpos, osc.qpos_index),
                arm(data.qvel, osc.qvel_index),
                arm(data.qfrc_bias, osc.qvel_index),
            ),
            (data.qM, model.dof_Madr[osc.qvel_index]),
            arm(data.ctrl, motors),
        )

    def __reduce__(self) -> NoReturn:
        """A copy would hold the addresses of the original, and step that."""
        raise TypeError("A canon_gym env cannot be copied or pickled. Make another with gym.make(env.spec).")

    def reset(self) -> None:
        self._posture[:] = self._data.qpos[self._joints]
        self._grip = 0.0

    def step(self, action: np.ndarray) -> None:
        """`action` is a move, a turn (axis-angle, in the base's frame) and a grip, each from -1 to 1."""
        self._grip = min(max(self._grip + self._grip_speed * np.sign(action[6]), -1.0), 1.0)
        self._data.ctrl[self._fingers] = self._finger_middle + self._finger_reach * self._grip
        _substeps(action[:6].clip(-1, 1) * self._step_size, *self._arguments)


def _typed_call(context: Any, function: Any, model: Any, data: Any) -> Any:
    """Call `void function(mjModel*, mjData*)` by address. Numba cannot cache a call through ctypes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [values[1].type, values[2].type])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])
        return context.get_dummy_value()

    return numba.void(function, model, data), generate


_call: Any = intrinsic(_typed_call)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _substeps(
    delta: np.ndarray,
    engine: Any,
    gains: Any,
    hand: Any,
    base: Any,
    hinges: Any,
    arm: Any,
    inertia: Any,
    out: Any,
) -> None:
    step1, step2, model, data, substeps = engine
    stiffness, damping, posture, limits = gains
    (position, rotation), (anchors, axes), (angles, speeds, bias), (sparse_mass, rows) = (
        hand,
        hinges,
        arm,
        inertia,
    )
    n = len(angles)
    goal_position, goal_rotation = np.empty(3), np.empty((3, 3))
    mass, jacobian, whitened = np.empty((n, n)), np.empty((6, n)), np.empty((6, n))
    mobility, factor, pull = np.empty((6, 6)), np.empty((n, n)), np.empty(n)
    wrench, leak = np.empty(6), np.empty(6)

    for substep in range(substeps):
        _call(step1, model, data)
        if substep == 0:
            _aim(delta, base, position, rotation, goal_position, goal_rotation)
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

        # The hand's mobility is J M^-1 J^T. Force and torque each use their own block of it ("uncoupled");
        # the whole of it takes out of the posture's pull what would move the hand.
        _cholesky(mass, factor)
        for k in range(6):
            for i in range(n):
                whitened[k, i] = (jacobian[k, i] - _dot(factor[i, :i], whitened[k])) / factor[i, i]
            for j in range(k + 1):
                mobility[k, j] = mobility[j, k] = _dot(whitened[k], whitened[j])
        _solve(mobility[:3, :3], wrench[:3], factor)
        _solve(mobility[3:, 3:], wrench[3:], factor)
        _solve(mobility, leak, factor)
        for i in range(n):
            torque = _dot(jacobian[:, i], wrench) - _dot(jacobian[:, i], leak) + _dot(mass[i], pull) + bias[i]
            out[i] = min(max(torque, limits[i, 0]), limits[i, 1])
        _call(step2, model, data)


_helper = numba.njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]


@_helper
def _aim(delta: Any, base: Any, position: Any, rotation: Any, goal_position: Any, goal_rotation: Any) -> None:
    """Move and turn the hand's present pose by `delta` (Rodrigues' formula)."""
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

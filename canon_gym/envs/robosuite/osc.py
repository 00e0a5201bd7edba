"""robosuite's operational-space control law, compiled together with MuJoCo's substeps.

robosuite spends most of a step in the Python around 25 substeps. This runs without Python and without the GIL.
"""

import ctypes
from pathlib import Path
from typing import Any

import mujoco
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from canon_gym import jit
from canon_gym.rendering.kernel import cross, subtract, vector

POSTURE_GAIN = 10.0
"""robosuite's fixed stiffness towards the first posture, in the arm's null space."""

ARM = np.dtype(
    [
        # An arm is a chain of `size` hinges. These are the model's numbers for the first one, and for its motor.
        *((name, np.int64) for name in ("size", "joint", "qpos", "dof", "motor", "site")),
        # robosuite 1.5 takes a site for the arm's base. On the IIWA, it moves with the first `base_joints` joints.
        *((name, np.int64) for name in ("base", "base_joints")),
        ("moving_frame", np.bool_),
        # The command starts from the frame's position and rotation if `absolute`, and else from the end effector's.
        ("absolute", np.uint8, 2),
        ("hold_rotation", np.bool_),
        ("uncoupled", np.bool_),
        *((name, np.float64, 6) for name in ("command", "stiffness", "damping")),
        *((name, np.float64, 3) for name in ("origin", "goal_position", "local_position")),
        *((name, np.float64, (3, 3)) for name in ("axes", "goal_rotation", "local_rotation")),
    ],
    align=True,
)

_LIBRARY = ctypes.CDLL(str(next(Path(mujoco.__file__).parent.glob("*mujoco.*"))))
_STEP1, _STEP2 = (ctypes.cast(f, ctypes.c_void_p).value for f in (_LIBRARY.mj_step1, _LIBRARY.mj_step2))


def engine(model: mujoco.MjModel, data: mujoco.MjData) -> tuple:
    """What `substeps` needs of a simulation. It is valid for as long as these two objects live."""
    return (
        (_STEP1, _STEP2, model._address, data._address),
        (data.site_xpos, data.site_xmat.reshape(-1, 3, 3), data.xanchor, data.xaxis),
        (data.qpos, data.qvel, data.qfrc_bias, data.qM, model.dof_Madr, data.ctrl, model.actuator_ctrlrange),
    )


def _typed_call(context: Any, function: Any, model: Any, data: Any) -> Any:
    """Call `void function(mjModel*, mjData*)` by address. Numba cannot cache a call through ctypes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [values[1].type, values[2].type])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])
        return context.get_dummy_value()

    return numba.void(function, model, data), generate


_call: Any = intrinsic(_typed_call)


@jit.cached(nogil=True, error_model="numpy")
def substeps(
    first: int, last: int, arms: Any, posture: np.ndarray, fingers: np.ndarray, finger_goals: np.ndarray, engine: Any
) -> None:
    """Run a step's substeps from `first` up to `last`. The goals are set at substep 0.

    `posture` is a `qpos`. `finger_goals` is (substeps, fingers), for the actuators that `fingers` numbers.
    """
    (step1, step2, model, data), (positions, rotations, anchors, axes), dynamics = engine
    most = 6
    for index in range(len(arms)):
        most = max(most, arms[index].size)
    scratch, unused = np.empty((6, most, most)), np.empty((3, 3))
    for substep in range(first, last):
        _call(step1, model, data)
        for index in range(len(arms)):
            arm = arms[index]
            position, rotation = positions[arm.site], rotations[arm.site]
            if arm.moving_frame:
                _follow_base(arm, positions[arm.base], rotations[arm.base], substep > 0)
            if substep == 0:
                start_position = arm.origin[:] if arm.absolute[0] else position
                start_rotation = arm.axes[:] if arm.absolute[1] else rotation
                goal_rotation = unused if arm.hold_rotation else arm.goal_rotation[:]
                _aim(arm.command, arm.axes, start_position, start_rotation, arm.goal_position, goal_rotation)
            _control(
                arm,
                position,
                rotation,
                positions[arm.base],
                anchors[arm.joint :],
                axes[arm.joint :],
                posture,
                dynamics,
                scratch,
            )
        for index in range(len(fingers)):
            dynamics[5][fingers[index]] = finger_goals[substep, index]
        _call(step2, model, data)


_helper = numba.njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]


@_helper
def _control(
    arm: Any,
    position: Any,
    rotation: Any,
    base: Any,
    anchors: Any,
    axes: Any,
    posture: Any,
    dynamics: Any,
    scratch: Any,
) -> None:
    """Set the arm's torques."""
    qpos, qvel, bias, sparse_mass, rows, ctrl, limits = dynamics
    n, speeds = arm.size, qvel[arm.dof : arm.dof + arm.size]
    mass, jacobian, whitened = scratch[0, :n, :n], scratch[1, :6, :n], scratch[2, :6, :n]
    mobility, factor = scratch[3, :6, :6], scratch[4]
    pull, wrench, leak = scratch[5, 0, :n], scratch[5, 1, :6], scratch[5, 2, :6]
    for i in range(n):
        linear = cross(vector(axes[i]), subtract(vector(position), vector(anchors[i])))
        for k in range(3):
            jacobian[k, i], jacobian[3 + k, i] = linear[k], axes[i, k]
        for j in range(i + 1):  # A row of MuJoCo's mass matrix runs from a joint back to the base.
            mass[i, j] = mass[j, i] = sparse_mass[rows[arm.dof + i] + i - j]
        pull[i] = POSTURE_GAIN * (posture[arm.qpos + i] - qpos[arm.qpos + i]) - 2 * np.sqrt(POSTURE_GAIN) * speeds[i]

    for k in range(3):
        wrench[k], wrench[3 + k] = arm.goal_position[k] - position[k], 0
    for column in range(3):
        error = cross(vector(rotation[:, column]), vector(arm.goal_rotation[:, column]))
        for k in range(3):
            wrench[3 + k] += error[k] / 2
    for k in range(6):
        speed = _dot(jacobian[k], speeds)
        for i in range(arm.base_joints):
            linear = cross(vector(axes[i]), subtract(vector(base), vector(anchors[i])))
            speed -= speeds[i] * (linear[k] if k < 3 else axes[i, k - 3])
        wrench[k] = arm.stiffness[k] * wrench[k] - arm.damping[k] * speed
        leak[k] = _dot(jacobian[k], pull)

    # The end effector's mobility is J M^-1 J^T. If uncoupled, force and torque each use their own block of it;
    # the whole of it takes out of the posture's pull what would move the end effector.
    _cholesky(mass, factor)
    for k in range(6):
        for i in range(n):
            whitened[k, i] = (jacobian[k, i] - _dot(factor[i, :i], whitened[k])) / factor[i, i]
        for j in range(k + 1):
            mobility[k, j] = mobility[j, k] = _dot(whitened[k], whitened[j])
    if arm.uncoupled:
        _solve(mobility[:3, :3], wrench[:3], factor)
        _solve(mobility[3:, 3:], wrench[3:], factor)
    else:
        _solve(mobility, wrench, factor)
    _solve(mobility, leak, factor)
    for i in range(n):
        torque = _dot(jacobian[:, i], wrench) - _dot(jacobian[:, i], leak) + _dot(mass[i], pull) + bias[arm.dof + i]
        ctrl[arm.motor + i] = min(max(torque, limits[arm.motor + i, 0]), limits[arm.motor + i, 1])


@_helper
def _follow_base(arm: Any, origin: Any, axes: Any, carry_goal: bool) -> None:
    """Take the base's present pose as the frame. The goal stays where it was in that frame."""
    for i in range(3):
        arm.local_position[i] = _dot(arm.axes[:, i], arm.goal_position) - _dot(arm.axes[:, i], arm.origin)
        for j in range(3):
            arm.local_rotation[i, j] = _dot(arm.axes[:, i], arm.goal_rotation[:, j])
    for i in range(3):
        arm.origin[i] = origin[i]
        if carry_goal:
            arm.goal_position[i] = origin[i] + _dot(axes[i], arm.local_position)
        for j in range(3):
            arm.axes[i, j] = axes[i, j]
            if carry_goal:
                arm.goal_rotation[i, j] = _dot(axes[i], arm.local_rotation[:, j])


@_helper
def _aim(delta: Any, base: Any, position: Any, rotation: Any, goal_position: Any, goal_rotation: Any) -> None:
    """Translate and rotate a pose by `delta`, given along the axes `base` (Rodrigues' formula)."""
    axis = (_dot(base[0], delta[3:]), _dot(base[1], delta[3:]), _dot(base[2], delta[3:]))
    angle = max(np.sqrt(_dot(delta[3:], delta[3:])), 1e-12)
    for column in range(3):
        goal_position[column] = position[column] + _dot(base[column], delta)
        once = cross(axis, vector(rotation[:, column]))
        twice = cross(axis, once)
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

"""Scripted experts that pick an object and place it. They keep no memory, so they recover from anything."""

import math
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import Arm, arms_of
from canon_gym.envs.simulator import Stage
from canon_gym.tasks.stock import geoms_of

_OPEN, _CLOSE = -1, 1
_QUARTER = np.pi / 2


def _yaw(axes: np.ndarray) -> float:
    """Of a flat rotation matrix's x axis. The fingers open along that of the end effector."""
    return math.atan2(axes[3], axes[0])


def _wrapped(angle: float, period: float) -> float:
    return (angle + period / 2) % period - period / 2


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


def _action(arm: Arm, offset: np.ndarray, yaw: float, grip: int, speed: float = 0.7) -> np.ndarray:
    """Towards this offset and rotation, with the fingers pointing down."""
    translation, axes = 14 * offset, arm.site.xmat.reshape(3, 3)
    translation[:2] /= max(math.hypot(*translation[:2]) / speed, 1)
    rotation = np.clip(1.5 * np.array([-axes[1, 2], axes[0, 2], yaw]), -0.5, 0.5)
    return np.array([*translation.clip(-speed, speed), *rotation, grip])


def _pick(arm: Arm, point: np.ndarray, yaw: float, hover: float, width: float) -> np.ndarray:
    """Line up over the point on the way down, and close there."""
    offset = point - arm.site.xpos
    miss, opening = math.hypot(*offset[:2]), arm.opening()
    closing = miss < 0.012 and abs(offset[2]) < 0.012 and opening > 0.6 * width
    unready = 0 if closing or (miss < 0.012 and offset[2] > -0.02) else 3 * (0.07 - opening)
    offset[2] += min(max(4 * (miss - 0.008), 0.25 * (abs(yaw) - 0.12), unready, 0), hover)
    return _action(arm, offset, yaw, _CLOSE if closing else _OPEN)


def _place(arm: Arm, held: np.ndarray, goal: np.ndarray, yaw: float, clear: float, tolerance: float) -> np.ndarray:
    """Carry an object at the height `clear`, and lower it once it is within `tolerance` of the goal."""
    offset = goal - held
    error = max(math.hypot(*offset[:2]), 0.05 * abs(yaw)) / tolerance
    offset[2] += (clear + 0.02 - goal[2]) * _ramp(error, 1, 2.5)
    if error > 4:
        offset[:2] *= _ramp(held[2], clear - 0.05, clear)
    return _action(arm, offset, yaw, _CLOSE)


def _leave(arm: Arm) -> np.ndarray:
    return np.array([0, 0, 0.6 * _ramp(arm.opening(), 0.055, 0.07), 0, 0, 0, _OPEN])


def _holds(env: Any, body: str, width: float) -> bool:
    (arm,) = arms_of(env)
    return arm.contact(geoms_of(env, body)) == Stage.GRASPED and arm.opening() < 1.25 * width


def stack(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    cube, goal = arm.data.body("cubeA_main"), arm.data.body("cubeB_main").xpos + np.array([0, 0, 0.045])
    if math.dist(cube.xpos[:2], goal[:2]) < 0.016 and abs(cube.xpos[2] - goal[2]) < 0.008:
        return _leave(arm)
    if _holds(env, cube.name, 0.04):
        return _place(arm, cube.xpos, goal, 0, goal[2] + 0.02, 0.008)
    faces = cube.xmat.reshape(3, 3)
    side = faces[:, np.abs(faces[2]).argmin()]
    yaw = _wrapped(math.atan2(side[1], side[0]) - _yaw(arm.site.xmat), _QUARTER)
    # Of the two grasps, the one whose open fingers stay clear of the other cube.
    apart = goal[:2] - cube.xpos[:2]
    along = abs(_wrapped(math.atan2(apart[1], apart[0]) - _yaw(arm.site.xmat) - yaw, np.pi))
    if math.hypot(*apart) < 0.1 and along < 0.7:
        yaw += math.copysign(_QUARTER, _QUARTER - _yaw(arm.site.xmat) - yaw)
    return _pick(arm, cube.xpos + np.array([0, 0, 0.003]), yaw, 0.08, 0.04)


def can(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    position = arm.data.body("Can_main").xpos
    goal = np.append(env.target_bin_placements[env.object_id, :2] - (0.01, 0.015), 0.875)
    straight = _wrapped(_QUARTER - _yaw(arm.site.xmat), np.pi)
    if math.dist(position[:2], goal[:2]) < 0.05 and position[2] < goal[2] + 0.02:
        return _leave(arm)
    if _holds(env, "Can_main", 0.05):
        return _place(arm, position, goal, straight, 0.97, 0.025)
    return _pick(arm, position + np.array([0, 0, 0.015]), straight, 0.1, 0.05)


def square(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    nut, peg = arm.data.body("SquareNut_main"), arm.data.body("peg1").xpos
    handle = _yaw(nut.xmat)
    if math.dist(nut.xpos[:2], peg[:2]) < 0.02 and nut.xpos[2] < 0.885:
        return _leave(arm)
    if _holds(env, nut.name, 0.032):
        # The arm cannot reach a handle that points away from it.
        yaw = min((_wrapped(side - handle, 2 * np.pi) for side in (_QUARTER, np.pi, -_QUARTER)), key=abs)
        on_peg = nut.xpos[2] < 0.945 and math.dist(nut.xpos[:2], peg[:2]) < 0.015
        goal = np.append(peg[:2], 0.86)
        return _action(arm, goal - nut.xpos, yaw, _CLOSE) if on_peg else _place(arm, nut.xpos, goal, yaw, 0.975, 0.004)
    now = _yaw(arm.site.xmat)
    yaw = _wrapped(handle + _QUARTER - now, np.pi)
    if abs(_wrapped(now + yaw - _QUARTER, 2 * np.pi)) > 2:  # Past the wrist's range, once it has turned to the peg.
        yaw -= math.copysign(np.pi, yaw)
    return _pick(
        arm, arm.data.site("SquareNut_handle_site").xpos + nut.xmat.reshape(3, 3)[:, 0] * 0.006, yaw, 0.06, 0.032
    )

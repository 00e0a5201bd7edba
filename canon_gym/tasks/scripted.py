"""The moves of experts that pick an object and place it. They keep no memory, so they recover from anything."""

import math
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import Arm, arms_of
from canon_gym.envs.simulator import Stage
from canon_gym.tasks.stock import geoms_of

OPEN, CLOSE = -1, 1


def yaw_of(axes: np.ndarray) -> float:
    """Of a flat rotation matrix's x axis. The fingers open along that of the end effector."""
    return math.atan2(axes[3], axes[0])


def wrapped(angle: float, period: float) -> float:
    return (angle + period / 2) % period - period / 2


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


def towards(arm: Arm, offset: np.ndarray, yaw: float, grip: int, speed: float = 0.7) -> np.ndarray:
    """Towards this offset and rotation, with the fingers pointing down."""
    translation, axes = 14 * offset, arm.site.xmat.reshape(3, 3)
    translation[:2] /= max(math.hypot(*translation[:2]) / speed, 1)
    rotation = np.clip(1.5 * np.array([-axes[1, 2], axes[0, 2], yaw]), -0.5, 0.5)
    return np.array([*translation.clip(-speed, speed), *rotation, grip])


def pick(arm: Arm, point: np.ndarray, yaw: float, hover: float, width: float) -> np.ndarray:
    """Line up over the point on the way down, and close there."""
    offset = point - arm.site.xpos
    miss, opening = math.hypot(*offset[:2]), arm.opening()
    closing = miss < 0.012 and abs(offset[2]) < 0.012 and opening > 0.6 * width
    unready = 0 if closing or (miss < 0.012 and offset[2] > -0.02) else 3 * (0.07 - opening)
    offset[2] += min(max(4 * (miss - 0.008), 0.25 * (abs(yaw) - 0.12), unready, 0), hover)
    return towards(arm, offset, yaw, CLOSE if closing else OPEN)


def place(arm: Arm, held: np.ndarray, goal: np.ndarray, yaw: float, clear: float, tolerance: float) -> np.ndarray:
    """Carry an object at the height `clear`, and lower it once it is within `tolerance` of the goal."""
    offset = goal - held
    error = max(math.hypot(*offset[:2]), 0.05 * abs(yaw)) / tolerance
    offset[2] += (clear + 0.02 - goal[2]) * _ramp(error, 1, 2.5)
    if error > 4:
        offset[:2] *= _ramp(held[2], clear - 0.05, clear)
    return towards(arm, offset, yaw, CLOSE)


def leave(arm: Arm) -> np.ndarray:
    return np.array([0, 0, 0.6 * _ramp(arm.opening(), 0.055, 0.07), 0, 0, 0, OPEN])


def holds(env: Any, body: str, width: float) -> bool:
    (arm,) = arms_of(env)
    return arm.contact(geoms_of(env, body)) == Stage.GRASPED and arm.opening() < 1.25 * width

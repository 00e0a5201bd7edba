"""The scripted expert of CanonGraspYCB."""

import math

import numpy as np


def expert_action(hand: np.ndarray, brick: np.ndarray, opening: float, grasped: bool) -> np.ndarray:
    """Line up across the brick on the way down, close, lift. It keeps no memory, so it recovers from anything.

    `hand` and `brick` are (4, 4) poses: between the fingertips, and at the brick's centre with x along its length.
    """
    if grasped:
        return np.array([0, 0, 0.4, 0, 0, 0, -1])
    offset = brick[:3, 3] - hand[:3, 3]
    yaw = math.atan2(brick[1, 0], brick[0, 0]) - math.atan2(hand[1, 0], hand[0, 0])
    yaw = (yaw + np.pi / 2) % np.pi - np.pi / 2
    # ManiSkill's controller turns against the sign of its action. The first two point the fingers down.
    turn = -8 * np.array([-hand[1, 2], hand[0, 2], yaw])

    miss = math.hypot(offset[0], offset[1])
    closing = miss < 0.014 and abs(offset[2]) < 0.01 and abs(yaw) < 0.35 and opening > 0.02
    offset[2] += min(max(3 * (miss - 0.01), 0.12 * (abs(yaw) - 0.2), 0), 0.06)
    return np.array([*np.clip(8 * offset, -0.4, 0.4), *np.clip(turn, -1, 1), -1 if closing else 1])

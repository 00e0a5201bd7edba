"""One scripted expert for every chore: come down beside the lid, then push it round with closed fingers."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.envs.robosuite.hinged.chores import Chore

_SPEED = 0.6
_LEAD = 0.3
"""Radians by which the end effector aims ahead of the lid."""
_HOP = 0.06
"""Metres above its goal at which the end effector travels, to clear the lid."""


def expert_action(chore: Chore, hinge: np.ndarray, lid: np.ndarray, tip: np.ndarray, hand: np.ndarray) -> np.ndarray:
    """`hinge` and `tip` are the positions of lid and hand, and `lid` and `hand` their (3, 3) rotations.

    It keeps no memory, and its phases blend, so a policy that copies it has no sudden switch to learn.
    """
    push = chore.push
    lead = Rotation.from_rotvec(np.multiply(chore.appliance.axis, math.copysign(_LEAD, chore.goal - chore.start)))
    ready, press, ahead = (hinge + lid @ point - tip for point in (push.ready, push.press, lead.apply(push.press)))

    # From the end effector to the nearest place on the way in, which runs from `ready` to `press`.
    way = press - ready
    stray = ready + way * np.clip(-ready @ way / (way @ way), 0, 1)
    engaged = _ramp(math.hypot(*stray), 0.035, 0.015)
    aside = _ramp(math.hypot(*ready[:2]), 0.015, 0.045)
    approach = ready + np.array([0, 0, _HOP * aside])
    approach[:2] *= 1 - aside * _ramp(approach[2], 0.015, 0.04)  # A hand that is low and astray rises first.
    pushing = press + (ahead - press) * _ramp(math.hypot(*press), 0.045, 0.02)
    move = 18 * (approach + engaged * (pushing - approach))

    turn = 1.5 * (np.cross(hand[:, 2], push.fingers) + np.cross(hand[:, 0], push.across))
    return np.array([*move * _SPEED / max(math.hypot(*move), _SPEED), *turn.clip(-0.4, 0.4), 1])


def _ramp(value: float, zero: float, one: float) -> float:
    return min(max((value - zero) / (one - zero), 0.0), 1.0)

"""Scripted experts for Stack, Can and Square."""

import math
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.tasks.scripted import CLOSE, holds, leave, pick, place, towards, wrapped, yaw_of

_QUARTER = np.pi / 2


def stack(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    cube, goal = arm.data.body("cubeA_main"), arm.data.body("cubeB_main").xpos + np.array([0, 0, 0.045])
    if math.dist(cube.xpos[:2], goal[:2]) < 0.016 and abs(cube.xpos[2] - goal[2]) < 0.008:
        return leave(arm)
    if holds(env, cube.name, 0.04):
        return place(arm, cube.xpos, goal, 0, goal[2] + 0.02, 0.008)
    faces = cube.xmat.reshape(3, 3)
    side = faces[:, np.abs(faces[2]).argmin()]
    yaw = wrapped(math.atan2(side[1], side[0]) - yaw_of(arm.site.xmat), _QUARTER)
    # Of the two grasps, the one whose open fingers stay clear of the other cube.
    apart = goal[:2] - cube.xpos[:2]
    along = abs(wrapped(math.atan2(apart[1], apart[0]) - yaw_of(arm.site.xmat) - yaw, np.pi))
    if math.hypot(*apart) < 0.1 and along < 0.7:
        yaw += math.copysign(_QUARTER, _QUARTER - yaw_of(arm.site.xmat) - yaw)
    return pick(arm, cube.xpos + np.array([0, 0, 0.003]), yaw, 0.08, 0.04)


def can(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    position = arm.data.body("Can_main").xpos
    goal = np.append(env.target_bin_placements[env.object_id, :2] - (0.01, 0.015), 0.875)
    straight = wrapped(_QUARTER - yaw_of(arm.site.xmat), np.pi)
    if math.dist(position[:2], goal[:2]) < 0.05 and position[2] < goal[2] + 0.02:
        return leave(arm)
    if holds(env, "Can_main", 0.05):
        return place(arm, position, goal, straight, 0.97, 0.025)
    return pick(arm, position + np.array([0, 0, 0.015]), straight, 0.1, 0.05)


def square(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    nut, peg = arm.data.body("SquareNut_main"), arm.data.body("peg1").xpos
    handle = yaw_of(nut.xmat)
    if math.dist(nut.xpos[:2], peg[:2]) < 0.02 and nut.xpos[2] < 0.885:
        return leave(arm)
    if holds(env, nut.name, 0.032):
        # The arm cannot reach a handle that points away from it.
        yaw = min((wrapped(side - handle, 2 * np.pi) for side in (_QUARTER, np.pi, -_QUARTER)), key=abs)
        on_peg = nut.xpos[2] < 0.945 and math.dist(nut.xpos[:2], peg[:2]) < 0.015
        goal = np.append(peg[:2], 0.86)
        return towards(arm, goal - nut.xpos, yaw, CLOSE) if on_peg else place(arm, nut.xpos, goal, yaw, 0.975, 0.004)
    now = yaw_of(arm.site.xmat)
    yaw = wrapped(handle + _QUARTER - now, np.pi)
    if abs(wrapped(now + yaw - _QUARTER, 2 * np.pi)) > 2:  # Past the wrist's range, once it has turned to the peg.
        yaw -= math.copysign(np.pi, yaw)
    return pick(
        arm, arm.data.site("SquareNut_handle_site").xpos + nut.xmat.reshape(3, 3)[:, 0] * 0.006, yaw, 0.06, 0.032
    )

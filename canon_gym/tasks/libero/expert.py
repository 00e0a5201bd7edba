"""A scripted expert for libero_object, whose tasks each put one grocery in the basket."""

import math
from itertools import product
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import Arm, arms_of
from canon_gym.tasks.scripted import holds, leave, pick, place, wrapped, yaw_of
from canon_gym.tasks.stock import geoms_of

_SIGNS = np.array(list(product((-1, 1), repeat=3)))
_GRASP_DEPTH, _LOWEST_GRASP = 0.03, 0.01
"""Metres below the object's top, and above the floor."""
_CLEARANCE = 0.17
"""The height of a carried object's bottom: above the basket's rim and the tallest grocery."""
_THINNEST, _THICKEST = 0.015, 0.06
_HAND = np.array([0.105, 0.035])
"""Its half sides seen from above, along the fingers' travel and across it."""
_EVASIONS = np.array([0, -0.2, 0.2, -0.35, 0.35])
"""Radians. An object that is grasped this far askew turns between the fingers."""


def into_basket(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    ((_, name, region),) = env.parsed_problem["goal_state"]
    body, basket = arm.data.body(f"{name}_main"), arm.data.site(region).xpos
    corners = _corners(arm, geoms_of(env, body.name))
    low, high = corners.min(axis=0), corners.max(axis=0)
    centre = (low + high) / 2
    if math.dist(centre[:2], basket[:2]) < 0.035 and low[2] < 0.06:
        return leave(arm)
    if holds(env, body.name, _THICKEST):
        return place(arm, np.append(centre[:2], low[2]), np.append(basket[:2], 0.03), 0, _CLEARANCE, 0.015)
    point = np.append(centre[:2], max(high[2] - _GRASP_DEPTH, _LOWEST_GRASP))
    turn = _turn_across(arm, body.xmat.reshape(3, 3), corners)
    others = (_corners(arm, geoms_of(env, each.root_body)) for each in env.objects if each.name != name)
    tall = [each for each in others if each[:, 2].max() > point[2] + _GRASP_DEPTH]
    return pick(arm, point, turn + _evasion(point, yaw_of(arm.site.xmat) + turn, tall), 0.1, _THINNEST)


def _corners(arm: Arm, geoms: np.ndarray) -> np.ndarray:
    """(N, 3), of the boxes that an object collides with."""
    solid = np.flatnonzero(geoms & (arm.model.geom_contype != 0))
    axes = arm.data.geom_xmat[solid].reshape(-1, 3, 3)
    offsets = (_SIGNS * arm.model.geom_size[solid, None]) @ axes.transpose(0, 2, 1)
    return (arm.data.geom_xpos[solid, None] + offsets).reshape(-1, 3)


def _turn_across(arm: Arm, axes: np.ndarray, corners: np.ndarray) -> float:
    """The turn after which the fingers close on the object's narrow side. For a can, that is the shorter turn."""
    level = np.delete(axes, np.abs(axes[2]).argmax(), axis=1).T
    turns = np.array([wrapped(math.atan2(y, x) - yaw_of(arm.site.xmat), np.pi) for x, y, _ in level])
    widths = np.ptp(corners @ level.T, axis=0)
    return float(turns[(widths + 0.005 * np.abs(turns)).argmin()])


def _evasion(point: np.ndarray, yaw: float, obstacles: list[np.ndarray]) -> float:
    """The least further turn with which the hand does not come down on a neighbour. Each is given by its corners."""
    cosine, sine = np.cos(yaw + _EVASIONS), np.sin(yaw + _EVASIONS)
    room = np.full(len(_EVASIONS), 0.01)
    for corners in obstacles:
        low, high = corners[:, :2].min(axis=0), corners[:, :2].max(axis=0)
        x, y = (low + high) / 2 - point[:2]
        beyond = np.abs([cosine * x + sine * y, cosine * y - sine * x]).T - _HAND
        room = np.minimum(room, np.linalg.norm(beyond.clip(0), axis=1) - (high - low).max() / 2)
    return float(_EVASIONS[room.argmax()])

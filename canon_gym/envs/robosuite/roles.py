"""Which geoms of a robosuite scene have which role."""

from functools import reduce
from typing import Any, NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.adapter import matching
from canon_gym.envs.mujoco import assets
from canon_gym.envs.mujoco.roles import bodies_holding, geoms_under, label_objects
from canon_gym.envs.mujoco.scene import VISIBLE_GROUPS
from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.task import Task
from canon_gym.frames import Label


class Roles(NamedTuple):
    """Each has an entry per geom."""

    parts: np.ndarray
    """Its value in a frame's "parts"."""
    twins: np.ndarray
    robots: np.ndarray
    """With what they stand or ride on, and without what is attached to them."""
    visible: np.ndarray
    loose: np.ndarray
    """Of the task's objects that have no role. They are background in the labels, but no shift paints them."""


def find_roles(env: Any, task: Task) -> Roles:
    model = env.sim.model._model
    parts, robots = _robot_parts(env)
    visible = np.isin(model.geom_group, VISIBLE_GROUPS) & (assets.geom_colours(model)[:, 3] > 0)
    objects = {thing.name: thing.root_body for thing in env.model.mujoco_objects}
    bodies = _nameable_bodies(model, objects, visible & ~robots)
    geoms = {model.geom(geom).name: geom for geom in np.flatnonzero(visible & ~robots) if model.geom(geom).name}

    def named(role: str) -> np.ndarray:
        found = np.zeros(model.ngeom, bool)
        for name in matching(role, getattr(task, role), {**bodies, **geoms}):
            found[geoms_under(model, bodies[name]) if name in bodies else geoms[name]] = True
        return found

    label_objects(parts, task, named, visible)
    moving = model.body_weldid[model.geom_bodyid] != 0
    loose = reduce(np.logical_or, (geoms_under(model, body) for body in objects.values()), moving)
    twins = named("twins") & (parts == Label.BACKGROUND)
    return Roles(parts, twins, robots, visible, loose & visible & ~robots & ~twins & (parts == Label.BACKGROUND))


def _robot_parts(env: Any) -> tuple[np.ndarray, np.ndarray]:
    """What an arm stands or rides on is background, and so is an object that is attached to it."""
    model, prefixes = env.sim.model._model, {}
    for robot in env.robots:
        prefixes[robot.robot_model.naming_prefix] = Label.ARM
        if base := getattr(robot.robot_model, "base", None) or getattr(robot.robot_model, "mount", None):
            prefixes[base.naming_prefix] = Label.BACKGROUND
    prefixes |= {arm.gripper.naming_prefix: Label.GRIPPER for arm in arms_of(env)}
    labels, owned = np.zeros(model.nbody, np.uint8), np.zeros(model.nbody, bool)
    for body in range(1, model.nbody):
        name, parent = model.body(body).name, model.body_parentid[body]
        label = next((label for prefix, label in prefixes.items() if name.startswith(prefix)), None)
        if label is not None:
            labels[body], owned[body] = label, True
        elif not name or name.startswith("manipulator_mount"):
            labels[body], owned[body] = labels[parent], owned[parent]
    return labels[model.geom_bodyid], owned[model.geom_bodyid]


def _nameable_bodies(model: mujoco.MjModel, objects: dict[str, str], candidates: np.ndarray) -> dict[str, str]:
    """The root body of each object and body that holds any of the geoms `candidates`, and no robot."""
    holders = bodies_holding(model, model.geom_bodyid[candidates])
    bodies = {name: name for body in holders if (name := model.body(body).name)}
    found = {name: root for name, root in objects.items() if root in bodies}
    # An object that is attached to a robot is in no list, but its root body is named like any other's.
    found |= {
        name.removesuffix("_main"): name for name in bodies if name.endswith("_main") and name not in found.values()
    }
    return found | {name: name for name in bodies if name not in found and not name.startswith(("robot", "gripper"))}

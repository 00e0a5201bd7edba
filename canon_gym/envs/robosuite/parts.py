"""Which geoms of a robosuite scene are what."""

from collections.abc import Iterable, Sequence
from typing import Any

import mujoco
import numpy as np

from canon_gym.envs.simulator import Stage
from canon_gym.frames import Label


def geoms_under(model: mujoco.MjModel, root: str) -> np.ndarray:
    """For each geom, whether it belongs to this body or to one below it."""
    inside = np.arange(model.nbody) == model.body(root).id
    for body in range(1, model.nbody):  # Parents come before their children.
        inside[body] |= inside[model.body_parentid[body]]
    return inside[model.geom_bodyid]


def robot_parts(model: mujoco.MjModel, robots: Iterable[Any]) -> np.ndarray:
    """Each geom's label, as far as the robots decide it. What an arm stands or rides on is background."""
    prefixes = {}
    for robot in robots:
        prefixes[robot.robot_model.naming_prefix] = Label.ARM
        prefixes |= {gripper.naming_prefix: Label.GRIPPER for gripper in robot.gripper.values()}
        if base := robot.robot_model.base:
            prefixes[base.naming_prefix] = Label.BACKGROUND
    # By name, since a fixed base hangs below its arm, and a mobile one above.
    labels = np.zeros(model.nbody, np.uint8)
    for body in range(1, model.nbody):
        named = (label for prefix, label in prefixes.items() if model.body(body).name.startswith(prefix))
        labels[body] = next(named, labels[model.body_parentid[body]])
    return labels[model.geom_bodyid]


def finger_pads(model: mujoco.MjModel, gripper: Any) -> list[set[int]]:
    """The geoms of its left and of its right pad."""
    sides = (gripper.important_geoms.get(f"{side}_fingerpad", ()) for side in ("left", "right"))
    return [{model.geom(name).id for name in names} for names in sides]


def contact_stage(data: mujoco.MjData, parts: np.ndarray, pads: Sequence[set[int]]) -> Stage:
    """`GRASPED` if both `finger_pads` touch the target, `TOUCHED` if any of a gripper does."""
    pairs = data.contact.geom
    touching = pairs[:, ::-1][parts[pairs] == Label.TARGET].tolist()
    if not any(pad.isdisjoint(touching) for pad in pads):
        return Stage.GRASPED
    return Stage.TOUCHED if Label.GRIPPER in parts[touching].tolist() else Stage.NONE

"""From a task's names to the parts of a MuJoCo model."""

from collections.abc import Callable

import mujoco
import numpy as np

from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Label

_LABELS = {"table": TABLE, "others": Label.OTHER, "goal": Label.GOAL, "target": Label.TARGET}
"""Where two names overlap, the later role wins."""


def bodies_under(model: mujoco.MjModel, root: int) -> np.ndarray:
    """For each body, whether it is this one or is below it."""
    last = root
    while last + 1 < model.nbody and model.body_parentid[last + 1] >= root:  # Bodies are numbered depth first.
        last += 1
    return (root <= np.arange(model.nbody)) & (np.arange(model.nbody) <= last)


def geoms_under(model: mujoco.MjModel, root: str) -> np.ndarray:
    """For each geom, whether it belongs to this body or to one below it."""
    return bodies_under(model, model.body(root).id)[model.geom_bodyid]


def bodies_holding(model: mujoco.MjModel, owners: np.ndarray) -> np.ndarray:
    """The ids of these bodies and of all above them, but the world."""
    holds = np.zeros(model.nbody, bool)
    holds[owners] = True
    for body in range(model.nbody - 1, 0, -1):
        holds[model.body_parentid[body]] |= holds[body]
    return np.flatnonzero(holds[1:]) + 1


def label_objects(parts: np.ndarray, task: Task, named: Callable[[str], np.ndarray], visible: np.ndarray) -> None:
    """Write the task's roles into `parts`. `named(role)` is a mask of the shapes that the role's names stand for."""
    for role, label in _LABELS.items():
        parts[named(role)] = label
    for role, label in _LABELS.items():
        if getattr(task, role) and not (visible & (parts == label)).any():
            raise InputError(
                f"The {role} {list(getattr(task, role))} is all within the target or another role's objects."
            )

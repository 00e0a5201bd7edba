"""The table of tasks, and the ids made from it. No simulator is imported here."""

import gymnasium as gym

from canon_gym.envs.maniskill import tasks as maniskill
from canon_gym.envs.rlbench import tasks as rlbench
from canon_gym.envs.robosuite import tasks as robosuite
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.ood_variants.presets import VARIANTS

TASKS = {task.name: task for task in (*robosuite.TASKS, *maniskill.TASKS, *rlbench.TASKS)}
LEROBOT_ID = "canon_gym/LeRobot"
"""LeRobot's worker processes import the package named before the slash, and then make this id."""


def lookup(name: str) -> tuple[Task, tuple[str, ...]]:
    """The task and variants that a name means: all four for a task's name, and one for a full id."""
    task, dash, variant = str(name).partition("-")
    if task not in TASKS or (dash and variant not in VARIANTS):
        raise InputError(
            f"Unknown task or id {name!r}. Valid: {', '.join(TASKS)}; "
            f"each alone or followed by {', '.join('-' + v for v in VARIANTS)}."
        )
    return TASKS[task], (variant,) if dash else VARIANTS


def register_ids() -> None:
    gym.register(LEROBOT_ID, entry_point="canon_gym.lerobot_env.env:make_env", order_enforce=False)
    for task in TASKS.values():
        for variant in VARIANTS:
            gym.register(
                task.env_id(variant),
                entry_point="canon_gym.factory:make_env",
                vector_entry_point="canon_gym.factory:make_vector_env",
                max_episode_steps=task.horizon,
                kwargs={"task": task.name, "variant": variant},
            )

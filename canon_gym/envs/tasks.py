"""The table of tasks, and the ids made from it. `canon_gym.tasks` enters the built-in ones."""

import gymnasium as gym

from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.ood_variants.presets import VARIANTS

TASKS: dict[str, Task] = {}
BUILT_IN: set[str] = set()
"""The names that every process knows once it has imported canon_gym."""
LEROBOT_ID = "canon_gym/LeRobot"
"""LeRobot's worker processes import the package named before the slash, and then make this id."""


def lookup(name: str) -> tuple[Task, tuple[str, ...]]:
    """The task and variants that a name means: all four for a task's name, and one for a full id."""
    task, dash, variant = str(name).partition("-")
    if task not in TASKS or (dash and variant not in VARIANTS):
        raise InputError(
            f"Unknown task or id {name!r}. Valid: {', '.join(TASKS)}; "
            f"each alone or followed by {', '.join('-' + v for v in VARIANTS)}. For a task of your own, "
            "first import the module that registers it, as in `canon-gym --import MODULE ...`."
        )
    return TASKS[task], (variant,) if dash else VARIANTS


def first_of_scene(task: Task) -> Task:
    """The task whose ID demonstrations serve all of this one's scene."""
    return next(each for each in TASKS.values() if each.scene == task.scene)


def portable(task: Task) -> Task | str:
    """What stands for a task in another process, whose table may lack it."""
    return task.name if task.name in BUILT_IN else task


def add_task(task: Task) -> None:
    """Enter it in the table and register its ids, in place of any task of its name."""
    TASKS[task.name] = task
    for variant in VARIANTS:
        gym.registry.pop(task.env_id(variant), None)
        gym.register(
            task.env_id(variant),
            entry_point="canon_gym.factory:make_env",
            vector_entry_point="canon_gym.factory:make_vector_env",
            max_episode_steps=task.horizon,
            kwargs={"task": portable(task), "variant": variant},
        )

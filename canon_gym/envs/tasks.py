"""The table of tasks, and the ids made from it. `canon_gym.tasks` enters the built-in ones."""

import gymnasium as gym

from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.ood_variants.presets import VARIANTS

TASKS: dict[str, Task] = {}
BUILT_IN: set[str] = set()
"""The names that every process knows once it has imported canon_gym."""
BENCHMARKS: dict[str, tuple[str, ...]] = {}
"""The names of each one's tasks."""
LEROBOT_ID = "canon_gym/LeRobot"
"""LeRobot's worker processes import the package named before the slash, and then make this id."""


def _split(name: str) -> tuple[str, str | None]:
    """A task's own name may have dashes too."""
    start, _, variant = str(name).rpartition("-")
    return (start, variant) if variant in VARIANTS else (str(name), None)


def lookup(name: str) -> tuple[Task, tuple[str, ...]]:
    """The task and variants that a name means: all four for a task's name, and one for a full id."""
    task, variant = _split(name)
    if task in BENCHMARKS:
        raise InputError(f"{task} is a benchmark of several tasks. Name one of them: {', '.join(BENCHMARKS[task])}.")
    if task not in TASKS:
        family, slash, _ = task.partition("/")
        within = [each for each in (*BENCHMARKS, *TASKS) if slash and each.startswith(f"{family}/")]
        valid = within or dict.fromkeys(f"{each.partition('/')[0]}/..." if "/" in each else each for each in TASKS)
        raise InputError(
            f"Unknown task or id {name!r}. Valid: {', '.join(valid)}; "
            f"each alone or followed by {', '.join('-' + v for v in VARIANTS)}. For a task of your own, "
            "first import the module that registers it, as in `canon-gym --import MODULE ...`."
        )
    return TASKS[task], (variant,) if variant else VARIANTS


def expanded(name: str) -> list[str]:
    """A benchmark's name, with or without a variant, as those of its tasks. Any other name stays as it is."""
    benchmark, variant = _split(name)
    if benchmark not in BENCHMARKS:
        return [name]
    return [TASKS[task].env_id(variant) if variant else task for task in BENCHMARKS[benchmark]]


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

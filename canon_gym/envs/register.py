"""`register`: a spec becomes a task with ids."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from typing import Any

from canon_gym.config import EnvConfig
from canon_gym.envs.simulator import Inspectable, Simulator
from canon_gym.envs.task import Function, Task
from canon_gym.envs.task_env import build_simulator, init_hash
from canon_gym.envs.tasks import BUILT_IN, add_task
from canon_gym.errors import InputError, one_of
from canon_gym.seeding import training_seed

_SHORTEST_PRACTICE, _LONGEST_RANDOM_PRACTICE = 40, 120
_KEYWORDS = [field.name for field in fields(Task) if field.kw_only]
_REQUIRED = ("simulator", "target", "instruction")


def register(name: str, make: Function, *, lazy: bool = False, **spec: Any) -> Task:
    """Make an env the task `name`, with the ids `<name>-ID` and `-OOD1` to `-OOD3`.

    Args:
        make: Builds the env, without arguments. Other processes call it too.
        lazy: Do not build the env now, to check the spec and complete it. It must then give `cameras` and `horizon`.
        spec: The fields of `Task`, such as `simulator`, `target`, `goal`, `others`, `table` and `instruction`.
    """
    for keyword in spec:
        one_of("keyword of register", keyword, _KEYWORDS)
    if missing := [
        keyword for keyword in (*_REQUIRED, *(("cameras", "horizon") if lazy else ())) if keyword not in spec
    ]:
        raise InputError(f"register needs {' and '.join(missing)}{' for a lazy task' if lazy else ''}.")
    task = Task(name, make, **spec)
    if name in BUILT_IN:
        raise InputError(f"{name} is a built-in task. Choose another name.")
    if not lazy:
        task = _completed(task)
    task.check([shift for shifts in task.presets.values() for shift in shifts], task.cameras)
    add_task(task)
    return task


def _completed(task: Task) -> Task:
    with _built(task) as simulator:
        if not isinstance(simulator, Inspectable):
            raise InputError(f"A task on {task.simulator} must be registered with lazy=True.")
        found = simulator.inspect()
        _check_repeatable(task, simulator)
    if (horizon := task.horizon or found.horizon) is None:
        raise InputError(f"The env of {task.name} has no time limit of its own. Give a horizon, in steps.")
    practice = horizon * 2 // 5 if task.expert else min(horizon * 2 // 5, _LONGEST_RANDOM_PRACTICE)
    return replace(
        task,
        cameras=found.cameras,
        horizon=horizon,
        controller=found.controller,
        practice=task.practice or max(practice, _SHORTEST_PRACTICE),
        carried=found.carried,
        unsupported=tuple(dict.fromkeys([*task.unsupported, *found.unsupported])),
        env_info={**{role: list(names) for role, names in _named(task)}, **found.env_info, **(task.env_info or {})},
    )


def _named(task: Task) -> Iterator[tuple[str, tuple[str, ...]]]:
    roles = ("target", "table", "goal", "others", "twins", "robot", "gripper")
    return ((role, names) for role in roles if (names := getattr(task, role)))


@contextmanager
def _built(task: Task) -> Iterator[Simulator]:
    with closing(build_simulator(task, task.resolve(EnvConfig()))) as simulator:
        yield simulator


def _check_repeatable(task: Task, simulator: Simulator) -> None:
    """Paired statistics need the same scene from the same seed, in another env and after another episode."""

    def start(each: Simulator, episode: int) -> str:
        each.reset(training_seed(0, episode))
        return init_hash(each)

    start(simulator, 1)
    with _built(task) as other:
        if start(simulator, 0) != start(other, 0):
            raise InputError(
                f"One seed gives {task.name} different scenes. Its env has randomness that no seed reaches, such as a "
                "np.random.default_rng() made during a reset, or keeps something from the episode before. Draw from "
                "the env's own generator, or from np.random."
            )

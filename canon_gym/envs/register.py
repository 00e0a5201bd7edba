"""`register`: a user's own env as a task."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from canon_gym.envs.own import Given
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import TASKS, add_task
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.ood_variants import Shift, as_shifts
from canon_gym.ood_variants.presets import CUBE_COLOURS, TABLE_COLOURS, VARIANTS
from canon_gym.ood_variants.presets import presets as crossed

_SIMULATORS = {
    "robosuite": "canon_gym.envs.robosuite.own:OwnRobosuite",
    "maniskill": "canon_gym.envs.maniskill.own:OwnManiSkill",
}
_SHORTEST_PRACTICE, _LONGEST_AIMLESS = 40, 120


def register(
    name: str,
    make: Callable[[], Any],
    *,
    simulator: str,
    target: str | Sequence[str],
    table: str | Sequence[str],
    instruction: str,
    cameras: str | Sequence[str] | None = None,
    horizon: int | None = None,
    presets: Mapping[str, Shift | Iterable[Shift]] | None = None,
    expert: Callable[[Any], Any] | None = None,
    target_text: str | None = None,
) -> Task:
    """Make your env the task `name`, with the ids `<name>-ID` and `-OOD1` to `-OOD3`. It is built once, to check it.

    Args:
        make: Builds the env, without arguments. Other processes call it too.
        simulator: "robosuite" or "maniskill".
        target, table: Names of robosuite's objects, bodies or geoms, or of ManiSkill's actors, articulations or links.
        cameras: By default the env's own. Distractors stand in view of the first.
        horizon: The time limit in steps, by default the env's own.
        presets: The shifts of "OOD1", "OOD2" and "OOD3". By default, CanonLift's colours of target and table.
        expert: A function from the env to an action, for `collect` and the policy "expert".
        target_text: What to call the target, for a model that finds things by name. By default, `target`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise InputError(f'A task\'s name is letters, digits and "_", such as "MyStack"; not {name!r}.')
    if name in TASKS and not TASKS[name].own:
        raise InputError(f"{name} is a built-in task. Choose another name.")
    if not callable(make):
        raise InputError(f"make must be a function that builds the env, such as `lambda: ...`; not {make!r}.")
    if expert is not None and not callable(expert):
        raise InputError(f"expert must be a function from the env to an action, not {expert!r}.")
    if not isinstance(instruction, str) or not instruction.strip():
        raise InputError(f'instruction must be the task in words, such as "open the door"; not {instruction!r}.')
    appearances, chosen = _presets(presets), None if cameras is None else _names("cameras", cameras)
    given = Given(name, make, _names("target", target), _names("table", table), chosen, expert)
    if horizon is not None:
        whole_number("horizon", horizon, 1, 10**6)
    kind = pkgutil.resolve_name(_SIMULATORS[one_of("simulator", simulator, _SIMULATORS)])
    with closing(kind(given, kind.renderers[0])) as built:
        found = built.survey()
    if (horizon := horizon or found.horizon) is None:
        raise InputError(f"The env of {name} has no time limit of its own. Give a horizon, in steps.")
    practice = horizon * 2 // 5 if expert else min(horizon * 2 // 5, _LONGEST_AIMLESS)
    task = Task(
        name,
        scene=f"own-{name}",
        simulator=partial(kind, given),
        presets=appearances,
        instruction=instruction,
        target=target_text or " and ".join(given.target),
        horizon=horizon,
        cameras=found.cameras,
        renderers=kind.renderers,
        packages=kind.packages,
        threads=False,  # The env may draw from the global streams.
        practice=max(practice, _SHORTEST_PRACTICE),
        lacks=found.lacks,
        carried=found.carried,
        has_expert=expert is not None,
        own={"target": list(given.target), "table": list(given.table), **found.settings},
    )
    task.check([shift for shifts in appearances.values() for shift in shifts], task.cameras)
    add_task(task)
    return task


def _names(what: str, value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else tuple(value) if isinstance(value, Sequence) else ()
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f"{what} must be a name, or a list of different names; not {value!r}.")
    return names


def _presets(chosen: Any) -> dict[str, tuple[Shift, ...]]:
    if chosen is None:
        return crossed(CUBE_COLOURS, TABLE_COLOURS)
    appearances = (
        {variant: as_shifts(shifts) for variant, shifts in chosen.items()} if isinstance(chosen, Mapping) else {}
    )
    if appearances.keys() != set(VARIANTS[1:]) or not all(appearances.values()):
        raise InputError(f"presets must be a dict that gives shifts to each of OOD1, OOD2 and OOD3; not {chosen!r}.")
    return {variant: appearances.get(variant, ()) for variant in VARIANTS}

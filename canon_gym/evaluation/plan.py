"""The episodes of a run, fixed before any is rolled out, and the record of how each is set up."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from canon_gym.config import POLICY_KEYWORDS, EnvConfig
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import BUILT_IN, lookup
from canon_gym.errors import InputError, whole_number
from canon_gym.evaluation.attribution import add_parts
from canon_gym.evaluation.models import Loaded, Models
from canon_gym.evaluation.power import MAX_EPISODES
from canon_gym.ood_variants import Shift, as_shifts, describe, paints_goal, with_scans
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.policies.policy import Expert, Policy
from canon_gym.seeding import EVALUATION_SEEDS

MAX_VARIANTS = 2_000
MAX_RUN_EPISODES = 2_000_000
"""Over all cells. Their records are held in memory."""
_SOURCES = {"masks": "labels", "depth": "depth"}
_PERCEPTION = ("view", "masks", "depth", "prompts", "channels")
"""The keywords that the canonicalizer describes."""


@dataclass(frozen=True)
class Request:
    """What the user asked for. It travels to other machines, which build the same plan from it."""

    names: tuple[str, ...]
    policies: Mapping[str, Any]
    episodes: int
    seed: int
    variants: Mapping[str, Any]
    inputs: Mapping[str, Any]
    """Those keys of `POLICY_KEYWORDS` that the user set."""
    max_steps: int | None
    device: str
    timeout: float
    ycb_dir: str | os.PathLike[str] | None = None
    optional: frozenset[str] = frozenset()
    """The variants of a built-in suite. A task leaves out the factors that it cannot show."""
    attribute: tuple[str, ...] = ()
    """The compound variants whose factors are also run alone, and left out."""


class Episode(NamedTuple):
    task: str
    policy: str
    variant: str
    seed: int


class PolicyConfig:
    """A policy on a task, with all that decides what it sees and how it acts.

    Only `policy` and `canonicalizer` need the task's models in memory, and they load them if need be.
    """

    def __init__(self, task: Task, load: Callable[[], Loaded]) -> None:
        self.task, self._load, self.env = task, load, load().env
        self.observed_frames, self.parallel_episodes = self.policy.observed_frames, self.policy.parallel_episodes
        self.description = _plain(self.describe())
        _ = self.identified, self.user_models  # Cached while the models are here.

    @property
    def policy(self) -> Policy:
        return self._load().policy

    @property
    def canonicalizer(self) -> Canonicalizer:
        return self._load().canonicalizer

    @cached_property
    def oracle(self) -> bool:
        return self.canonicalizer.oracle or isinstance(self.policy, Expert)

    @cached_property
    def identified(self) -> bool:
        """Whether `describe` identifies the policy. If not, it is the user's code, and only its actions can."""
        return self.task.name in BUILT_IN if isinstance(self.policy, Expert) else "fingerprint" in self.policy.about

    @property
    def may_carry_state(self) -> bool:
        """Whether an episode may depend on all those before it."""
        return not self.identified and not self.parallel_episodes

    @cached_property
    def user_models(self) -> list[str]:
        """Those of "masks", "depth" and "view" that the policy gets from the user's own code."""
        read = [key for key, channel in _SOURCES.items() if channel in self.canonicalizer.inputs]
        models = [key for key in read if not isinstance(getattr(self.env, key), str)]
        return [*models, "view"] if self.canonicalizer.view.sha256 else models

    def describe(self) -> dict[str, Any]:
        seen = {**self.canonicalizer.describe(self.env.image_shape), "oracle": self.oracle}
        for key in _SOURCES:
            if Path(seen[key] or "").is_absolute() and (settings := sorted(Path(seen[key]).glob("*.json"))):
                seen[f"{key}_config_sha256"] = hashlib.sha256(b"".join(map(Path.read_bytes, settings))).hexdigest()
        if self.policy.blind:
            seen["view"] = "true state" if isinstance(self.policy, Expert) else "blind"
        keywords, default = vars(self.env), vars(EnvConfig())
        rest = {
            key: keywords[key] for key in POLICY_KEYWORDS if key not in _PERCEPTION and keywords[key] != default[key]
        }
        rest |= {"observed_frames": self.policy.observed_frames} if self.policy.observed_frames > 1 else {}
        rest |= {"env": self.task.env_info} if self.task.env_info else {}
        return {**self.policy.about, **seen, **rest, "versions": self.task.versions()}


class Plan:
    def __init__(self, request: Request) -> None:
        self.request = request
        whole_number("episodes", request.episodes, 1, MAX_EPISODES)
        whole_number("seed", request.seed, 0, EVALUATION_SEEDS - request.episodes)
        if request.max_steps is not None:
            whole_number("max_steps", request.max_steps, 1, 10**6)
        if not request.names or not request.policies:
            raise InputError("Name at least one task and one policy, such as CanonLift and bundled:fmp-l0.")

        self.tasks: dict[str, Task] = {}
        self.shifts: dict[str, dict[str, tuple[Shift, ...]]] = {}
        for name in request.names:
            task, variants = lookup(name)
            if taken := [variant for variant in request.variants if variant in task.presets]:
                raise InputError(f"The variant names {taken} belong to the presets. Choose others.")
            if task.episodes and request.seed + request.episodes > task.episodes:
                raise InputError(
                    f"{task.name} has {task.episodes} initial states, for the seeds 0 to {task.episodes - 1}, and this "
                    f"run would go on to seed {request.seed + request.episodes - 1}. Lower episodes or seed."
                )
            self.tasks[task.name] = task
            self.shifts.setdefault(task.name, {}).update({variant: task.presets[variant] for variant in variants})
        for shifts in self.shifts.values():
            shifts.update({variant: as_shifts(extra) for variant, extra in request.variants.items()})
        self._check_size()
        every = [shift for each in self.shifts.values() for shifts in each.values() for shift in shifts]
        for each in self.shifts.values():
            each.update({name: with_scans(shifts, request.ycb_dir, beside=every) for name, shifts in each.items()})

        self.policy_configs: dict[tuple[str, str], PolicyConfig] = {}
        self.left_out: dict[str, list[str]] = {name: [] for name in self.tasks}
        self._models = Models(request.policies, request.inputs, request.device, request.timeout)
        for task in self.tasks.values():
            for name in request.policies:
                self.policy_configs[task.name, name] = config = PolicyConfig(task, partial(self._loaded, task, name))
                self._check_variants(task, config.env)
        self.parts = {task: add_parts(shifts, request.attribute) for task, shifts in self.shifts.items()}
        for compound in request.attribute:
            if not any(compound in parts for parts in self.parts.values()):
                valid = dict.fromkeys(v for each in self.shifts.values() for v, s in each.items() if len(s) > 1)
                raise InputError(
                    f"An attribution needs ID and a variant of two or more shifts in the run; {compound!r} is none, "
                    f"or ID is missing. The run's compound variants: {', '.join(valid) or 'none'}."
                )
        self._check_size()

    def _check_size(self) -> None:
        cells = sum(map(len, self.shifts.values())) * len(self.request.policies)
        if (total := cells * self.request.episodes) > MAX_RUN_EPISODES:
            raise InputError(
                f"{cells:,} cells (variants by policies) of {self.request.episodes:,} episodes make {total:,}, and a "
                f"run's limit is {MAX_RUN_EPISODES:,}. Lower episodes, or split the run."
            )
        if (most := max(map(len, self.shifts.values()))) > MAX_VARIANTS:
            raise InputError(f"A task has {most:,} variants, and the limit is {MAX_VARIANTS:,}. Split the suite.")

    def _check_variants(self, task: Task, env: EnvConfig) -> None:
        for variant, shifts in list(self.shifts[task.name].items()):
            if variant not in self.request.optional:
                task.check(shifts, env.cameras)
                continue
            shown = []
            for shift in shifts:
                try:
                    task.check([shift], env.cameras)
                    shown.append(shift)
                except InputError:
                    # Without a goal, its factors are not the suite's, unless the task names them as unsupported.
                    if task.goal or not paints_goal(shift) or describe(shift)["factor"] in task.unsupported:
                        name = variant if len(shifts) == 1 else f"{describe(shift)['factor']} in {variant}"
                        self.left_out[task.name].append(name)
            self.shifts[task.name][variant] = tuple(shown)
            if not shown:
                del self.shifts[task.name][variant]

    def _loaded(self, task: Task, name: str) -> Loaded:
        """Files may change between two loads, as a checkpoint does while it is trained."""
        if task is not self._models.task:
            for each in self._models.load(task):
                config = self.policy_configs.get((task.name, each))
                if config and _plain(config.describe()) != config.description:
                    self._models.drop()
                    raise InputError(
                        f"The files of {each} on {task.name}, or of its perception, changed during the run. Evaluate "
                        "a copy that nothing writes to."
                    )
        return self._models.load(task)[name]

    def horizon(self, task: str) -> int:
        own = (self.tasks[task].horizons or {}).get(self._eval_protocol(task), self.tasks[task].horizon)
        return self.request.max_steps or own

    def _eval_protocol(self, task: str) -> Any:
        return self.policy_configs[task, next(iter(self.request.policies))].env.eval_protocol

    def describe(self) -> dict[str, Any]:
        """Everything that decides the results, as JSON values."""
        tasks = {
            task: {
                "horizon": self.horizon(task),
                **({"eval_protocol": protocol} if (protocol := self._eval_protocol(task)) else {}),
                "variants": {variant: [describe(s) for s in shifts] for variant, shifts in variants.items()},
                "policies": {name: self.policy_configs[task, name].description for name in self.request.policies},
                **({"left_out": self.left_out[task]} if self.left_out[task] else {}),
                **({"parts": self.parts[task]} if self.parts[task] else {}),
            }
            for task, variants in self.shifts.items()
        }
        return _plain({"seed": self.request.seed, "episodes": self.request.episodes, "tasks": tasks})

    def close(self) -> None:
        self._models.close()


def _plain(value: Any) -> Any:
    return json.loads(
        json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    )

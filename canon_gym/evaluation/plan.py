"""The episodes of a run, fixed before any is played, and the record of how each is set up."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from canon_gym.config import EnvConfig
from canon_gym.envs.own import no_expert
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, whole_number
from canon_gym.ood_variants import Shift, as_shifts, describe, with_scans
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.policies.load import is_checkpoint, load_policy
from canon_gym.policies.policy import Expert, Policy
from canon_gym.seeding import EVALUATION_SEEDS

MAX_EPISODES = 100_000
_FIXED_BY_TRAINING = ("view", "cameras", "image_size")


@dataclass(frozen=True)
class Request:
    """What the user asked for. It travels to other machines, which build the same plan from it."""

    names: tuple[str, ...]
    policies: Mapping[str, Any]
    episodes: int
    seed: int
    variants: Mapping[str, Any]
    inputs: Mapping[str, Any]
    """Those keys of `policy.INPUTS` that the user set."""
    max_steps: int | None
    device: str
    timeout: float
    ycb_dir: str | os.PathLike[str] | None = None


class Episode(NamedTuple):
    task: str
    policy: str
    variant: str
    seed: int


@dataclass(frozen=True, eq=False)
class PolicyConfig:
    """A policy on a task, with all that decides what it sees and how it acts."""

    task: Task
    policy: Policy
    canonicalizer: Canonicalizer
    env: EnvConfig

    @property
    def oracle(self) -> bool:
        return self.canonicalizer.oracle or isinstance(self.policy, Expert)

    def describe(self) -> dict[str, Any]:
        seen = {**self.canonicalizer.describe(), "oracle": self.oracle}
        if self.policy.blind:
            seen["view"] = "true state" if isinstance(self.policy, Expert) else "blind"
        robot = self.env.simulator_record()
        robot |= {"env": self.task.own} if self.task.own else {}
        return {**self.policy.about, **seen, **robot, "versions": self.task.versions()}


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
            self.tasks[task.name] = task
            self.shifts.setdefault(task.name, {}).update({variant: task.presets[variant] for variant in variants})
        for shifts in self.shifts.values():
            shifts.update({variant: as_shifts(extra) for variant, extra in request.variants.items()})
        every = [shift for each in self.shifts.values() for shifts in each.values() for shift in shifts]
        for each in self.shifts.values():
            each.update({name: with_scans(shifts, request.ycb_dir, beside=every) for name, shifts in each.items()})

        self.policy_configs: dict[tuple[str, str], PolicyConfig] = {}
        for task in self.tasks.values():
            policies = {name: self._policy(name, task) for name in request.policies}
            self._check_inputs(policies)
            self.policy_configs |= {(task.name, name): self._policy_config(task, p) for name, p in policies.items()}
        for policy_config in self.policy_configs.values():
            for appearance in self.shifts[policy_config.task.name].values():
                policy_config.task.check(appearance, policy_config.canonicalizer.cameras)

    def _policy(self, name: str, task: Task) -> Policy:
        """A user's policy is loaded once, whatever the number of tasks, so that its slots are counted once."""
        spec = self.request.policies[name]
        earlier = [
            c.policy for (_, other), c in self.policy_configs.items() if other == name and not is_checkpoint(spec)
        ]
        return earlier[0] if earlier else load_policy(spec, task, self.request.device, self.request.timeout)

    def _check_inputs(self, policies: Mapping[str, Policy]) -> None:
        """These settings serve the policies that do not know their own. One that none can take is a mistake."""
        for name, policy in policies.items():
            if policy.needs_view and "view" not in self.request.inputs:
                raise InputError(f"{name} does not record the view that it was trained on. Name it, as in --view rgb.")
        for key in _FIXED_BY_TRAINING:
            wanted = self.request.inputs.get(key)
            trained = {name: p.inputs.get(key, wanted) for name, p in policies.items() if not p.blind}
            if wanted is not None and trained and _plain(wanted) not in map(_plain, trained.values()):
                name, value = next(iter(trained.items()))
                raise InputError(
                    f"{name} was trained with {key}={value!r} and never saw {wanted!r}. Leave {key} out, or train "
                    "a policy for it."
                )

    def _policy_config(self, task: Task, policy: Policy) -> PolicyConfig:
        if isinstance(policy, Expert) and not task.has_expert:
            raise no_expert(task.name)
        fixed = {key: policy.inputs[key] for key in _FIXED_BY_TRAINING if key in policy.inputs}
        inputs = {**policy.inputs, **self.request.inputs, **fixed}
        view = "rgb" if policy.blind else inputs.get("view", "l0")
        # A policy's own prompts are for its own masks.
        own = policy.inputs.get("prompts") if inputs.get("masks", "learned") == policy.inputs.get("masks") else None
        prompts = None if view == "rgb" else self.request.inputs.get("prompts", own)
        env = task.resolve(EnvConfig.from_keywords({**inputs, "view": view, "prompts": prompts}))
        return PolicyConfig(task, policy, Canonicalizer.from_config(env, task, self.request.device), env)

    def horizon(self, task: str) -> int:
        return self.request.max_steps or self.tasks[task].horizon

    def episodes(self) -> Iterator[Episode]:
        """The same seeds in every cell. A policy's episodes come together, so that its batches are full."""
        for task, policy in self.policy_configs:
            for seed in range(self.request.seed, self.request.seed + self.request.episodes):
                yield from (Episode(task, policy, variant, seed) for variant in self.shifts[task])

    def describe(self) -> dict[str, Any]:
        """Everything that decides the results, as JSON values."""
        tasks = {
            task: {
                "horizon": self.horizon(task),
                "variants": {variant: [describe(s) for s in shifts] for variant, shifts in variants.items()},
                "policies": {name: self.policy_configs[task, name].describe() for name in self.request.policies},
            }
            for task, variants in self.shifts.items()
        }
        return _plain({"seed": self.request.seed, "episodes": self.request.episodes, "tasks": tasks})

    def close(self) -> None:
        for policy_config in self.policy_configs.values():
            policy_config.policy.close()


def _plain(value: Any) -> Any:
    return json.loads(
        json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    )

"""A run's policies and perception models, of which only one task's are in memory at a time."""

import gc
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from canon_gym.config import EnvConfig
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.evaluation.inputs import configs_for
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.policies.load import REPLACING, is_checkpoint, load_policy, options_of
from canon_gym.policies.policy import Expert, Policy
from canon_gym.policies.remote import RemotePolicy

TASK_MARK = "{task}"
"""In a policy's name, or in that of masks or depth, stands for each task's name."""


class Loaded(NamedTuple):
    policy: Policy
    canonicalizer: Canonicalizer
    env: EnvConfig


class Models:
    """The user's code and servers serve all tasks as one object, unless their names have `TASK_MARK`."""

    def __init__(self, policies: Mapping[str, Any], inputs: Mapping[str, Any], device: str, timeout: float) -> None:
        self._specs, self._inputs, self._device, self._timeout = policies, inputs, device, timeout
        self._shared: dict[str, Policy] = {}
        self._of_task: list[Policy] = []
        self._loaded: dict[str, Loaded] = {}
        self.task: Task | None = None
        """Whose models are in memory."""

    def load(self, task: Task) -> dict[str, Loaded]:
        """By policy. Those of the task before are dropped."""
        if task is not self.task:
            self.drop()
            policies = {name: self._policy(name, task) for name in self._specs}
            inputs = {key: _for_task(v, task) if key in ("masks", "depth") else v for key, v in self._inputs.items()}
            for name, env in configs_for(task, policies, inputs).items():
                if isinstance(policies[name], Expert):
                    task.require_expert()
                elif isinstance(remote := policies[name], RemotePolicy):
                    remote.task = task
                self._loaded[name] = Loaded(policies[name], Canonicalizer.from_config(env, task, self._device), env)
            self.task = task
        return self._loaded

    def _policy(self, name: str, task: Task) -> Policy:
        if name in self._shared:
            return self._shared[name]
        spec = _for_task(self._specs[name], task)
        for key, value in options_of(spec).items():
            if key in REPLACING and self._inputs.get(key, value) != value:
                raise InputError(f"{name} has {key}={value}, and the run {key}={self._inputs[key]}. Leave one out.")
        policy = load_policy(spec, task, self._device, self._timeout)
        if spec is not self._specs[name] or is_checkpoint(spec):
            self._of_task.append(policy)
        else:
            self._shared[name] = policy
        return policy

    def drop(self) -> None:
        while self._of_task:
            self._of_task.pop().close()
        large = any(loaded.canonicalizer.large for loaded in self._loaded.values())
        self._loaded, self.task = {}, None
        if large:
            gc.collect()

    def close(self) -> None:
        self.drop()
        for policy in self._shared.values():
            policy.close()


def _for_task(spec: Any, task: Task) -> Any:
    marked = isinstance(spec, str | os.PathLike) and TASK_MARK in str(spec)
    return str(spec).replace(TASK_MARK, task.name) if marked else spec

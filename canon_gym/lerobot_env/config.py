"""`--env.type=canon_gym`. Importing this module registers it with LeRobot."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from gymnasium.vector.utils import CloudpickleWrapper
from lerobot.envs.configs import EnvConfig

from canon_gym import config
from canon_gym.datasets.lerobot import state_names
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import BUILT_IN, LEROBOT_ID, lookup
from canon_gym.errors import InputError, import_user_module
from canon_gym.views import VIEWS
from canon_gym.views.own import own_views


@EnvConfig.register_subclass("canon_gym")
@dataclass
class CanonEnvConfig(EnvConfig):
    task: str | None = "CanonLift-ID"
    view: str | None = None
    """It has no default, since a LeRobot checkpoint does not say which view it was trained on."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further keywords of `gym.make`."""
    modules: list[str] = field(default_factory=list)
    """To import first, since they register your tasks and views."""

    def sim_settings(self) -> dict[str, Any]:
        for module in self.modules:
            import_user_module("--env.modules", module)
        task, variants = lookup(str(self.task))
        if len(variants) > 1:
            raise InputError(f"--env.task takes one variant, such as {task.env_id('ID')}.")
        if self.view not in (views := [name for name, view in VIEWS.items() if view.channels == 3]):
            raise InputError(f"Give the view that the policy was trained on as --env.view. Valid: {', '.join(views)}.")
        keywords: dict[str, Any] = {"env_id": self.task, "keywords": {**self.options, "view": self.view}}
        if task.name not in BUILT_IN:
            keywords["task"] = CloudpickleWrapper(lambda: task)
        if own := own_views(str(self.view)):
            keywords["views"] = CloudpickleWrapper(lambda: own)
        setup = config.EnvConfig(controller=self.options.get("controller"))
        with closing(TaskEnv(task, setup)) as env:
            rate, (size,) = env.simulator.control_rate, env.simulator.proprio_shapes["state"]
            absolute = (env.config.controller or {}).get("input_type") == "absolute"
        return {
            "type": "gym",
            "task": self.task,
            "fps": rate,
            "control_mode": "eef_pose" if absolute else "delta",
            "state_names": state_names(size),
            "kwargs": {"gym_id": LEROBOT_ID, "gym_kwargs": keywords},
        }

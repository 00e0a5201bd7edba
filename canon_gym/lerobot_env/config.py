"""`--env.type=canon_gym`. Importing this module registers it with LeRobot."""

from dataclasses import dataclass, field
from typing import Any

from lerobot.envs.configs import EnvConfig

from canon_gym.datasets.lerobot import STATE_NAMES
from canon_gym.envs.robosuite.control import read_control
from canon_gym.envs.tasks import LEROBOT_ID, lookup
from canon_gym.errors import InputError
from canon_gym.views import VIEWS


@EnvConfig.register_subclass("canon_gym")
@dataclass
class CanonEnvConfig(EnvConfig):
    task: str | None = "CanonLift-ID"
    view: str | None = None
    """It has no default, since a LeRobot checkpoint does not say which view it was trained on."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further keywords of `gym.make`."""

    def sim_settings(self) -> dict[str, Any]:
        task, variants = lookup(str(self.task))
        if len(variants) > 1:
            raise InputError(f"--env.task takes one variant, such as {task.env_id('ID')}.")
        if task.own:
            raise InputError(f"LeRobot's workers know only the built-in tasks. For {task.name}, use `canon-gym eval`.")
        if self.view not in (views := [name for name, view in VIEWS.items() if view.channels == 3]):
            raise InputError(f"Give the view that the policy was trained on as --env.view. Valid: {', '.join(views)}.")
        control = read_control(self.options.get("controller"), task.control)
        keywords = {"env_id": self.task, "keywords": {**self.options, "view": self.view}}
        return {
            "type": "gym",
            "task": self.task,
            "fps": control.control_freq,
            "control_mode": "eef_pose" if control.absolute else "delta",
            "state_names": STATE_NAMES,
            "kwargs": {"gym_id": LEROBOT_ID, "gym_kwargs": keywords},
        }

"""The shift wrapper."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import InputError
from canon_gym.ood_variants import Shift, as_shifts


class AppearanceShift(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Applies `shifts` to every episode, after those of any wrapper below it.

    The shifts travel down with `reset`, so the very first frame shows them wherever this sits in a stack.
    """

    def __init__(self, env: gym.Env, shifts: Shift | Iterable[Shift]) -> None:
        if not isinstance(env.unwrapped, TaskEnv):
            raise InputError(
                f"AppearanceShift wraps a single canon_gym env, not {env}. For a vector env, pass shifts=[...] "
                "to gym.make_vec. For any other env with images, SensorShift adds noise, blur and exposure."
            )
        self.shifts = as_shifts(shifts)
        env.unwrapped.task.check(self.shifts, env.unwrapped.cameras)
        gym.utils.RecordConstructorArgs.__init__(self, shifts=self.shifts)
        gym.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        options = options or {}
        return self.env.reset(seed=seed, options={**options, "shifts": self.shifts + as_shifts(options.get("shifts"))})

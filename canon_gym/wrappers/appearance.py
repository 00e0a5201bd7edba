"""The shift wrapper."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from canon_gym.errors import InputError
from canon_gym.ood_variants import Shift, as_shifts
from canon_gym.wrappers.scene_source import scene_source, with_names


class AppearanceShift(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Applies `shifts` to every episode, after those of any wrapper below it.

    The shifts travel down with `reset`, so the very first frame shows them wherever this sits in a stack.
    Around a plain MuJoCo env it takes `robot`, `target` and the other names, as `register` does.
    """

    def __init__(self, env: gym.Env, shifts: Shift | Iterable[Shift], **names: Any) -> None:
        self.shifts = as_shifts(shifts)
        env = with_names(env, names, always=False)
        if (source := scene_source(env)) is None:
            raise InputError(
                f"AppearanceShift wraps a single canon_gym env, or a plain MuJoCo env if it is given robot= and "
                f"target=; not {env}. For a vector env, pass shifts=[...] to gym.make_vec. For any other env with "
                "images, SensorShift adds noise, blur and exposure."
            )
        source.task.check(self.shifts, source.cameras)
        gym.utils.RecordConstructorArgs.__init__(self, shifts=self.shifts, **names)
        gym.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        options = options or {}
        return self.env.reset(seed=seed, options={**options, "shifts": self.shifts + as_shifts(options.get("shifts"))})

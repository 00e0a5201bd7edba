"""What `gym.make` and `gym.make_vec` call."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from canon_gym.envs.task_env import TaskEnv, camera_names
from canon_gym.envs.tasks import TASKS
from canon_gym.envs.vector import ThreadedVectorEnv
from canon_gym.errors import whole_number
from canon_gym.ood_variants import Shift, as_shifts
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.views import Palette
from canon_gym.wrappers import AppearanceShift, Canonicalize, VectorCanonicalize

MAX_ENVS = 256


class _Recipe:
    """The keywords of `gym.make`, sorted between the simulator, the shifts and the view."""

    def __init__(
        self,
        task: str,
        variant: str,
        *,
        view: str = "l0",
        masks: Any = "learned",
        depth: Any = "learned",
        palette: Palette | None = None,
        device: str = "cpu",
        shifts: Shift | Iterable[Shift] | None = None,
        cameras: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self._task = TASKS[task]
        self._shifts = self._task.presets[variant] + as_shifts(shifts)
        self._options = {"cameras": camera_names(self._task, cameras), **options}
        # Built first, so that a camera that does not exist is told from one that the segmenter never saw.
        self._first: TaskEnv | None = TaskEnv(self._task, **self._options)
        self.view: dict[str, Any] = {
            "view": view,
            "masks": masks,
            "depth": depth,
            "palette": palette,
            "device": device,
        }
        self.canonicalizer = Canonicalizer(**self.view, cameras=self._options["cameras"], task=self._task)

    def shifted_env(self) -> gym.Env:
        env, self._first = self._first or TaskEnv(self._task, **self._options), None
        env.observe(self.canonicalizer.reads)
        return AppearanceShift(env, self._shifts) if self._shifts else env


def make_env(task: str, variant: str, **keywords: Any) -> gym.Env:
    recipe = _Recipe(task, variant, **keywords)
    env = recipe.shifted_env()
    return env if recipe.view["view"] == "rgb" else Canonicalize(env, **recipe.view)


make_env.metadata = TaskEnv.metadata  # type: ignore[attr-defined]  # gym.make reads the render modes here.


def make_vector_env(
    task: str,
    variant: str,
    num_envs: int,
    max_episode_steps: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **keywords: Any,
) -> VectorEnv:
    whole_number("num_envs", num_envs, 1, MAX_ENVS)
    recipe = _Recipe(task, variant, **keywords)
    envs = ThreadedVectorEnv(
        [lambda: TimeLimit(OrderEnforcing(recipe.shifted_env()), max_episode_steps)] * num_envs,
        autoreset_mode,
        TASKS[task].threads,
    )
    return envs if recipe.view["view"] == "rgb" else VectorCanonicalize(envs, recipe.canonicalizer)

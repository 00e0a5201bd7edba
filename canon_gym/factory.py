"""What `gym.make` and `gym.make_vec` call."""

import os
import pkgutil
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv, camera_names
from canon_gym.envs.tasks import TASKS
from canon_gym.envs.vector import ThreadedVectorEnv
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.ood_variants import Shift, as_shifts, with_scans
from canon_gym.perception.canonicalizer import Canonicalizer, channels_read
from canon_gym.views import Palette
from canon_gym.wrappers import AppearanceShift, Canonicalize, VectorCanonicalize

MAX_ENVS = 256


class _Recipe:
    """The keywords of `gym.make`, sorted between the simulator, the shifts and the view."""

    def __init__(
        self,
        task: str | Task,
        variant: str,
        batched: bool = False,
        /,
        *,
        view: str = "l0",
        masks: Any = "learned",
        depth: Any = "learned",
        prompts: Any = None,
        palette: Palette | None = None,
        device: str = "cpu",
        shifts: Shift | Iterable[Shift] | None = None,
        ycb_dir: str | os.PathLike | None = None,
        cameras: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self._task = _task_of(task)
        presets = self._task.presets
        self._shifts = with_scans(presets[variant] + as_shifts(shifts), ycb_dir, beside=presets["OOD1"])
        self._options = {"cameras": camera_names(self._task, cameras), **options}
        # Built first, so that a camera that does not exist is told from one that the segmenter never saw.
        self._first: TaskEnv | None = None if batched else TaskEnv(self._task, **self._options)
        seeing = {"view": view, "masks": masks, "depth": depth, "palette": palette, "prompts": prompts}
        self._reads = channels_read(**seeing)
        self.view: dict[str, Any] = {**seeing, "device": device}

    def canonicalizer(self) -> Canonicalizer:
        return Canonicalizer(**self.view, cameras=self._options["cameras"], task=self._task)

    def shifted_env(self) -> gym.Env:
        env, self._first = self._first or TaskEnv(self._task, **self._options), None
        return _shifted(env, self._reads, self._shifts)

    def vector_env(self, num_envs: int, max_episode_steps: int, autoreset_mode: AutoresetMode | str) -> VectorEnv:
        task, options, reads, shifts = self._task, self._options, self._reads, self._shifts

        def limited(env: gym.Env) -> gym.Env:
            return TimeLimit(OrderEnforcing(env), max_episode_steps)

        if task.exclusive:
            # This maker is sent to other processes, so it must not hold the perception models.
            makers = [lambda: limited(_shifted(TaskEnv(task, **options), reads, shifts))] * num_envs
            return AsyncVectorEnv(makers, context="spawn", autoreset_mode=autoreset_mode)
        return ThreadedVectorEnv([lambda: limited(self.shifted_env())] * num_envs, autoreset_mode, task.threads)

    def batch(self, name: str, num_envs: int, max_episode_steps: int) -> VectorEnv:
        canonicalizer = self.canonicalizer()
        view = {"canonicalizer": canonicalizer, "reads": canonicalizer.reads, "colours": canonicalizer.view.channels}
        return pkgutil.resolve_name(name)(
            self._task, num_envs, self._shifts, **view, max_episode_steps=max_episode_steps, **self._options
        )


def _task_of(task: str | Task) -> Task:
    return TASKS[task] if isinstance(task, str) else task


def _shifted(env: TaskEnv, channels: Sequence[str], shifts: tuple[Shift, ...]) -> gym.Env:
    env.observe(channels)
    return AppearanceShift(env, shifts) if shifts else env


def make_env(task: str | Task, variant: str, **keywords: Any) -> gym.Env:
    recipe = _Recipe(task, variant, **keywords)
    env = recipe.shifted_env()
    return env if recipe.view["view"] == "rgb" else Canonicalize(env, **recipe.view)


make_env.metadata = TaskEnv.metadata  # type: ignore[attr-defined]  # gym.make reads the render modes here.


def make_vector_env(
    task: str | Task,
    variant: str,
    num_envs: int,
    max_episode_steps: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    backend: str = "cpu",
    **keywords: Any,
) -> VectorEnv:
    whole_number("num_envs", num_envs, 1, MAX_ENVS)
    if one_of("backend", backend, ("cpu", "gpu")) == "gpu":
        task = _task_of(task)
        if (batch := task.gpu_batch) is None:
            able = ", ".join(name for name, other in TASKS.items() if other.gpu_batch)
            raise InputError(
                f'{task.name} has no backend="gpu"; {able} has. To run perception on a GPU, pass device="cuda".'
            )
        if AutoresetMode(autoreset_mode) != AutoresetMode.NEXT_STEP:
            raise InputError('A GPU batch resets on the next step. For another autoreset_mode, use backend="cpu".')
        return _Recipe(task, variant, True, **{"device": "cuda", **keywords}).batch(batch, num_envs, max_episode_steps)
    recipe = _Recipe(task, variant, **keywords)
    canonicalizer, envs = recipe.canonicalizer(), recipe.vector_env(num_envs, max_episode_steps, autoreset_mode)
    return envs if recipe.view["view"] == "rgb" else VectorCanonicalize(envs, canonicalizer)

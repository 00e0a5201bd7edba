"""What `gym.make` and `gym.make_vec` call."""

import copy
import os
import pkgutil
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from canon_gym.config import EnvConfig
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.envs.vector import ThreadedVectorEnv
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.frames import Frame
from canon_gym.ood_variants import Shift, as_shifts, with_scans
from canon_gym.perception.canonicalizer import Canonicalizer, channels_read
from canon_gym.views.own import add_views, own_views
from canon_gym.wrappers import AppearanceShift, Canonicalize, VectorCanonicalize

Wrappers = Sequence[Callable[[gym.Env], gym.Env]]

MAX_ENVS = 256
_PERCEPTION = ("view", "masks", "depth", "palette", "prompts", "channels")
BYTES_PER_PIXEL = 80
"""A running env's render buffers, and its images on their way to a policy. Lift takes 56 in rgb and 76 in l1."""


def check_memory(num_envs: int, config: EnvConfig, observed_frames: int = 1) -> None:
    """Refuse sizes that are each in range, and together more than this machine holds. `config` is resolved."""
    height, width = config.image_shape
    each, memory = len(config.cameras) * height * width * observed_frames * BYTES_PER_PIXEL, _memory()
    if num_envs * each > memory:
        frames = f", {observed_frames} frames each," if observed_frames > 1 else ""
        raise InputError(
            f"{num_envs} envs with {len(config.cameras)} cameras of {height} x {width} pixels{frames} need about "
            f"{num_envs * each / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f} GB. At this size the limit is "
            f"{memory // each} envs. Lower num_envs or image_size."
        )


def _memory() -> int:
    """In bytes: the machine's, or less under a container's or a batch job's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        group = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().rpartition(":/")[2].strip())
        files = [
            Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
            *(p / "memory.max" for p in (group, *group.parents)),
        ]
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min(limits)


class _OneSlot(Canonicalizer):
    """Copies of it share their models among envs on several threads. A tracker tells those apart by `slot`."""

    slot: int
    lock: threading.Lock

    def perceive(self, frame: Frame, slots: Any = None, *more: Any, **named: Any) -> Frame:
        with self.lock:
            return super().perceive(frame, [self.slot], *more, **named)


class _Builder:
    """Stacks the simulator, the shifts and the view that the keywords of `gym.make` ask for."""

    def __init__(
        self,
        task: str | Task,
        variant: str,
        num_envs: int = 1,
        batched: bool = False,
        /,
        *,
        device: str = "cpu",
        shifts: Shift | Iterable[Shift] | None = None,
        ycb_dir: str | os.PathLike | None = None,
        render_mode: str | None = None,
        **keywords: Any,
    ) -> None:
        self._task = task = _task_of(task)
        self.config = config = task.resolve(EnvConfig.from_keywords(keywords))
        check_memory(num_envs, config)
        self._shifts = with_scans(task.presets[variant] + as_shifts(shifts), ycb_dir, beside=task.presets["OOD1"])
        self._new_env = partial(TaskEnv, task, config.for_simulator(), render_mode=render_mode)
        # Built first, so that a camera that does not exist is told from one that the segmenter never saw.
        self._first = None if batched else self._new_env()
        self.perception = {name: getattr(config, name) for name in _PERCEPTION}
        self.raw = config.view == "rgb" and not config.channels
        self._reads, self.device, self._render_mode = channels_read(**self.perception), device, render_mode

    def canonicalizer(self) -> Canonicalizer:
        return Canonicalizer.from_config(self.config, self._task, self.device)

    def shifted_env(self) -> gym.Env:
        env, self._first = self._first or self._new_env(), None
        return _shifted(env, self._reads, self._shifts)

    def vector_env(
        self, num_envs: int, max_episode_steps: int, autoreset_mode: AutoresetMode | str, wrappers: Wrappers
    ) -> VectorEnv:
        """Wrappers see what `gym.make` returns, so with any, each env has its view beneath them, and not in a batch."""
        task, new_env, reads, shifts = self._task, self._new_env, self._reads, self._shifts
        viewed = bool(wrappers) and not self.raw

        def finished(env: gym.Env, view: Mapping[str, Any]) -> gym.Env:
            env = TimeLimit(OrderEnforcing(Canonicalize(env, **view) if viewed else env), max_episode_steps)
            for wrapper in wrappers:
                env = wrapper(env)
            return env

        batched = None if self.raw or viewed else self.canonicalizer()
        envs: VectorEnv
        if task.adapter.exclusive:
            # This maker is sent to other processes, so it must not hold the perception models.
            view, views = {**self.perception, "device": self.device}, own_views(self.config.view) if viewed else {}

            def make_elsewhere() -> gym.Env:
                add_views(views)
                return finished(_shifted(new_env(), reads, shifts), view)

            envs = AsyncVectorEnv([make_elsewhere] * num_envs, context="spawn", autoreset_mode=autoreset_mode)
        else:
            shared: Any = _OneSlot.from_config(self.config, task, self.device) if viewed else None
            lock = threading.Lock()

            def make(slot: int) -> gym.Env:
                if own := copy.copy(shared):
                    own.slot, own.lock = slot, lock
                return finished(self.shifted_env(), {"view": own})

            envs = ThreadedVectorEnv([partial(make, s) for s in range(num_envs)], autoreset_mode, task.adapter.threads)
        return VectorCanonicalize(envs, batched) if batched else envs

    def batch(self, name: str, num_envs: int, max_episode_steps: int) -> VectorEnv:
        if self.config.channels:
            raise InputError('A GPU batch gives the view and `state` alone. For channels, use backend="cpu".')
        self._task.check(self._shifts, self.config.cameras)
        canonicalizer = self.canonicalizer()
        return pkgutil.resolve_name(name)(
            self._task, num_envs, self._shifts, canonicalizer, reads=canonicalizer.reads,
            colours=canonicalizer.view.channels, config=self.config, max_episode_steps=max_episode_steps,
            render_mode=self._render_mode,
        )  # fmt: skip


def _task_of(task: str | Task) -> Task:
    return TASKS[task] if isinstance(task, str) else task


def _shifted(env: TaskEnv, channels: Sequence[str], shifts: tuple[Shift, ...]) -> gym.Env:
    env.observe(channels)
    return AppearanceShift(env, shifts) if shifts else env


def make_env(task: str | Task, variant: str, **keywords: Any) -> gym.Env:
    builder = _Builder(task, variant, **keywords)
    env = builder.shifted_env()
    return env if builder.raw else Canonicalize(env, **builder.perception, device=builder.device)


make_env.metadata = TaskEnv.metadata  # type: ignore[attr-defined]  # gym.make reads the render modes here.


def make_vector_env(
    task: str | Task,
    variant: str,
    num_envs: int,
    max_episode_steps: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    backend: str = "cpu",
    env_wrappers: Wrappers = (),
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
        if env_wrappers:
            raise InputError('A GPU batch has no single envs to wrap. Wrap the batch, or use backend="cpu".')
        builder = _Builder(task, variant, num_envs, True, **{"device": "cuda", **keywords})
        return builder.batch(batch, num_envs, max_episode_steps)
    builder = _Builder(task, variant, num_envs, **keywords)
    return builder.vector_env(num_envs, max_episode_steps, autoreset_mode, env_wrappers)

"""The view wrappers, single and vector."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import InputError
from canon_gym.frames import Frame, from_observation, stack, to_observation
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.views import Palette

_CHANNELS = ("image", "labels", "depth")


class _Rewriter:
    """Replaces the cameras' entries in batches of observations. The simulator's truth is never passed on."""

    def __init__(self, space: gym.Space, base: Any, view: str | Canonicalizer, **options: Any) -> None:
        entries = dict(space.spaces) if isinstance(space, spaces.Dict) else {}
        ours = isinstance(base, TaskEnv)
        cameras = base.cameras if ours else [key.removesuffix("_image") for key in entries if key.endswith("_image")]
        raw = [entries[key] for camera in cameras for c in _CHANNELS if (key := f"{camera}_{c}") in entries]
        if not raw:
            raise InputError(f"Canonicalize needs a Dict observation with `<camera>_image` entries, not {space}.")
        if not isinstance(view, Canonicalizer):
            view = Canonicalizer(view, cameras=cameras, task=base.task if ours else None, **options)
        self.canonicalizer = view
        self._given = [channel for channel in view.reads if f"{cameras[0]}_{channel}" in entries]
        self.missing = [channel for channel in view.reads if channel not in self._given]
        if self.missing and not ours:
            raise InputError(f'This env has no {self.missing} of its own, so "sim" cannot serve. Pass your own model.')

        self._kept = [key for key in entries if key not in {f"{camera}_{c}" for camera in cameras for c in _CHANNELS}]
        shape = (*raw[0].shape[:2], view.view.channels)  # type: ignore[index]
        picture: spaces.Space = spaces.Box(0, 255, shape, np.uint8)
        pictures = {f"{camera}_image": picture for camera in cameras}
        self.space = spaces.Dict({**pictures, **{key: entries[key] for key in self._kept}})

    def __call__(
        self,
        batch: dict[str, Any],
        slots: Sequence[int],
        first: Any,
        capture: Callable[[list[str]], Sequence[Frame]],
    ) -> dict[str, Any]:
        cameras = self.canonicalizer.cameras
        frame = from_observation(batch, cameras, self._given, axis=1)
        if self.missing:
            frame |= stack(capture(self.missing))
        pictures = to_observation({"image": self.canonicalizer(frame, slots, first)}, cameras, axis=1)
        return {
            **{key: np.ascontiguousarray(v) for key, v in pictures.items()},
            **{k: batch[k] for k in self._kept},
        }

    def single(self, observation: dict[str, Any], slot: int, first: bool, env: Any) -> dict[str, Any]:
        batch = {key: np.asarray(values)[None] for key, values in observation.items() if key not in self._kept}
        pictures = self({**observation, **batch}, [slot], [first], lambda channels: [env.capture(channels)])
        return {key: values if key in self._kept else values[0] for key, values in pictures.items()}


def _refuse_twice(env: Any) -> None:
    while env is not None:
        if isinstance(env, Canonicalize | VectorCanonicalize):
            raise InputError(
                f"This env already shows the view {env.canonicalizer.view_name!r}, and perception needs raw pixels. "
                'Make it with view="rgb" before wrapping it.'
            )
        env = getattr(env, "env", None)


class Canonicalize(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Turns each `<camera>_image` into `view`. The arguments are those of `Canonicalizer`, or one ready made."""

    def __init__(
        self,
        env: gym.Env,
        view: str | Canonicalizer = "l0",
        masks: Any = "learned",
        depth: Any = "learned",
        palette: Palette | None = None,
        device: str = "cpu",
        prompts: Any = None,
    ) -> None:
        if isinstance(env, VectorEnv):
            raise InputError("Canonicalize wraps a single env. For a vector env, use VectorCanonicalize.")
        _refuse_twice(env)
        options = {"masks": masks, "depth": depth, "palette": palette, "device": device, "prompts": prompts}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, view=view, **options)
        gym.Wrapper.__init__(self, env)
        self._rewrite = _Rewriter(env.observation_space, env.unwrapped, view, **options)
        self.canonicalizer, self.observation_space = self._rewrite.canonicalizer, self._rewrite.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._rewrite.single(observation, 0, True, self.unwrapped), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._rewrite.single(observation, 0, False, self.unwrapped), *rest


class VectorCanonicalize(VectorWrapper):
    """`Canonicalize` for a vector env: perception runs once per batch. All autoreset modes work."""

    def __init__(self, env: VectorEnv, view: str | Canonicalizer = "l0", *args: Any, **options: Any) -> None:
        super().__init__(env)
        options |= zip(("masks", "depth", "palette", "device"), args, strict=False)
        vector: Any = env.unwrapped
        # An asynchronous vector env keeps its sub-envs in other processes; one more, never stepped, describes them.
        example = vector.envs[0] if hasattr(vector, "envs") else vector.env_fns[0]()
        _refuse_twice(env)
        _refuse_twice(example)
        self._rewrite = _Rewriter(env.single_observation_space, example.unwrapped, view, **options)
        if not hasattr(vector, "envs"):
            example.close()
        self.canonicalizer = self._rewrite.canonicalizer
        self.single_observation_space = self._rewrite.space
        self.observation_space = batch_space(self._rewrite.space, env.num_envs)
        self._mode = gym.vector.AutoresetMode(env.metadata["autoreset_mode"])
        if self._rewrite.missing and self._mode == gym.vector.AutoresetMode.SAME_STEP:
            raise InputError('Under same-step autoreset, give "sim" to gym.make_vec itself, which keeps final frames.')
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        first = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        batch, info = self.env.reset(seed=seed, options=options)
        self._ended &= ~first
        return self._batch(batch, first), info

    def step(self, actions: Any) -> Any:
        batch, rewards, terminated, truncated, info = self.env.step(actions)
        first, self._ended = self._ended, terminated | truncated
        if self._mode == gym.vector.AutoresetMode.SAME_STEP:
            first = self._ended
            for slot in np.flatnonzero(first).tolist():
                info["final_obs"][slot] = self._rewrite.single(info["final_obs"][slot], slot, False, None)
        return self._batch(batch, first), rewards, terminated, truncated, info

    def _batch(self, batch: dict[str, Any], first: np.ndarray) -> dict[str, Any]:
        vector: Any = self.env.unwrapped
        return self._rewrite(batch, range(self.num_envs), first, lambda channels: vector.call("capture", channels))

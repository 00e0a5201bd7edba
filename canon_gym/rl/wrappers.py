"""Wrappers of a single env that learners need."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.errors import InputError, whole_number
from canon_gym.policies.policy import MAX_OBSERVED_FRAMES


class StackFrames(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Joins each entry's last `frames` values along its last axis, oldest first: (H, W, 3) to (H, W, 3 * frames).

    A CNN takes that for an image, where Gymnasium's stacking adds an axis. Steps before the start repeat the first.
    """

    def __init__(self, env: gym.Env, frames: int = 3) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, frames=frames)
        gym.Wrapper.__init__(self, env)
        self._frames = whole_number("frames", frames, 1, MAX_OBSERVED_FRAMES)
        self._history: deque[dict[str, np.ndarray]] = deque(maxlen=self._frames)
        space: Any = env.observation_space
        if not isinstance(space, spaces.Dict) or not all(isinstance(box, spaces.Box) for box in space.values()):
            raise InputError(f"StackFrames needs a Dict of Boxes, not {space}. Put it before wrappers that flatten.")
        boxes: dict[str, Any] = dict(space.spaces)
        self.observation_space = spaces.Dict(
            {
                key: spaces.Box(np.tile(box.low, frames), np.tile(box.high, frames), dtype=box.dtype)
                for key, box in boxes.items()
            }
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._history.extend([observation] * self._frames)
        return self._stacked(), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        self._history.append(observation)
        return self._stacked(), *rest

    def _stacked(self) -> dict[str, np.ndarray]:
        return {key: np.concatenate([each[key] for each in self._history], axis=-1) for key in self._history[0]}


class FixedHorizon(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Episodes run to the time limit, and every step in success is rewarded.

    `is_success` stays true from the first success on, so that at the end it means what it does in an evaluation.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._succeeded, inner = False, env
        while not isinstance(inner, gym.wrappers.TimeLimit):
            if not isinstance(inner, gym.Wrapper):
                raise InputError("FixedHorizon needs a time limit beneath it. Wrap what gym.make returns.")
            inner = inner.env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._succeeded = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, _, truncated, info = self.env.step(action)
        self._succeeded |= bool(info["is_success"])
        return observation, reward, False, truncated, {**info, "is_success": self._succeeded}

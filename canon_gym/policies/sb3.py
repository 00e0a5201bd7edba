"""A Stable-Baselines3 model as a policy."""

import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from canon_gym.errors import InputError, one_of
from canon_gym.policies.policy import declared_inputs


class SB3Policy:
    """The model's deterministic actions, on the cameras and the image size that it was trained on.

    Args:
        model: Any with SB3's `predict`, recurrent or not.
        frames: How many frames were stacked in training.
        padding: What stood for the steps before an episode's start: the "first" observation, as in `StackFrames`, or
            "zeros", as in SB3's `VecFrameStack`.
        normalize: The `VecNormalize` of its training, for a model that was loaded without it.
    """

    def __init__(self, model: Any, frames: int = 1, padding: str = "first", normalize: Any = None) -> None:
        if not isinstance(space := model.observation_space, spaces.Dict):
            raise InputError(
                f"This model reads {space}, and not the env's Dict. Call model.predict from a function that changes "
                "the observation as your wrappers did, and evaluate that."
            )
        self._model, self._zeros = model, one_of("padding", padding, ("first", "zeros")) == "zeros"
        self._normalize = normalize or model.get_vec_normalize_env()
        # An off-policy model keeps these observations either way, so its file does not tell.
        if self._normalize is None and model._last_original_obs is not None and not hasattr(model, "replay_buffer"):
            raise InputError(
                "This model was trained with VecNormalize, and was loaded without it. Evaluate "
                "canon_gym.rl.SB3Policy(model, normalize=VecNormalize.load(...))."
            )
        # SB3 turns images so that their channels come first.
        self._shapes: dict[str, Any] = {key: box.shape for key, box in space.items()}
        self.observed_frames = frames
        if images := {key: shape for key, shape in self._shapes.items() if key.endswith("_image")}:
            self.cameras = tuple(key.removesuffix("_image") for key in images)
            shape = next(iter(images.values()))
            self.image_size = shape[1:] if np.argmin(shape) == 0 else shape[:2]
        vars(self).update(declared_inputs(model))
        if "state" in self._shapes and self._shapes["state"][-1] % frames:
            raise InputError(f"This model's state has {self._shapes['state'][-1]} values, so not {frames} frames.")
        self.reset()

    def reset(self) -> None:
        self._memory, self._steps = None, 0

    def __call__(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        given = {key: self._stacked(observation[key]) for key in self._shapes}
        if wrong := [key for key, shape in self._shapes.items() if sorted(shape) != sorted(given[key].shape)]:
            raise InputError(
                f"This model reads {wrong[0]} of shape {self._shapes[wrong[0]]}, and got {given[wrong[0]].shape}. If "
                "it was trained on stacked frames, evaluate canon_gym.rl.SB3Policy(model, frames=N)."
            )
        if self._normalize:
            given = self._normalize.normalize_obs(given)
        start, self._steps = np.array([self._steps == 0]), self._steps + 1
        action, self._memory = self._model.predict(given, self._memory, start, deterministic=True)
        return action

    def _stacked(self, values: np.ndarray) -> np.ndarray:
        if self.observed_frames == 1:
            return values
        before = self.observed_frames - 1 - self._steps if self._zeros else 0
        return np.concatenate([np.zeros_like(v) if at < before else v for at, v in enumerate(values)], axis=-1)


def adapted(policy: Any) -> Any:
    """An `SB3Policy` of an SB3 model, and anything else as it is."""
    base = sys.modules.get("stable_baselines3.common.base_class")
    return SB3Policy(policy) if base and isinstance(policy, base.BaseAlgorithm) else policy

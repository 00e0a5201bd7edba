"""A Gymnasium vector env behind Stable-Baselines3's interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3.common.vec_env import VecEnv

from canon_gym.errors import InputError
from canon_gym.seeding import training_seed


class SB3VecEnv(VecEnv):
    """`envs` resets in the same step."""

    def __init__(self, envs: VectorEnv) -> None:
        self._envs: Any = DictInfoToList(envs)
        self._base: Any = envs.unwrapped
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        # SB3 hands its own small seed to the envs, and those are the scenes of an evaluation.
        seeds = [seed if seed is None else training_seed(int(seed) % 2**30, 0) for seed in self._seeds]
        if any(options != self._options[0] for options in self._options):
            raise InputError("A batch resets with one set of options. Give set_options a dict, not a list.")
        observations, self.reset_infos = self._envs.reset(seed=seeds, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, infos = self._envs.step(self._actions)
        for index in np.flatnonzero(terminated | truncated):
            self.reset_infos[index] = fresh = infos[index]
            infos[index] = {**fresh.pop("final_info"), "terminal_observation": fresh.pop("final_obs")}
        for info, cut in zip(infos, truncated & ~terminated, strict=True):
            info["TimeLimit.truncated"] = bool(cut)
        return observations, rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self._envs.close()

    def get_images(self) -> Any:
        return self._base.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return self._each("get_wrapper_attr", indices, attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._each("set_wrapper_attr", indices, attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        return self._each(method_name, indices, *method_args, **method_kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        def wrapped(env: Any) -> bool:
            return isinstance(env, wrapper_class) or (isinstance(env, gym.Wrapper) and wrapped(env.env))

        # An env in another process cannot be looked at.
        envs = getattr(self._base, "envs", [None] * self.num_envs)
        return [wrapped(envs[index]) for index in self._get_indices(indices)]

    def _each(self, method: str, indices: Any, *arguments: Any, **keywords: Any) -> list[Any]:
        chosen = list(self._get_indices(indices))
        if hasattr(self._base, "envs"):
            return [self._base.envs[index].get_wrapper_attr(method)(*arguments, **keywords) for index in chosen]
        if method != "get_wrapper_attr" and len(chosen) < self.num_envs:
            raise InputError("These envs are in other processes, and are all called together. Leave indices out.")
        answers = self._base.call(method, *arguments, **keywords)
        return [answers[index] for index in chosen]

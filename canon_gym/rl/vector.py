"""Our batched env, with wrappers."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, require
from canon_gym.factory import Wrappers


def make_vec(env_id: str, num_envs: int = 1, wrappers: Wrappers = (), **keywords: Any) -> VectorEnv:
    """`gym.make_vec`, which itself refuses `wrappers` for an env that brings its own batch."""
    task, variants = lookup(env_id)
    if len(variants) > 1:
        raise InputError(f"An env needs a full id, such as {task.env_id('ID')}.")
    if not isinstance(wrappers, list | tuple) or not all(map(callable, wrappers)):
        raise InputError(f"wrappers must be a list of functions from an env to an env, not {wrappers!r}.")
    return gym.make_vec(env_id, num_envs, env_wrappers=tuple(wrappers), **keywords)


def make_sb3_env(env_id: str, num_envs: int = 1, wrappers: Wrappers = (), **keywords: Any) -> Any:
    """The same as a Stable-Baselines3 `VecEnv`, with a monitor for its logs."""
    vec_env = require("stable_baselines3.common.vec_env", "rl")
    from canon_gym.rl.sb3 import SB3VecEnv

    if "autoreset_mode" in keywords:
        raise InputError("Stable-Baselines3 resets in the same step. Leave autoreset_mode out.")
    envs = make_vec(env_id, num_envs, wrappers, autoreset_mode=AutoresetMode.SAME_STEP, **keywords)
    return vec_env.VecMonitor(SB3VecEnv(envs))

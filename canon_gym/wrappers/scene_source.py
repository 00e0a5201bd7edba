"""The layer of an env that renders its scene: a `TaskEnv`, or the `MujocoImages` around a plain MuJoCo env."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import InputError


def scene_source(env: Any) -> Any:
    """That layer, which has `task`, `cameras` and `capture`; or None."""
    while env is not None and not isinstance(getattr(env, "task", None), Task):
        env = env.env if isinstance(env, gym.Wrapper) else None
    return env if isinstance(env, gym.Env) else None


def with_names(env: gym.Env, names: Mapping[str, Any], always: bool) -> gym.Env:
    """A plain MuJoCo env as `mujoco_images.with_images` returns it. Any other, given no names, stays as it is."""
    source = scene_source(env)
    if not names and (source is None or isinstance(source, TaskEnv)):
        return env
    if not isinstance(env, gym.Env) or isinstance(source, TaskEnv):
        raise InputError(f"Leave out {' and '.join(names)}: names are for a single plain MuJoCo env, not for {env}.")
    from canon_gym.wrappers.mujoco_images import with_images  # It imports MuJoCo.

    return with_images(env, names, always)

"""The entries of an observation that are neither images nor `state`."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.envs.utils.observations import parse_obs_mode_to_struct

from canon_gym.envs.maniskill.arms import Arm
from canon_gym.errors import InputError

_OWN_POSE = re.compile(r"((left|right)_)?(arm_)?(tcp|ee|eef)(_pose|_pos)?|(robot|base|root)_pose")
"""The names under which envs give the robot's own pose."""
_VISUAL = "rgb", parse_obs_mode_to_struct("rgb")


class Observer:
    """Reads the env as in ManiSkill's visual modes, whatever its own mode. The state modes add privileged entries."""

    def __init__(self, env: BaseEnv, groups: Collection[str]) -> None:
        self._env, self._groups = env, groups
        self.needed = len(groups) > 1 or type(env)._get_obs_extra is not BaseEnv._get_obs_extra
        """Whether there can be any entry."""
        if env.obs_mode not in ("state", "state_dict"):
            # Its own images would be rendered at every step, and show no shift.
            env._obs_mode, env.obs_mode_struct = "none", parse_obs_mode_to_struct("none")

    def entries(self, arms: Sequence[Arm], info: dict[str, Any]) -> dict[str, np.ndarray]:
        env, groups = self._env, self._groups
        own_mode = env._obs_mode, env.obs_mode_struct
        env._obs_mode, env.obs_mode_struct = _VISUAL
        try:
            extra = _flattened(env._get_obs_extra(info))
            agent = _flattened(env._get_obs_agent()) if "env" in groups or "robomimic" in groups else {}
        finally:
            env._obs_mode, env.obs_mode_struct = own_mode
        entries = agent | extra if "env" in groups else {k: v for k, v in extra.items() if not _OWN_POSE.fullmatch(k)}
        if "state" in entries:
            raise InputError(f"{type(env).__name__} observes an entry `state`, which is the name of ours. Rename it.")
        if "robomimic" in groups:
            for arm in arms:
                state = arm.state()
                found = {"eef_pos": state[:3], "eef_quat": state[3:7], "gripper_qpos": arm.qpos(arm.fingers)}
                for name, values in found.items():
                    entries[arm.key + name] = agent.get(arm.key + name, np.array(values, np.float32))
        if "joints" in groups:
            entries["joint_positions"] = np.concatenate([arm.qpos(arm.joints) for arm in arms])
        return {key: values for key, values in entries.items() if values.size}


def _flattened(entries: Mapping[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
    """Nested keys are joined by "_". The values lose their batch axis, and images are left out."""
    flat: dict[str, np.ndarray] = {}
    for key, value in entries.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{prefix}{key}_")
            continue
        values = np.array(value.numpy(force=True) if hasattr(value, "numpy") else value, np.float32, ndmin=1)
        values = values[0] if values.ndim > 1 and len(values) == 1 else values
        if values.ndim < 3:
            flat[f"{prefix}{key}"] = values
    return flat

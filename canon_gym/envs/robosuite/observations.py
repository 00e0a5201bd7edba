"""The entries of an observation that are not images."""

from collections.abc import Collection
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import arms_of


def state(env: Any) -> list[float]:
    """Eight values an arm."""
    return [value for arm in arms_of(env) for value in arm.state()]


def proprioception(env: Any, state: np.ndarray, groups: Collection[str]) -> dict[str, np.ndarray]:
    entries: dict[str, Any] = {}
    if "env" in groups:
        own = env._get_observations(force_update=True)
        sensed = (name for name, observable in env._observables.items() if observable.modality.endswith("_proprio"))
        entries |= {name: np.atleast_1d(own[name]) for name in sensed if name in own}
    if "robomimic" in groups:
        for arm in arms_of(env):
            values = arm.state()
            entries |= {f"{arm.key}eef_pos": values[:3], f"{arm.key}eef_quat": values[3:7]}
            entries[f"{arm.key}gripper_qpos"] = arm.data.qpos[arm.fingers]
    if "joints" in groups:
        entries["joint_positions"] = np.concatenate([arm.data.qpos[arm.qpos] for arm in arms_of(env)])
    return {"state": state, **{key: np.array(values, np.float32) for key, values in entries.items() if len(values)}}


def objects(env: Any) -> dict[str, np.ndarray]:
    """robomimic's `object`, which is robosuite's `object-state`."""
    cache: dict[str, Any] = {}
    found = []
    for name, observable in env._observables.items():
        if observable.is_enabled() and (observable.modality == "object" or name.endswith(("eef_pos", "eef_quat"))):
            cache[name] = observable._sensor(cache)
            if observable.modality == "object" and observable.is_active():
                found.append(np.atleast_1d(cache[name]))
    return {"object": np.concatenate(found)} if found else {}

"""What a dataset keeps of an env: a row per step, and `about`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import TARGET_ALONE, label_names
from canon_gym.ood_variants import Shift, describe

CHANNELS = ("image", "labels", "depth")
"""From these, training can render any view."""


def row(env: TaskEnv, observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    objects = env.restorable.object_observation() if env.restorable else {}
    return {f"obs/{key}": values for key, values in (observation | objects).items()}


def attributes(env: TaskEnv) -> dict[str, str]:
    """Of the present episode."""
    words = {"instruction": env.instruction} if env.instruction != env.task.instruction else {}
    return ({"model_file": env.restorable.model_file()} if env.restorable else {}) | words


def about(env: TaskEnv, env_id: str, shifts: Iterable[Shift]) -> dict[str, Any]:
    setup = {name: value for name, value in env.config.simulator_record().items() if name != "proprio"}
    if env.task.roles != TARGET_ALONE:
        setup["roles"] = label_names(env.task.roles)
    return {"env_id": env_id, "shifts": [describe(shift) for shift in shifts], **setup, "versions": env.task.versions()}

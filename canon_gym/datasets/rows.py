"""What a dataset keeps of an env: a row per step, and `about`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from canon_gym.config import TARGET_MARK
from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import roles_record
from canon_gym.ood_variants import Shift, describe

CHANNELS = ("image", "labels", "depth")
"""From these, training can render any view."""


def row(env: TaskEnv, observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    objects = env.restorable.object_observation() if env.restorable else {}
    return {f"obs/{key}": values for key, values in (observation | objects).items()}


def attributes(env: TaskEnv) -> dict[str, str]:
    """Of the present episode."""
    words = {"instruction": env.instruction} if env.instruction != env.task.instruction else {}
    words |= {"target_text": env.target_text} if env.target_text != env.task.target_text else {}
    return ({"model_file": env.restorable.model_file()} if env.restorable else {}) | words


def target_text(attributes: Mapping[str, Any], instruction: str) -> str | None:
    """What a stored episode calls its target. Where it records only its instruction, the task's shows which part."""
    before, mark, after = instruction.partition(TARGET_MARK)
    within = str(attributes.get("instruction", "")).removeprefix(before).removesuffix(after) if mark else ""
    return attributes.get("target_text", within) or None


def about(env: TaskEnv, env_id: str, shifts: Iterable[Shift]) -> dict[str, Any]:
    setup = {name: value for name, value in env.config.simulator_record().items() if name != "proprio"}
    setup |= roles_record(env.task.roles)
    return {"env_id": env_id, "shifts": [describe(shift) for shift in shifts], **setup, "versions": env.task.versions()}

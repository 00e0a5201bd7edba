"""The simulator states of a dataset, for training and scoring perception on a task without an expert."""

import hashlib
from contextlib import closing

import numpy as np

from canon_gym.datasets.origin import open_origin
from canon_gym.datasets.robomimic import Demonstration
from canon_gym.envs.motion import StoredEpisode, StoredEpisodes
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError
from canon_gym.files import StrPath, as_path


def read_states(data: StrPath, task: Task | str) -> StoredEpisodes:
    """`data` is anything that `convert` takes. Its images and actions are not used, so its controller may be any."""
    data, task = as_path(data), lookup(task)[0] if isinstance(task, str) else task
    origin = open_origin(data, task.env_id("ID"), {})
    if lookup(origin.env_id)[0].scene != task.scene:
        raise InputError(f"{data} is of {origin.env_id}, not of {task.name}. Give demonstrations of {task.name}.")
    with closing(TaskEnv(task)) as env:
        width = len(env.simulator.snapshot())
    episodes = [_checked(stored, f"{stored.name} of {data}", width) for stored in origin.demonstrations]
    digest = hashlib.sha256()
    for episode in episodes:
        digest.update(episode.states.tobytes())
    return StoredEpisodes(task.scene, episodes, {"name": data.name, "states_sha256": digest.hexdigest()})


def _checked(stored: Demonstration, name: str, width: int) -> StoredEpisode:
    model_file, states = stored.attributes.get("model_file"), stored.arrays["states"]
    if not isinstance(model_file, str):
        raise InputError(f"{name} has no model_file, and its states do not give the size and place of its objects.")
    if states.shape[1:] != (width,) or not len(states) or states.dtype.kind != "f" or not np.isfinite(states).all():
        raise InputError(f"The states of {name} must be finite numbers of shape (steps, {width}), not {states.shape}.")
    return StoredEpisode(name, model_file, states.astype(float))

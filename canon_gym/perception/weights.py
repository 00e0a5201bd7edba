"""Where `masks="learned"` and `view="restored"` find a task's weights: in the user's cache, or else in the package."""

import hashlib
import json
import os
from pathlib import Path
from urllib.parse import quote

from canon_gym.caches import user_cache
from canon_gym.envs.task import Task
from canon_gym.files import BUNDLED

FOLDER_VARIABLE = "CANON_GYM_FITTED"
PRETRAINED = BUNDLED / "pretrained" / "segmenter"
"""Trained on many scenes. `fit` starts from it, and it restores those of its scenes that have no better restorer."""


def fitted_folder(name: str) -> Path:
    """That of a scene's checkpoint from `canon-gym fit`."""
    root = Path(os.environ.get(FOLDER_VARIABLE) or user_cache() / "canon_gym" / "fitted").expanduser()
    return root.absolute() / quote(name, safe="") / "segmenter"


def spec_digest(task: Task) -> str:
    """Of what decides the task's images and labels. A name may be registered again for another env."""
    objects = (task.target, task.goal, task.others, task.twins, task.table, task.robot, task.gripper)
    env_info = {key: value for key, value in (task.env_info or {}).items() if key != "controllers"}
    spec = json.dumps([task.simulator, objects, env_info], sort_keys=True, default=str)
    return hashlib.sha256(spec.encode()).hexdigest()[:16]

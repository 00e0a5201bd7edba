"""`fit`: a task's segmenter and restorer, into the cache where `masks="learned"` and `view="restored"` look."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from canon_gym import interrupts
from canon_gym.config import IMAGE_SIZE, EnvConfig
from canon_gym.datasets.states import read_states
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import expanded, lookup
from canon_gym.errors import InputError
from canon_gym.files import StrPath, staged
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.perception.learned import KIND
from canon_gym.perception.train import BUDGET, FRAMES, MAX_FRAMES, train_segmenter
from canon_gym.perception.weights import fitted_folder, spec_digest


def defaults_for(scenes: int) -> dict[str, Any]:
    """Keywords of `train_segmenter`, for one network that learns this many scenes."""
    budget = replace(BUDGET, steps=round(BUDGET.steps * math.sqrt(scenes)))
    return {"frames": min(round(FRAMES * math.sqrt(scenes)), MAX_FRAMES), "budget": budget}


def work_folder(name: str) -> Path:
    """Where the training for a task's or a benchmark's name goes on."""
    return fitted_folder(name).with_name("training")


def fit(
    task: str,
    *,
    data: StrPath | None = None,
    cameras: Sequence[str] | None = None,
    renderer: str | None = None,
    resolution: int = IMAGE_SIZE,
    frames: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    replace_fitted: bool = False,
) -> list[Path]:
    """Train one network for a task, or for all the tasks of a benchmark. Return each scene's folder.

    The same call again resumes, or does nothing once it has finished.

    Args:
        data: Demonstrations whose states to follow, for a task without an expert.
        resolution: The height at which the network works. Images of any size are resized in and out.
        replace_fitted: Train even if other weights are fitted for one of the scenes, and then replace those.
    """
    scenes = _scenes(task)
    if data is not None and len(scenes) > 1:
        raise InputError(f"A file of demonstrations is of one task, and {task} has several. Fit each with its own.")
    first, *others = scenes.values()
    options = defaults_for(len(scenes))
    options["frames"] = options["frames"] if frames is None else frames
    options["budget"] = options["budget"] if steps is None else replace(options["budget"], steps=steps)
    demonstrations = [] if data is None else [read_states(data, first)]
    views = {scene: list(each.resolve(EnvConfig(cameras=cameras)).cameras) for scene, each in scenes.items()}
    wanted: dict[str, Any] = {
        "specs": {scene: spec_digest(each) for scene, each in scenes.items()},
        "scene_cameras": views,
    }
    wanted |= {"renderer": renderer, "resolution": resolution, "frames": options["frames"], "seed": seed}
    wanted |= {"data": [each.record for each in demonstrations] or None, **asdict(options["budget"])}

    folders = [fitted_folder(scene) for scene in scenes]
    if not replace_fitted:
        fitted = [Checkpoint.open(folder, KIND) for folder in folders if folder.exists()]
        for each in fitted:
            made = each.config | each["training"]
            if changed := [key for key in wanted if made.get(key) != wanted[key]]:
                raise InputError(
                    f"{each.folder} was fitted with other {' and '.join(changed)}. Add --replace to train again. "
                    "Policies and runs that used the old weights will then get the new ones."
                )
        if len(fitted) == len(folders):
            return folders

    if not (work := work_folder(task)).exists():
        options |= {"cameras": cameras, "renderer": renderer, "resolution": resolution, "seed": seed, "device": device}
        train_segmenter(first, work, others=others, demonstrations=demonstrations, **options)
    with interrupts.deferred():
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            with staged(folder) as scratch:
                shutil.copytree(work, scratch)
        shutil.rmtree(work)
    return folders


def _scenes(name: str) -> dict[str, Task]:
    scenes: dict[str, Task] = {}
    for task, variants in map(lookup, expanded(name)):
        if "ID" not in variants:
            raise InputError(f"The presets are a test set, and nothing trains on them. Use {name.rpartition('-')[0]}.")
        scenes.setdefault(task.scene, task)
    return scenes

"""Our datasets as LeRobot's, and back, through LeRobot's own classes. Nothing is fetched or uploaded."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.caches import cache_folder, is_writable
from canon_gym.config import EnvConfig, image_shape
from canon_gym.datasets import robomimic, rows
from canon_gym.datasets.robomimic import Dataset, Demonstration
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.errors import CanonError, InputError, one_of, require
from canon_gym.files import StrPath, as_path, reserves_out, staged
from canon_gym.progress import track
from canon_gym.views import VIEWS, view_name

IMAGES, STATE, ACTION, EXECUTED = "observation.images.", "observation.state", "action", "played_action"
STATE_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw", "opening")
_OUTCOMES = {"next.reward": "rewards", "next.done": "dones"}
RECORD = "meta/canon_gym.json"
"""Holds what LeRobot has no place for: `about`, `env_args`, and the demonstrations' names and splits."""
NO_REPOSITORY = "a local folder"
"""LeRobot asks the Hub for whatever a folder lacks. The Hub's client rejects this name before it sends anything."""


@reserves_out(folder=True)
def export_lerobot(data: StrPath, out: StrPath, *, split: str | None = None) -> int:
    """Write a LeRobotDataset to the new folder `out`, with the images as `data` holds them. Return its episodes."""
    source = Dataset(data, split)
    about, (task, _) = source.about, lookup(source.about["env_id"])
    if VIEWS[view_name(about.get("view", "rgb"))].channels != 3:
        raise InputError(f"LeRobot's images have three channels, and the view {about['view']} of {data} has not.")
    keys = {IMAGES + camera: f"obs/{camera}_image" for camera in about["cameras"]} | {STATE: "obs/state"}
    keys |= {ACTION: "expert_actions", EXECUTED: "actions"} if source.has("expert_actions") else {ACTION: "actions"}
    keys |= {theirs: ours for theirs, ours in _OUTCOMES.items() if source.has(ours)}
    with closing(TaskEnv(task, EnvConfig(controller=about.get("controller")))) as env:
        robot, state = "+".join(env.simulator.robots).lower(), state_names(env.simulator.proprio_shapes["state"][0])
        fps, size, action = env.simulator.control_rate, image_shape(about["image_size"]), env.action_space.shape

    def feature(key: str) -> dict[str, Any]:
        if key.startswith(IMAGES):  # PNG, since a video would blur a canonical image's few colours into many.
            return {"dtype": "image", "shape": (*size, 3), "names": ["height", "width", "channels"]}
        if key == STATE:
            return {"dtype": "float32", "shape": (len(state),), "names": state}
        dtype = "bool" if key == "next.done" else "float32"
        return {"dtype": dtype, "shape": (1,) if key in _OUTCOMES else action, "names": None}

    features = {key: feature(key) for key in keys}
    kinds = {key: "uint8" if spec["dtype"] == "image" else spec["dtype"] for key, spec in features.items()}
    with _without_bars(), _failed_images_raised(), staged(out) as scratch:
        # No video is read, and the search for the default decoder warns where FFmpeg's libraries are missing.
        target = _dataset_class().create(
            NO_REPOSITORY, fps, features, scratch, robot_type=robot, use_videos=False, video_backend="pyav"
        )
        try:
            for episode in track(source.demonstrations(list(keys.values())), "Exporting", len(source.names)):
                arrays, words = episode.arrays, episode.attributes.get("instruction", task.instruction)
                for step in zip(*(arrays[ours].astype(kinds[key]) for key, ours in keys.items()), strict=True):
                    target.add_frame(dict(zip(keys, map(np.atleast_1d, step), strict=True), task=words))
                target.save_episode()
        finally:
            target.finalize()
        splits = {name: sorted(set(members) & set(source.names)) for name, members in source.splits.items()}
        record = {"about": about, "env_args": source.settings("env_args"), "names": source.names, "splits": splits}
        (scratch / RECORD).write_text(json.dumps(record, indent=1))
    return len(source.names)


@reserves_out()
def import_lerobot(
    folder: StrPath,
    out: StrPath,
    env_id: str | None = None,
    *,
    cameras: Mapping[str, str] | None = None,
    controller: Mapping[str, Any] | None = None,
) -> int:
    """Write the LeRobotDataset in `folder` to the new file `out`, in our format. Return its episodes.

    An export of ours says what it is. For any other, `env_id` names the task, `cameras` maps our cameras to its
    features where they are not `observation.images.<camera>`, and `controller` is as in `gym.make`.
    """
    folder = as_path(folder)
    if not (folder / "meta" / "info.json").is_file():
        raise InputError(f"{folder} has no meta/info.json, so it is no LeRobotDataset. Download one there first.")
    with writable_cache(), reading(folder):
        source = _dataset_class()(NO_REPOSITORY, folder)
        record = json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).exists() else None
        if record and (env_id or cameras or controller):
            raise InputError(f"{folder} records its env, cameras and controller in {RECORD}. Leave those out.")
        record = record or _describe(folder, source, env_id, cameras, controller)
        about, env_args = record["about"], record["env_args"]
        cameras = cameras or {camera: IMAGES + camera for camera in about["cameras"]}
    # LeRobot's tools may have dropped or merged episodes since the export.
    named = len(record.get("names", ())) == source.num_episodes
    keys = {f"obs/{camera}_image": key for camera, key in cameras.items()} | {"obs/state": STATE}
    keys |= {"actions": EXECUTED, "expert_actions": ACTION} if EXECUTED in source.features else {"actions": ACTION}
    keys |= {ours: theirs for theirs, ours in _OUTCOMES.items() if theirs in source.features}

    def demonstrations() -> Iterator[Demonstration]:
        for index in track(range(source.num_episodes), "Importing"):
            with reading(folder):
                episode = source.meta.episodes[index]
                steps = source[episode["dataset_from_index"] : episode["dataset_to_index"]]
                arrays = {ours: np.stack([_array(step[key], key) for step in steps]) for ours, key in keys.items()}
            words = {"instruction": episode["tasks"][0]} if lookup(about["env_id"])[0].episode_target else {}
            yield Demonstration(arrays, words, record["names"][index] if named else None)

    robomimic.write(out, demonstrations(), env_args, about, record["splits"] if named else None)
    return source.num_episodes


def _describe(
    folder: Path, source: Any, env_id: str | None, cameras: Mapping[str, str] | None, controller: Any
) -> dict[str, Any]:
    """The record of a dataset that has none, once its first frame fits the task."""
    if env_id is None or len(lookup(env_id)[1]) > 1:
        raise InputError(f"{folder} does not say what it shows. Give its id, such as CanonLift-ID.")
    (task, (variant,)), first = lookup(env_id), source[0]
    cameras = cameras or {camera: IMAGES + camera for camera in task.cameras}
    shapes = {tuple(first[one_of("camera feature", key, source.meta.camera_keys)].shape) for key in cameras.values()}
    size = image_shape(max(shapes)[-2:])
    if shapes != {(3, *size)}:
        raise InputError(f"The images of {folder} have shapes {sorted(shapes)}. Ours are RGB, and all of one size.")
    state, action = (first[one_of("feature", key, source.features)].numpy() for key in (STATE, ACTION))
    if state.shape != (len(STATE_NAMES),) or abs(np.linalg.norm(state[3:7]) - 1) > 1e-3:
        raise InputError(f"{STATE} of {folder} starts as {state.tolist()}, and ours is {', '.join(STATE_NAMES)}.")
    with closing(TaskEnv(task, EnvConfig(cameras=list(cameras), image_size=size, controller=controller))) as env:
        env.reset(seed=0)
        rate, controllable = env.simulator.control_rate, env.controllable
        fits = action.shape == env.action_space.shape and (not controllable or controllable.fits(action))
        if source.fps != rate or not fits:
            raise InputError(
                f"{folder} has actions such as {action.tolist()} at {source.fps} Hz, which do not fit {env_id} at "
                f"{rate} Hz. If it was recorded with other settings, give those as controller."
            )
        about = rows.about(env, env_id, task.presets[variant]) | {"renderer": "native", "source": folder.name}
        return {"about": about | {"versions": {}}, "env_args": env.simulator.dataset_arguments()}


def state_names(size: int) -> list[str]:
    """A user's env may have several arms."""
    arms = size // len(STATE_NAMES)
    return [f"arm{arm}.{name}" if arms > 1 else name for arm in range(arms) for name in STATE_NAMES]


def _array(tensor: Any, key: str) -> np.ndarray:
    """LeRobot gives an image as floats from 0 to 1, channels first."""
    if tensor.ndim == 3:
        return (tensor * 255).round().byte().permute(1, 2, 0).numpy()
    return tensor.long().numpy() if key == "next.done" else tensor.numpy()


def _dataset_class() -> Any:
    return require("lerobot.datasets.lerobot_dataset", "lerobot").LeRobotDataset


@contextmanager
def _without_bars() -> Iterator[None]:
    """Hugging Face's `datasets` would show one for each episode, across ours."""
    _dataset_class()  # So that a missing extra is reported by LeRobot's name.
    datasets = require("datasets", "lerobot")
    shown = not datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if shown:
            datasets.enable_progress_bars()


@contextmanager
def _failed_images_raised() -> Iterator[None]:
    """LeRobot only logs that it could not write an image, and goes on to the next."""

    def stop(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise OSError(record.getMessage())
        return True

    (logger := logging.getLogger("lerobot.datasets.image_writer")).addFilter(stop)
    try:
        yield
    finally:
        logger.removeFilter(stop)


@contextmanager
def writable_cache() -> Iterator[None]:
    """Opening a dataset leaves a copy in the cache of Hugging Face's `datasets`, which is under the home."""
    _dataset_class()
    config = require("datasets.config", "lerobot")
    usual = config.HF_DATASETS_CACHE
    if not is_writable(Path(usual)):
        vars(config)["HF_DATASETS_CACHE"] = cache_folder() / "datasets"
    try:
        yield
    finally:
        vars(config)["HF_DATASETS_CACHE"] = usual


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except CanonError:
        raise
    except Exception as error:  # Arrow, the video decoder and LeRobot each have their own.
        cause = "a file is missing" if NO_REPOSITORY in str(error) else f"{type(error).__name__}: {error}"
        raise InputError(f"LeRobot cannot read {folder}, which may be cut short: {cause}") from error

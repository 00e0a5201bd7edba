"""Put stored frames through perception and a view."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.datasets.robomimic import check_roles
from canon_gym.datasets.video import media, open_video_dataset
from canon_gym.datasets.video.dataset import VideoDataset, VideoEpisode
from canon_gym.datasets.video.hdf5 import Hdf5
from canon_gym.datasets.video.perception import EpisodePerception
from canon_gym.datasets.video.review import reviewing
from canon_gym.errors import InputError
from canon_gym.files import StrPath, as_path, reserved, staged
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.views import VIEWS, view_name


def canonicalize(
    data: StrPath,
    out: StrPath,
    view: str = "l0",
    *,
    cameras: Sequence[str] | None = None,
    task: str | None = None,
    prompts: Any = None,
    preview: bool = True,
    **perception: Any,
) -> int:
    """Write an image, a video, a folder of images, or an HDF5 or LeRobot dataset anew in `view`. Return its frames.

    Args:
        out: For a dataset, a new one that keeps all else. Otherwise a new .mp4 or .mkv, a folder for PNG files, or
            for one image a .png.
        cameras: Those of a dataset to canonicalize, or the name that a video's camera has for the segmenter.
        task: Whose bundled segmenter or text to use. A file of canon_gym's knows its own.
        preview: Where a model predicts masks, write their overlay and a report of suspect frames beside `out`.
        prompts, perception: With `masks`, `depth`, `palette` and `device`, as in `gym.make`.
    """
    out = as_path(out)
    with reserved(out, folder=out.suffix.lower() not in (".png", *media.VIDEOS, *Hdf5.SUFFIXES)):
        dataset = open_video_dataset(data, cameras)
        dataset.check_output(out, VIEWS[view_name(view)].channels)
        build = partial(Canonicalizer, view, task=task or dataset.about.get("env_id"), **perception)
        _rewrite(dataset, out, EpisodePerception([dataset], prompts, build), preview)
    return sum(episode.steps for episode in dataset.episodes) * len(dataset.cameras)


def _rewrite(dataset: VideoDataset, out: Path, perception: EpisodePerception, preview: bool) -> None:
    numbers = {episode.name: index for index, episode in enumerate(dataset.episodes)}
    for index in numbers.values():
        if missing := [camera for camera in dataset.cameras if camera not in perception.cameras(index)]:
            raise InputError(
                f"Episode {index} of {dataset.path} has no prompts for {missing}. Add some with `canon-gym prompt`; "
                "or train a student on the episodes that have them, with `canon-gym train distill`, and pass its "
                "folder as masks."
            )
    canonicalizer, record = perception.canonicalizer(0), perception.describe()
    if dataset.about and canonicalizer.task and "labels" in canonicalizer.inputs:
        check_roles(dataset.path, dataset.about, canonicalizer.task.roles)

    def render(episode: VideoEpisode) -> Iterator[dict[str, np.ndarray]]:
        for clip in perception.clips(numbers[episode.name]):
            if review:
                review.add(numbers[episode.name], clip)
            yield {camera: canonicalizer.render(frame) for camera, frame in clip.items()}

    reviewed = reviewing(dataset, out, record) if preview and canonicalizer.predicts_masks else nullcontext()
    with staged(out) as scratch, reviewed as review:
        dataset.rewrite(scratch, render, record)

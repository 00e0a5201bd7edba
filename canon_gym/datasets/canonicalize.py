"""Put stored frames through perception and a view."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.datasets.robomimic import check_roles
from canon_gym.datasets.rows import target_text
from canon_gym.datasets.video import media, open_video_dataset
from canon_gym.datasets.video.dataset import Clip, VideoDataset, VideoEpisode
from canon_gym.datasets.video.hdf5 import Hdf5
from canon_gym.errors import InputError
from canon_gym.files import StrPath, as_path, reserved, staged
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.prompts import NothingFound
from canon_gym.progress import track
from canon_gym.views import VIEWS, view_name


def canonicalize(
    data: StrPath,
    out: StrPath,
    view: str = "l0",
    *,
    cameras: Sequence[str] | None = None,
    task: str | None = None,
    **perception: Any,
) -> int:
    """Write a video, a folder of images or an HDF5 file anew in `view`. Return the number of frames.

    Args:
        out: For HDF5, a new file that keeps all else. Otherwise a new .mp4 or .mkv, or a folder for PNG files.
        cameras: Those of an HDF5 file to canonicalize, or the name that a video's camera has for the segmenter.
        task: Whose bundled segmenter or text to use. A file of canon_gym's knows its own.
        perception: `masks`, `depth`, `prompts`, `palette` and `device`, as in `gym.make`.
    """
    out = as_path(out)
    with reserved(out, folder=out.suffix.lower() not in (*media.VIDEOS, *Hdf5.SUFFIXES)):
        return _canonicalize(data, out, view, cameras, task, perception)


def _canonicalize(
    data: StrPath, out: Path, view: str, cameras: Sequence[str] | None, task: str | None, perception: dict[str, Any]
) -> int:
    dataset = open_video_dataset(data, cameras)
    if not isinstance(dataset, Hdf5):
        if out.suffix[1:2].isalpha() and out.suffix.lower() not in media.VIDEOS:
            raise InputError(f"{out} must be a {' or '.join(media.VIDEOS)} file, or a folder without a suffix.")
        if VIEWS[view_name(view)].channels != 3:
            raise InputError(f"The view {view!r} is not RGB, so only HDF5 holds it. Choose another view.")
    elif out.suffix.lower() not in Hdf5.SUFFIXES:
        raise InputError(f"An HDF5 file becomes another. Let {out} end in .hdf5.")
    canonicalizer = Canonicalizer(view, cameras=dataset.cameras, task=task or dataset.about.get("env_id"), **perception)
    if dataset.about and canonicalizer.task and "labels" in canonicalizer.inputs:
        check_roles(dataset.path, dataset.about, canonicalizer.task.roles)
    record = canonicalizer.describe(*dataset.shapes)

    def render(episode: VideoEpisode) -> Iterator[dict[str, np.ndarray]]:
        for clip in perceived(dataset, episode, canonicalizer):
            yield {camera: canonicalizer.render(frame) for camera, frame in clip.items()}

    with staged(out) as scratch:
        if isinstance(dataset, Hdf5):
            dataset.rewrite(scratch, render, record)
        elif isinstance(dataset, media.ImageSequence):
            frames = (frame for clip in render(dataset.episodes[0]) for frame in clip[dataset.cameras[0]])
            media.write(scratch, frames, dataset.names, dataset.fps, record)
    return sum(episode.steps for episode in dataset.episodes) * len(dataset.cameras)


def perceived(
    dataset: VideoDataset, episode: VideoEpisode, canonicalizer: Canonicalizer, every: int = 1
) -> Iterator[Clip]:
    """Every so-many-th frame of an episode, with what `canonicalizer` finds in it."""
    text = target_text(episode.attributes, canonicalizer.task.instruction) if canonicalizer.task else None
    if canonicalizer.needs_target_text and text is None:
        raise InputError(
            f"{episode.name} of {dataset.path} does not record its target's name. Write it out in prompts."
        )
    place = f"{episode.name} ({dataset.episodes.index(episode) + 1} of {len(dataset.episodes)})"
    row = 0
    for clip in track(episode.clips(canonicalizer.reads), place, -(-episode.steps // dataset.clip_length)):
        count, rows = len(clip[dataset.cameras[0]][canonicalizer.reads[0]]), slice(-row % every, None, every)
        if rows.start < count:
            chosen = {camera: {key: values[rows] for key, values in frame.items()} for camera, frame in clip.items()}
            try:
                seen = canonicalizer.perceive_clip(chosen, row == 0, text)
            except NothingFound as error:
                raise InputError(f"{episode.name} of {dataset.path}: {error}") from error
            yield seen
        row += count

"""Images in any HDF5 file. A group that holds them is an episode, as robomimic's data/demo_0/obs is."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from canon_gym.datasets import robomimic
from canon_gym.datasets.hdf5_writer import Editor, new_hdf5
from canon_gym.datasets.video.dataset import Clip, Render, VideoDataset, VideoEpisode, natural
from canon_gym.errors import InputError, one_of
from canon_gym.frames import as_rgb, check_pixels

_RECORD = "canon_gym_view"
"""The attribute in which another tool's file, once canonicalized, says how."""


def _is_images(name: str, member: Any) -> bool:
    if not isinstance(member, h5py.Dataset) or member.ndim not in (3, 4) or not len(member):
        return False
    coloured = member.ndim == 4 and member.shape[3] in (3, 4) and member.dtype.kind == "u"
    return name.endswith("_image") or (coloured and "seg" not in name.rpartition("/")[2])


class Hdf5(VideoDataset):
    SUFFIXES = (".hdf5", ".h5", ".hdf")

    def __init__(self, path: Path, cameras: Sequence[str] | None) -> None:
        self.path = path
        self._arrays: dict[str, dict[str, str]] = defaultdict(dict)
        """By episode and camera, the name of its images."""
        lengths: dict[str, int] = {}
        shapes: dict[str, tuple[int, int]] = {}

        def note(name: str, member: Any) -> None:
            if _is_images(name, member):
                place, lengths[name] = PurePosixPath(name), len(member)
                shapes[name] = member.shape[1:3]
                self._arrays[str(place.parent)][place.name.removesuffix("_image")] = name

        with robomimic.opened(path) as file:
            file.visititems(note)
            ours = "data" in file and "canon_gym" in file["data"].attrs
            view = json.loads(file.attrs.get(_RECORD, "{}")).get("view", "rgb")
        dataset = robomimic.Dataset(path) if ours else None
        self.about = dataset.about if dataset else {}
        words = {
            f"data/{each.name}/obs": {key: value for key, value in each.attributes.items() if key != "model_file"}
            for each in (dataset.demonstrations([]) if dataset else ())
        }
        if not self._arrays:
            raise InputError(
                f"{path} has no array of images, (T, H, W, 3). `canon-gym convert` renders them from stored states."
            )
        if (view := self.about.get("view", view)) != "rgb":
            raise InputError(f"{path} already shows the view {view!r}. Use the file of raw images.")
        found = list(dict.fromkeys(camera for arrays in self._arrays.values() for camera in arrays))
        self.cameras = tuple(
            one_of(f"camera of {path}", each, found) for each in cameras or self.about.get("cameras", found)
        )

        # robomimic's next_obs is obs moved on by a step. Its last frame ends the same episode.
        self._next = {g: n for g in self._arrays if g.endswith("/obs") and (n := g[:-3] + "next_obs") in self._arrays}
        self.episodes = []
        for group in sorted(self._arrays.keys() - self._next.values(), key=natural):
            both = [group, self._next.get(group, group)]
            steps = {lengths.get(self._arrays[each].get(camera, "")) or 0 for each in both for camera in self.cameras}
            if len(steps) > 1 or 0 in steps:
                raise InputError(f"{group} of {path} lacks equally many images of {self.cameras}. Choose a camera.")
            length, clips = steps.pop() + (group in self._next), partial(self._clips, group)
            self.episodes.append(VideoEpisode(group, length, clips, words.get(group, {})))
        self.shapes = {shapes[arrays[camera]] for arrays in self._arrays.values() for camera in self.cameras}
        for height, width in self.shapes:
            check_pixels(f"An image of {path}", height, width)

    def _clips(self, group: str, channels: Sequence[str]) -> Iterator[Clip]:
        with robomimic.opened(self.path) as file:
            steps = len(file[self._arrays[group][self.cameras[0]]])
            spans = [(group, slice(start, start + self.clip_length)) for start in range(0, steps, self.clip_length)]
            spans += [(self._next[group], slice(-1, None))] if group in self._next else []
            for each, span in spans:
                yield {
                    camera: {channel: self._read(file, each, camera, channel, span) for channel in channels}
                    for camera in self.cameras
                }

    def _read(self, file: h5py.File, group: str, camera: str, channel: str, span: slice) -> np.ndarray:
        if channel == "image":
            return np.stack([as_rgb(image) for image in file[self._arrays[group][camera]][span]])
        # Other tools store depth as a buffer's values, and number their labels otherwise.
        if not self.about or (name := f"{group}/{camera}_{channel}") not in file:
            raise InputError(f'{self.path} has no true {channel} from canon_gym, so "sim" cannot serve. Name a model.')
        return file[name][span]

    def image(self, episode: int, camera: str, frame: int) -> np.ndarray:
        group, steps = self.episodes[episode][:2]
        if group in self._next and frame == steps - 1:
            group, frame = self._next[group], frame - 1
        with robomimic.opened(self.path) as file:
            return self._read(file, group, camera, "image", slice(frame, frame + 1))[0]

    def check_output(self, out: Path, channels: int) -> None:
        if out.suffix.lower() not in self.SUFFIXES:
            raise InputError(f"An HDF5 file becomes another. Let {out} end in .hdf5.")

    def rewrite(self, path: Path, render: Render, record: dict[str, Any]) -> None:
        replaced = {f"/{arrays[camera]}" for arrays in self._arrays.values() for camera in self.cameras}
        with new_hdf5(path) as edit:
            with robomimic.opened(self.path) as old:
                _copy(old, edit, replaced)
            for episode in self.episodes:
                row = 0
                for clip in render(episode):
                    with edit() as new:
                        for camera, images in clip.items():
                            self._store(new, episode, camera, row, images)
                    row += len(images)
            with edit() as new:
                if self.about:
                    about = robomimic.versioned({**self.about, **record, "cameras": self.cameras})
                    new["data"].attrs["canon_gym"] = json.dumps(about)
                else:
                    new.attrs[_RECORD] = json.dumps({**record, "cameras": self.cameras})

    def _store(self, file: h5py.File, episode: VideoEpisode, camera: str, row: int, images: np.ndarray) -> None:
        groups = [episode.name, self._next[episode.name]] if episode.name in self._next else [episode.name]
        steps, shape = episode.steps + 1 - len(groups), images.shape[1:]
        for lag, group in enumerate(groups):
            if row == 0:
                file.create_dataset(self._arrays[group][camera], (steps, *shape), np.uint8, **robomimic.packing(shape))
            start, stop = max(row - lag, 0), min(row - lag + len(images), steps)
            file[self._arrays[group][camera]][start:stop] = images[start + lag - row : stop + lag - row]


def _copy(old: h5py.Group, edit: Editor, without: set[str]) -> None:
    with edit() as file:
        (new := file.require_group(old.name)).attrs.update(old.attrs)
    for name in old:
        if not isinstance(link := old.get(name, getlink=True), h5py.HardLink):
            with edit():
                new[name] = link
        elif isinstance(old[name], h5py.Group):
            _copy(old[name], edit, without)
        elif old[name].name not in without:
            with edit():
                old.copy(name, new)

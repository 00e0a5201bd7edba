"""The cameras of any LeRobotDataset. All else in it is copied unread, so its robot may be any."""

import io
import json
import shutil
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from canon_gym.datasets.lerobot import IMAGES, NO_REPOSITORY, RECORD, reading, writable_cache
from canon_gym.datasets.video.dataset import Clip, Render, VideoDataset, VideoEpisode
from canon_gym.errors import InputError, one_of, require
from canon_gym.frames import as_rgb, check_pixels

INFO = "meta/info.json"
_VIEW = "meta/canon_gym_view.json"
"""Says how a dataset was canonicalized."""
_FORMAT = 1
_TOLERANCE = 1e-4
"""Seconds by which a video's frame may miss its timestamp, as in LeRobot."""


def _lerobot(module: str) -> Any:
    return require(f"lerobot.datasets.{module}", "lerobot")


class LeRobotFolder(VideoDataset):
    def __init__(self, path: Path, cameras: Sequence[str] | None) -> None:
        self.path, self._table = path, lru_cache(1)(self._read_table)
        with writable_cache(), reading(path):
            self._info = json.loads((path / INFO).read_bytes())
            if not (version := self._info["codebase_version"]).startswith("v3."):
                raise InputError(
                    f"{path} is in LeRobot's format {version}, and v3 is read. Convert a copy of it with LeRobot's "
                    "script convert_dataset_v21_to_v30."
                )
            self._meta = meta = _lerobot("dataset_metadata").LeRobotDatasetMetadata(NO_REPOSITORY, path)
            self.about = self._json(RECORD).get("about", {})
            if (view := self._json(_VIEW).get("view", self.about.get("view", "rgb"))) != "rgb":
                raise InputError(f"{path} already shows the view {view!r}. Use the dataset of raw images.")
            self._keys = {key.removeprefix(IMAGES): key for key in meta.camera_keys if key not in meta.depth_keys}
            if not (self._keys and meta.total_episodes):
                raise InputError(f"{path} has no colour images. Name a dataset with episodes and a camera.")
            chosen = [camera.removeprefix(IMAGES) for camera in cameras or self._keys]
            self.cameras, self.fps = tuple(one_of(f"camera of {path}", each, self._keys) for each in chosen), meta.fps
            self.episodes = [
                VideoEpisode(f"episode {index}", row["length"], partial(self._clips, index), _words(row))
                for index, row in enumerate(meta.episodes)
            ]
            # Features state their shapes with the channels first or last, and some wrongly.
            self._shapes: dict[str, Any] = {camera: self.image(0, camera, 0).shape[:2] for camera in self.cameras}
        self.shapes = set(self._shapes.values())
        for height, width in self.shapes:
            check_pixels(f"An image of {path}", height, width)

    def _json(self, name: str) -> dict[str, Any]:
        return json.loads((self.path / name).read_bytes()) if (self.path / name).exists() else {}

    def _read_table(self, file: Path) -> Any:
        return require("pyarrow.parquet", "lerobot").read_table(self.path / file)

    def _rows(self, episode: int) -> Any:
        """An Arrow table."""
        with reading(self.path):
            table = self._table(self._meta.get_data_file_path(episode))
            (rows,) = np.nonzero(table["episode_index"].to_numpy() == episode)
        if len(rows) != (steps := self.episodes[episode].steps) or not steps or np.ptp(rows) >= steps:
            raise InputError(f"{self.path} is damaged: episode {episode} is not {steps} successive rows, as it states.")
        return table.slice(rows[0], steps)

    def _images(self, episode: int, camera: str, rows: Any) -> np.ndarray:
        key = self._keys[camera]
        with reading(self.path):
            if key not in self._meta.video_keys:
                stored = (Image.open(io.BytesIO(cell["bytes"])) for cell in rows[key].to_pylist())
                return np.stack([as_rgb(each if each.mode[0] == "I" else each.convert("RGB")) for each in stored])
            start = self._meta.episodes[episode][f"videos/{key}/from_timestamp"]
            file, times = self.path / self._meta.get_video_file_path(episode, key), rows["timestamp"].to_pylist()
            decode = _lerobot("video_utils").decode_video_frames
            frames = decode(file, [start + time for time in times], _TOLERANCE, "pyav", return_uint8=True)
            return frames.permute(0, 2, 3, 1).contiguous().numpy()

    def image(self, episode: int, camera: str, frame: int) -> np.ndarray:
        return self._images(episode, camera, self._rows(episode).slice(frame, 1))[0]

    def _clips(self, episode: int, channels: Sequence[str]) -> Iterator[Clip]:
        if list(channels) != ["image"]:
            raise InputError(f'{self.path} holds no true labels, so "sim" cannot serve. Name a model and its prompts.')
        rows = self._rows(episode)
        for start in range(0, len(rows), self.clip_length):
            part = rows.slice(start, self.clip_length)
            yield {camera: {"image": self._images(episode, camera, part)} for camera in self.cameras}

    def check_output(self, out: Path, channels: int) -> None:
        if out.suffix[1:2].isalpha() or out.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"A LeRobot dataset becomes another. Let {out} be a folder without a suffix, outside it.")
        if channels != 3:
            raise InputError("That view is not RGB, as LeRobot's images are. Choose another view.")

    def rewrite(self, path: Path, render: Render, record: dict[str, Any]) -> None:
        """The new images are PNG, since a video would blur a canonical image's few colours into many."""
        keys = [self._keys[camera] for camera in self.cameras]
        self._copy_the_rest(path, keys)
        stats = self._write_rows(path, render)
        self._write_episodes(path, keys, stats)
        features = dict(self._info["features"])
        for camera, (height, width) in self._shapes.items():
            names = ["height", "width", "channels"]
            features[self._keys[camera]] = {"dtype": "image", "shape": [height, width, 3], "names": names}
        pooled = _lerobot("utils").serialize_dict(_lerobot("compute_stats").aggregate_stats(stats))
        record = {**record, "cameras": self.cameras}
        files = {INFO: self._info | {"features": features}, "meta/stats.json": self._json("meta/stats.json") | pooled}
        files[_VIEW] = {"format": _FORMAT, **record}
        if self.about:
            files[RECORD] = self._json(RECORD) | {"about": self.about | record}
        for name, content in files.items():
            (path / name).write_text(json.dumps(content, indent=4))

    def _copy_the_rest(self, path: Path, keys: Sequence[str]) -> None:
        meta, episodes = self._meta, range(len(self.episodes))
        replaced = {meta.get_data_file_path(episode) for episode in episodes}
        replaced |= {meta.get_video_file_path(i, key) for key in keys if key in meta.video_keys for i in episodes}
        for file in self.path.rglob("*"):
            name = file.relative_to(self.path)
            # Hidden folders are git's and the Hub's, and describe the old files.
            if file.is_file() and name not in replaced and not any(part.startswith(".") for part in name.parts):
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, path / name)

    def _write_rows(self, path: Path, render: Render) -> list[dict[str, Any]]:
        """Return each episode's statistics of its new images."""
        arrow, parquet, stats = require("pyarrow", "lerobot"), require("pyarrow.parquet", "lerobot"), []
        kind, keys = require("datasets", "lerobot").Image().pa_type, [self._keys[camera] for camera in self.cameras]
        for file, group in groupby(range(len(self.episodes)), self._meta.get_data_file_path):
            if (path / file).exists() or not (path / file).resolve().is_relative_to(path.resolve()):
                raise InputError(f"{self.path} is damaged: it names {file} out of order, or outside its folder.")
            (path / file).parent.mkdir(parents=True, exist_ok=True)
            old = self._table(file).schema
            # Without the old schema's metadata, which lists the old features. LeRobot takes them from INFO.
            kept = [field for field in old if field.name not in keys]
            with parquet.ParquetWriter(path / file, arrow.schema([*kept, *((key, kind) for key in keys)])) as writer:
                for episode in group:
                    cells, episode_stats = self._encoded(self.episodes[episode], render)
                    rows, new = self._rows(episode), [arrow.array(cells[key], kind) for key in keys]
                    writer.write_table(arrow.table([*(rows[each.name] for each in kept), *new], schema=writer.schema))
                    stats.append(episode_stats)
        return stats

    def _encoded(self, episode: VideoEpisode, render: Render) -> tuple[dict[str, list], dict[str, Any]]:
        """By feature: the episode's new images as cells of a table, and LeRobot's statistics of a sample of them."""
        tools = _lerobot("compute_stats")
        sampled = set(tools.sample_indices(episode.steps))
        cells: dict[str, list] = {self._keys[camera]: [] for camera in self.cameras}
        samples: dict[str, list] = {key: [] for key in cells}
        for clip in render(episode):
            for camera, images in clip.items():
                for image in images:
                    if len(cells[key := self._keys[camera]]) in sampled:
                        samples[key].append(tools.auto_downsample_height_width(image.transpose(2, 0, 1)).copy())
                    Image.fromarray(image).save(png := io.BytesIO(), "PNG", compress_level=3)
                    cells[key].append({"bytes": png.getvalue(), "path": None})
        stats = {}
        for key, sample in samples.items():
            found = tools.get_feature_stats(np.stack(sample) / 255, axis=(0, 2, 3), keepdims=True)
            stats[key] = {name: value[0] for name, value in found.items()} | {"count": np.array([episode.steps])}
        return cells, stats

    def _write_episodes(self, path: Path, keys: Sequence[str], stats: Sequence[dict[str, Any]]) -> None:
        parquet = require("pyarrow.parquet", "lerobot")
        stale = tuple(f"{kind}/{key}/" for kind in ("videos", "stats") for key in keys)
        for file in (path / "meta" / "episodes").glob("*/*.parquet"):
            table = parquet.read_table(file).replace_schema_metadata()
            table = table.drop_columns([name for name in table.column_names if name.startswith(stale)])
            own = [stats[episode] for episode in table["episode_index"].to_pylist()]
            for key in keys:
                for name in stats[0][key]:
                    table = table.append_column(f"stats/{key}/{name}", [[each[key][name].tolist() for each in own]])
            parquet.write_table(table, file)


def _words(row: dict[str, Any]) -> dict[str, str]:
    return {"instruction": row["tasks"][0]} if row.get("tasks") else {}

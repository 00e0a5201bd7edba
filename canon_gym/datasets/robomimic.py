"""Demonstrations in robomimic's HDF5 layout. docs/datasets.md describes the file."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from canon_gym.datasets.hdf5_writer import new_hdf5
from canon_gym.errors import InputError, one_of
from canon_gym.files import StrPath, as_path, reserved, staged
from canon_gym.frames import TARGET_ALONE, Label, label_names, recorded_roles

FORMAT = 3
"""Format 2 may hold canonical images, or another controller's actions, and 3 the roles goal and other.

A file is written in the lowest format that holds it."""


@dataclass(frozen=True)
class Demonstration:
    arrays: dict[str, np.ndarray]
    """By path within the demonstration's group, such as "actions" or "obs/state"; a row per step."""
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    """Such as "demo_7". Without one, it is numbered by its place in the file."""


def packing(image: tuple[int, ...]) -> dict[str, Any]:
    """How h5py is to store an array of images of this shape."""
    return {"chunks": (1, *image), "compression": "lzf", "shuffle": True}


def check_roles(path: Path, about: Mapping[str, Any], roles: Sequence[Label]) -> None:
    """Refuse stored labels or canonical images that differ from those of the live task, which has `roles`."""
    if (stored := recorded_roles(about)) != tuple(roles):
        raise InputError(
            f"{path} was written with the roles {label_names(stored)}, and its task now has {label_names(roles)}. "
            "Make the file again with `canon-gym convert` or `collect`, or register the task as it was."
        )


def versioned(about: Mapping[str, Any]) -> dict[str, Any]:
    plain = about.get("view", "rgb") == "rgb" and not about.get("controller")
    return {**about, "format": FORMAT if recorded_roles(about) != TARGET_ALONE else 1 if plain else 2}


def write(
    path: StrPath,
    demonstrations: Iterable[Demonstration],
    env_args: dict[str, Any],
    about: dict[str, Any],
    splits: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Stream to a new file, which appears only when it is whole. `splits` lists demonstrations by name."""
    with reserved(path), staged(path) as scratch, new_hdf5(scratch) as edit:
        total = 0
        for index, demonstration in enumerate(demonstrations):
            steps = len(demonstration.arrays["actions"])
            with edit() as file:
                group = file.create_group(f"data/{demonstration.name or f'demo_{index}'}")
                group.attrs.update({**demonstration.attributes, "num_samples": steps})
                for name, values in demonstration.arrays.items():
                    group.create_dataset(name, data=values, **(packing(values.shape[1:]) if values.ndim > 2 else {}))
            total += steps
        attributes = {"total": total, "env_args": json.dumps(env_args), "canon_gym": json.dumps(versioned(about))}
        with edit() as file:
            for split, names in (splits or {}).items():
                file[f"mask/{split}"] = np.array(names, "S")
            file.require_group("data").attrs.update(attributes)


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            # Left to itself, HDF5's cache of metadata grows by 20 kB with each demonstration that is read.
            cache = file.id.get_mdc_config()
            cache.set_initial_size = True
            cache.min_size = cache.initial_size = cache.max_size = 2**18
            file.id.set_mdc_config(cache)
            yield file
    except (OSError, RuntimeError, KeyError) as error:  # h5py raises each of these for damaged bytes.
        raise InputError(f"{path} is missing, cut short or not an HDF5 file: {error}") from error


class RobomimicFile:
    """Anyone's file in this layout, or one of its `mask/` splits."""

    def __init__(self, path: StrPath, split: str | None = None) -> None:
        self.path = path = as_path(path)
        with opened(self.path) as file:
            if not isinstance(data := file.get("data"), h5py.Group):
                raise InputError(f"{path} has no group named data, so it is not a robomimic dataset.")
            self.attributes = _attributes(data)
            masks = {name: rows for name, rows in file.get("mask", {}).items() if isinstance(rows, h5py.Dataset)}
            self.splits = {name: rows[()].astype(str).tolist() for name, rows in masks.items()}
            if split is not None and not self.splits:
                raise InputError(f"{path} has no mask/ group, and so no split {split!r}. Leave the split out.")
            names = list(data) if split is None else self.splits[one_of(f"split of {path}", split, self.splits)]
            if odd := [name for name in names if not re.fullmatch("demo_[0-9]+", name)]:
                raise InputError(f"{path} has data/{odd[0]}. Demonstrations are named demo_0, demo_1 and so on.")
            self.names = sorted(names, key=lambda name: int(name.removeprefix("demo_")))
            self.steps = sum(len(self._member(file, name, "actions")) for name in self.names)
        if not self.steps:
            raise InputError(f"{path} holds no demonstrations. Make some with `canon-gym collect`.")
        self.about = self.settings("canon_gym")
        if self.about.get("format", 0) > FORMAT:
            raise InputError(f"{path} has format {self.about['format']}, newer than {FORMAT}. Upgrade canon_gym.")

    def settings(self, attribute: str) -> dict[str, Any]:
        """An attribute of `data` that holds JSON, such as "env_args". Empty if there is none."""
        try:
            return dict(json.loads(self.attributes.get(attribute, "{}")))
        except (TypeError, ValueError) as error:
            raise InputError(f"The attribute {attribute} of {self.path} is not a JSON object: {error}") from error

    def has(self, key: str) -> bool:
        """Whether every demonstration holds this array, such as "expert_actions" or "obs/agentview_depth"."""
        with opened(self.path) as file:
            return all(f"data/{name}/{key}" in file for name in self.names)

    def read(self, keys: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        """These arrays of each demonstration, in numeric order."""
        return (demonstration.arrays for demonstration in self.demonstrations(keys))

    def demonstrations(self, keys: Sequence[str]) -> Iterator[Demonstration]:
        """The same, each with its name and attributes."""
        with opened(self.path) as file:
            for name in self.names:
                arrays = {key: self._member(file, name, key)[()] for key in keys}
                yield Demonstration(arrays, _attributes(file["data"][name]), name)

    def _member(self, file: h5py.File, name: str, key: str) -> h5py.Dataset:
        if not isinstance(member := file.get(f"data/{name}/{key}"), h5py.Dataset) or not member.shape:
            cure = "`canon-gym convert` renders it from the states" if key.startswith("obs/") else "Record it again"
            raise InputError(f"{self.path} lacks data/{name}/{key}. {cure}.")
        return member


class Dataset(RobomimicFile):
    """A file that `write` made, whose `about` says what its images and actions are."""

    def __init__(self, path: StrPath, split: str | None = None) -> None:
        super().__init__(path, split)
        if not self.about:
            raise InputError(f"{path} was not written by canon_gym. Run `canon-gym convert {path} --out NEW` first.")


def _attributes(group: h5py.Group) -> dict[str, Any]:
    return {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in group.attrs.items()
    }

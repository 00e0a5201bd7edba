"""Demonstrations in robomimic's HDF5 layout. docs/datasets.md describes the file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from canon_gym.errors import InputError, one_of
from canon_gym.files import refuse_existing, staged

FORMAT = 2
"""Format 2 may hold canonical pictures, or another controller's actions. A file with neither is written as 1."""


@dataclass(frozen=True)
class Demonstration:
    arrays: dict[str, np.ndarray]
    """By path within the demonstration's group, such as "actions" or "obs/state"; a row per step."""
    attributes: dict[str, Any] = field(default_factory=dict)


def write(path: Path, demonstrations: Iterable[Demonstration], env_args: dict[str, Any], about: dict[str, Any]) -> None:
    """Stream to a new file, which appears only when it is whole."""
    refuse_existing(path)
    with staged(path) as scratch, h5py.File(scratch, "w") as file:
        data, total = file.create_group("data"), 0
        for index, demonstration in enumerate(demonstrations):
            group, steps = data.create_group(f"demo_{index}"), len(demonstration.arrays["actions"])
            group.attrs.update({"num_samples": steps, **demonstration.attributes})
            for name, values in demonstration.arrays.items():
                picture = (
                    {"chunks": (1, *values.shape[1:]), "compression": "lzf", "shuffle": True} if values.ndim > 2 else {}
                )
                group.create_dataset(name, data=values, **picture)
            total += steps
        plain = about.get("view", "rgb") == "rgb" and not about.get("controller")
        about = {**about, "format": 1 if plain else FORMAT}
        data.attrs.update({"total": total, "env_args": json.dumps(env_args), "canon_gym": json.dumps(about)})


class Dataset:
    """A file that `write` made, or one of its `mask/` splits."""

    def __init__(self, path: Path, split: str | None = None) -> None:
        self.path = path
        try:
            with h5py.File(path) as file:
                if "data" not in file or "canon_gym" not in file["data"].attrs:
                    raise InputError(f"{path} was not written by `canon-gym collect`, so its task is unknown.")
                self.about: dict[str, Any] = json.loads(file["data"].attrs["canon_gym"])
                if self.about["format"] > FORMAT:
                    raise InputError(
                        f"{path} has format {self.about['format']}, newer than {FORMAT}. Upgrade canon_gym."
                    )
                names = list(file["data"])
                if split is not None:
                    names = list(file["mask"][one_of(f"split of {path}", split, list(file.get("mask", [])))].asstr())
                self.names = sorted(names, key=lambda name: int(name.rpartition("_")[2]))
                self.steps = sum(len(self._member(file, name, "actions")) for name in self.names)
        except OSError as error:
            raise InputError(f"{path} is missing, cut short or not an HDF5 file: {error}") from error
        if not self.steps:
            raise InputError(f"{path} holds no demonstrations. Make some with `canon-gym collect`.")

    def has(self, key: str) -> bool:
        """Whether every demonstration holds this array, such as "expert_actions" or "obs/agentview_depth"."""
        with h5py.File(self.path) as file:
            return all(f"data/{name}/{key}" in file for name in self.names)

    def read(self, keys: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        """These arrays of each demonstration, in numeric order."""
        with h5py.File(self.path) as file:
            for name in self.names:
                yield {key: self._member(file, name, key)[()] for key in keys}

    def _member(self, file: h5py.File, name: str, key: str) -> h5py.Dataset:
        if (member := file.get(f"data/{name}/{key}")) is None:
            raise InputError(f"{self.path} lacks data/{name}/{key}. Make it again with `canon-gym collect`.")
        return member

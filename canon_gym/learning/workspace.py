"""`<out>.partial`: what a training keeps on disk until its checkpoint is written."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.errors import InputError, WriteError
from canon_gym.files import locked, partial_folder, refuse_existing, reserved, staged, write_text

FORMAT = 1
_RECIPE = "recipe.json"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def snapshot(self) -> Path:
        return self.folder / "snapshot.safetensors"

    def array(self, name: str, rows: int, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """`blocks` joined into `rows` rows and mapped from disk. If an earlier run wrote them, none is computed."""
        path = self.folder / f"{name}.npy"
        if not path.exists():
            # Plain writes: through a map, a full disk would kill the process without a word.
            with staged(path) as scratch, scratch.open("wb") as file:
                for block in blocks:
                    if not file.tell():
                        self._check_room(path, rows * block[0].nbytes)
                        header = {"descr": block.dtype.str, "fortran_order": False, "shape": (rows, *block.shape[1:])}
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(block.tobytes())
        try:
            # Mapped for reading first, since a writable map would pad a short file with zeros.
            np.load(path, mmap_mode="r")
            return np.load(path, mmap_mode="r+")
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged. Remove it, and run the same command again. {error}") from error

    def _check_room(self, path: Path, size: int) -> None:
        disk = shutil.disk_usage(self.folder)
        if disk.total and size > disk.free:  # Some network file systems report no size.
            raise WriteError(
                f"Cannot write {path}: it needs {size / 1e6:,.1f} MB, and the disk has {disk.free / 1e6:,.1f} MB of "
                "space left. Use fewer or smaller frames, or write elsewhere."
            )


@contextmanager
def workspace(out: Path, recipe: dict[str, Any]) -> Iterator[Workspace]:
    """`recipe` is all that decides the result. The folder goes once the block ends well, or if it holds nothing."""
    with reserved(out, folder=True):
        space = Workspace(partial_folder(out))
        if not (space.folder / _RECIPE).exists():
            refuse_existing(space.folder)
        try:
            with locked(space.folder):
                _adopt(space, json.loads(json.dumps({"format": FORMAT, **recipe})))
                yield space
        except BaseException:
            if [path.name for path in space.folder.glob("*")] == [_RECIPE]:
                shutil.rmtree(space.folder, ignore_errors=True)
            raise
        shutil.rmtree(space.folder, ignore_errors=True)  # Over NFS, a file that is still mapped cannot go yet.


def _adopt(space: Workspace, recipe: dict[str, Any]) -> None:
    try:
        earlier = json.loads((space.folder / _RECIPE).read_bytes())
    except (FileNotFoundError, ValueError):
        earlier = {}
    if changed := [key for key in {**recipe, **earlier} if recipe.get(key) != earlier.get(key)]:
        if space.snapshot.exists():
            key = changed[0]
            raise InputError(
                f"{space.folder} holds an unfinished training with {key}={earlier.get(key)!r}, not "
                f"{recipe.get(key)!r}. Run its command to resume it, or remove that folder."
            )
        for cache in space.folder.glob("*.npy"):
            cache.unlink()
        write_text(space.folder / _RECIPE, json.dumps(recipe, indent=1))

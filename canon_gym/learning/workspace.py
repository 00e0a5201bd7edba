"""`<out>.partial`: what a training keeps on disk until its checkpoint is written."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from canon_gym.errors import InputError
from canon_gym.files import refuse_existing, staged, write_text

FORMAT = 1
_LOCK, _RECIPE = "lock", "recipe.json"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def snapshot(self) -> Path:
        return self.folder / "snapshot.safetensors"

    def array(self, name: str, rows: int, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """`blocks` joined into `rows` rows and mapped from disk. If an earlier run wrote them, none is drawn."""
        path = self.folder / f"{name}.npy"
        if not path.exists():
            # Plain writes: through a map, a full disk would kill the process without a word.
            with staged(path) as scratch, scratch.open("wb") as file:
                for block in blocks:
                    if not file.tell():
                        header = {"descr": block.dtype.str, "fortran_order": False, "shape": (rows, *block.shape[1:])}
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(block.tobytes())
        try:
            # Mapped for reading first, since a writable map would pad a short file with zeros.
            np.load(path, mmap_mode="r")
            return np.load(path, mmap_mode="r+")
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged. Remove it, and run the same command again. {error}") from error


@contextmanager
def workspace(out: Path, recipe: dict[str, Any]) -> Iterator[Workspace]:
    """`recipe` is all that decides the result. The folder goes once the block ends well, or if it holds nothing."""
    refuse_existing(out)
    space = Workspace(Path(f"{out.absolute()}.partial"))
    if not (space.folder / _LOCK).exists() and not (space.folder / _RECIPE).exists():
        refuse_existing(space.folder)
    space.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(space.folder / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training {out}. Wait for it, or choose another name.") from None
    with lock:
        _adopt(space, json.loads(json.dumps({"format": FORMAT, **recipe})))
        try:
            yield space
        except BaseException:
            if {path.name for path in space.folder.iterdir()} <= {_LOCK, _RECIPE}:
                shutil.rmtree(space.folder)
            raise
        shutil.rmtree(space.folder)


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
    for scratch in space.folder.glob(".*/"):  # Left by a process that was killed while it wrote.
        shutil.rmtree(scratch)

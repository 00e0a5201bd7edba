"""Write HDF5 files. The library crashes the process after a write has failed, so it never learns of one."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import h5py

from canon_gym import interrupts

Editor = Callable[[], AbstractContextManager[h5py.File]]


@contextmanager
def new_hdf5(path: Path) -> Iterator[Editor]:
    """Yield `edit`. Touch the file only in short `with edit() as file` blocks: each ends by raising a failed write's
    OSError, or a Ctrl-C that came meanwhile."""
    with _Disk(path, "w+") as disk:

        @contextmanager
        def edit() -> Iterator[h5py.File]:
            with interrupts.deferred():
                yield file
            disk.check()

        file = h5py.File(disk, "w")
        try:
            yield edit
        finally:
            with interrupts.deferred():
                file.close()
        disk.check()


class _Disk(io.FileIO):
    """After a write has failed, the later ones are kept in memory, from where HDF5 can read them back."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self._error:
            raise self._error

    def write(self, data: Any) -> int:
        start, view, done = self.tell(), memoryview(data).cast("B"), 0
        try:
            while not self._error and done < len(view):
                done += os.pwrite(self.fileno(), view[done:], start + done)
        except OSError as error:
            self._error = error.with_traceback(None)  # The traceback would keep HDF5's buffer.
        if self._error:
            self._unwritten.append((start, bytes(view)))
        self.seek(start + len(view))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        view[:] = os.pread(self.fileno(), len(view), start).ljust(len(view), b"\0")
        for offset, data in self._unwritten:
            low, high = max(start, offset), min(start + len(view), offset + len(data))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        self.seek(start + len(view))
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0

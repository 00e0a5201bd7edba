"""Locks between processes, also over NFS. The system releases one when its process dies, and none leaves a file."""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from canon_gym.errors import InputError

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_POLL_SECONDS = 0.02
_held: set[tuple[int, int, Path]] = set()
"""By process and thread."""


@contextmanager
def hold(file: Path, guarded: Path, patience: float = 0) -> Iterator[None]:
    """Lock `file` on behalf of `guarded`, waiting at most `patience` seconds. A thread may take its own lock again."""
    if (key := (os.getpid(), threading.get_ident(), file.resolve())) in _held:
        yield
        return
    deadline, file = time.monotonic() + patience, key[2]
    with ExitStack() as stack:
        while not _acquire(file, stack):
            if time.monotonic() >= deadline:
                marker = _marker(file)
                raise InputError(
                    f"Another process is writing {guarded}. Wait for it, or choose another --out."
                    + (f" If that process was killed, remove {marker}." if marker.exists() else "")
                )
            time.sleep(_POLL_SECONDS)
        _held.add(key)
        stack.callback(_held.discard, key)
        yield


def _marker(file: Path) -> Path:
    """Stands in for the lock on a file system that has none, such as some Lustre mounts."""
    return file.with_name(f"{file.name}.held")


def _acquire(file: Path, stack: ExitStack) -> bool:
    """On success, `stack` releases the lock, and removes its file and any folders made for it that are empty."""
    while True:
        with ExitStack() as attempt:
            for folder in reversed([folder for folder in file.parents if not folder.exists()]):
                attempt.callback(_remove_if_empty, folder)
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)  # NFS needs write access.
            except FileNotFoundError:
                if file.parent.exists():
                    raise
                continue  # Another writer has just removed the empty folder.
            attempt.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                file.unlink(missing_ok=True)
                try:
                    _marker(file).mkdir()
                except FileExistsError:
                    return False
                attempt.callback(_remove_if_empty, _marker(file))
            else:
                if not _still_names(file, descriptor):  # The last holder removed it after we had opened it.
                    continue
                attempt.callback(file.unlink, missing_ok=True)
            stack.push(attempt.pop_all())
            return True


def _still_names(file: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(file.stat(), os.fstat(descriptor))
    except OSError:
        return False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

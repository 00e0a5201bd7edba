"""Where caches go: under the user's home, or on a cluster whose home is read-only, in a private temporary folder."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from canon_gym.errors import SetupError


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (never raises)


@cache
def is_writable(folder: Path) -> bool:
    """Whether the folder exists or can be made, and takes data. Permissions do not tell of a mount or a quota."""
    if not folder.is_absolute() and folder.parts[:1] == ("~",):  # A user without a home.
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except OSError:
        return False
    return True


def cache_folder() -> Path:
    """A writable folder that is the same in all of this user's processes, and that no other user can have filled."""
    if is_writable(folder := user_cache() / "canon_gym"):
        return folder
    for parent in _temporary_folders():
        with suppress(OSError):
            if is_writable(private := _private_folder(parent)):
                return private
    raise SetupError(
        f"Neither {folder} nor a temporary folder can be written. Set XDG_CACHE_HOME to a folder that you can write to."
    )


def _temporary_folders() -> Iterator[Path]:
    for name in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")):
        with suppress(OSError):
            mode = (parent := Path(name).resolve()).stat().st_mode
            if mode & stat.S_ISVTX or not mode & stat.S_IWOTH:  # Otherwise anyone could swap our folder for theirs.
                yield parent


def _private_folder(parent: Path) -> Path:
    """Numba unpickles its cache, so a folder that someone else made under our name is passed over."""
    name = f"canon_gym-{os.geteuid()}"
    with suppress(FileExistsError):
        (parent / name).mkdir(0o700)
    for folder in [parent / name, *sorted(parent.glob(f"{name}-*"))]:
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
            return folder
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))


@contextmanager
def matplotlib_cache() -> Iterator[None]:
    """Around Matplotlib's first import. With a read-only home, it would warn and list the fonts anew in each run."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
    if os.environ.get("MPLCONFIGDIR") or all(is_writable(folder / "matplotlib") for folder in (config, user_cache())):
        yield
        return
    os.environ["MPLCONFIGDIR"] = str(cache_folder() / "matplotlib")
    try:
        yield
    finally:
        del os.environ["MPLCONFIGDIR"]

"""The one way in which anything is written: by one process at a time, and whole or not at all.

`reserved` claims a new output before the work begins, `locked` claims a folder that resumes, and `staged` writes.
"""

import errno
import functools
import hashlib
import inspect
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar

from canon_gym import interrupts, locks
from canon_gym.errors import CanonError, InputError, WriteError

BUNDLED = Path(__file__).parent / "weights"
"""Holds `<scene>/<name>` checkpoints."""

StrPath: TypeAlias = str | os.PathLike[str]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LOCK, _STAGED, _PARTIAL = ".lock", ".staged", ".partial"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PATIENCE = 60
"""Seconds that `staged` waits for another process's write to the same path."""
_reserved: set[Path] = set()


def as_path(path: StrPath) -> Path:
    """A path as a user gives it, with `~` expanded."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"A path must be a str or a pathlib.Path that is not empty, not {path!r}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for a name such as "~draft")


def refuse_existing(path: StrPath) -> None:
    """Refuse anything but an empty folder."""
    path = as_path(path)
    if _has_content(path) if path.is_dir() else os.path.lexists(path):
        raise _exists(path)


@contextmanager
def reserved(path: StrPath, *, folder: bool = False) -> Iterator[Path]:
    """Claim a new file, or a new or empty folder, for this block, in which `staged` then writes it.

    Enter it before the work: it fails at once if `path` exists, cannot be written, or is claimed by another process.
    """
    path = as_path(path)
    if path.is_dir() and not folder:
        raise InputError(f"{path} is a folder that exists, and the output is a file. Name a new file.")
    refuse_existing(path)
    with _claimed(path, _hidden(path, _LOCK)), ExitStack() as stack:
        refuse_existing(path)  # The last holder may have finished since.
        if (key := path.resolve()) not in _reserved:
            shutil.rmtree(_hidden(path, _STAGED), ignore_errors=True)
            _reserved.add(key)
            stack.callback(_reserved.discard, key)
        yield path


def reserves_out(*, folder: bool = False) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Run the decorated function with its argument `out` `reserved`."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def reserving(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with reserved(inspect.signature(function).bind(*arguments, **keywords).arguments["out"], folder=folder):
                return function(*arguments, **keywords)

        return reserving

    return decorate


@contextmanager
def locked(folder: StrPath) -> Iterator[Path]:
    """Claim a folder whose work resumes, and make it if need be. It fails at once if another process has it.

    The lock is a hidden file inside the folder, so the parent may be read-only. A new folder that stays empty goes.
    """
    folder = as_path(folder)
    with _claimed(folder, folder / _LOCK):
        for left in folder.glob(f".?*{_STAGED}"):
            with suppress(InputError), locks.hold(left.with_suffix(_LOCK), left):
                shutil.rmtree(left, ignore_errors=True)
        yield folder


@contextmanager
def staged(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which is moved to `path` if the block ends well.

    A file at `path` is replaced, unless `path` is `reserved`. What a killed write to `path` left is removed first.
    """
    path = as_path(path)
    stage, token = _hidden(path, _STAGED), secrets.token_hex(8)
    scratch, witness = stage / f"{token}{path.suffix}", stage / f"{token}-witness"
    with _claimed(path, _hidden(path, _LOCK), _PATIENCE):
        shutil.rmtree(stage, ignore_errors=True)
        try:
            stage.mkdir(exist_ok=True)
            witness.touch()
            try:
                yield scratch
            except Exception as error:
                if not isinstance(error, CanonError):  # Not every library says why its write failed.
                    _probe(witness)
                raise
            if not witness.exists():  # Where locks do not reach other hosts, a writer there took this for a leftover.
                raise InputError(f"Another process is writing {path}. Choose another --out.")
            _commit(scratch, path)
        finally:
            shutil.rmtree(stage if witness.exists() else scratch, ignore_errors=True)
            with suppress(OSError):
                stage.rmdir()


def partial_folder(out: StrPath) -> Path:
    """Where the work on a `reserved` folder is kept, to be resumed: beside it, or inside if its parent is read-only."""
    out = as_path(out)
    beside, inside = Path(f"{out.absolute()}{_PARTIAL}"), out / _PARTIAL
    return inside if inside.exists() or (out.is_dir() and not os.access(beside.parent, os.W_OK)) else beside


def write_text(path: StrPath, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _exists(path: Path) -> InputError:
    return InputError(f"{path} exists, and nothing is overwritten. Choose another name, or remove it.")


def _has_content(folder: Path) -> bool:
    ours = (_LOCK, f"{_LOCK}.held", _STAGED)
    return any(name != _PARTIAL and not (name[0] == "." and name.endswith(ours)) for name in os.listdir(folder))  # noqa: PTH208


def _hidden(path: Path, suffix: str) -> Path:
    """Beside `path`; or inside it if it is a folder, which may be a mount point or have a read-only parent."""
    if path.is_dir():
        return path / suffix
    name = os.fsencode(path.name)
    return path.with_name(f".{path.name if len(name) < 200 else hashlib.sha256(name).hexdigest()}{suffix}")


@contextmanager
def _claimed(path: Path, lock: Path, patience: float = 0) -> Iterator[None]:
    """Hold the lock, keep Ctrl-C working, and report a full disk in one line."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locks.hold(lock, path, patience))
        except OSError as error:
            reason = "Its path leads through a file" if isinstance(error, FileExistsError) else error.strerror
            raise WriteError(f"Cannot write {path}: {reason}. Choose a place that you can write to.") from error
        try:
            with interrupts.never_lost():
                yield
        except WriteError:
            raise
        except Exception as error:
            for reason in map(os.strerror, _FULL):  # By text, since FFmpeg, Arrow and safetensors give no number.
                if reason in str(error):
                    raise WriteError(f"Cannot write {path}: {reason}. Free some space, or write elsewhere.") from error
            raise


def _probe(file: Path) -> None:
    """Raise if the disk is full."""
    try:
        file.write_bytes(bytes(4096))
    except OSError as error:
        if error.errno in _FULL:
            raise


def _commit(scratch: Path, path: Path) -> None:
    if path.resolve() not in _reserved and not path.is_dir():
        scratch.replace(path)
        return
    # Some file systems report a full disk only now, and a crash must not leave a name without its data.
    for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    if path.is_dir() and _has_content(path):
        raise FileExistsError(errno.EEXIST, "It was written meanwhile, and nothing is overwritten", str(path))
    refuse_existing(path)
    with interrupts.deferred():
        if path.is_dir() and scratch.is_dir():
            for entry in list(scratch.iterdir()):
                entry.rename(path / entry.name)
            return
        try:
            os.link(scratch, path)  # Unlike a rename, this never replaces a file.
        except FileExistsError:
            raise _exists(path) from None
        except OSError:  # A folder, or a file system without links.
            scratch.rename(path)


class Inert:
    """Stands for any object that a downloaded pickle would build, and only keeps what it is given."""

    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

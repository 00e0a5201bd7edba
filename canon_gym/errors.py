"""Errors whose message names the cause and the cure. The command line prints them without a traceback."""

import importlib
import sys
from collections.abc import Collection
from numbers import Integral
from pathlib import Path
from types import ModuleType


class CanonError(Exception):
    """Something that the user can put right."""


class InputError(CanonError, ValueError):
    """A wrong argument or file."""


class SetupError(CanonError, RuntimeError):
    """A package, driver or asset is missing from this machine."""


class WriteError(CanonError, OSError):
    """A disk is full, or a place cannot be written to."""


def one_of(kind: str, value: object, valid: Collection[str]) -> str:
    """Return `value` if it is among `valid`; otherwise raise an error that lists them."""
    if not isinstance(value, str) or value not in valid:
        raise InputError(f"Unknown {kind} {value!r}. Valid: {', '.join(valid)}.")
    return value


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is an integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    return int(value)


def import_user_module(option: str, module: str) -> None:
    """From the current folder too. That folder stays on the path, for what the module imports later."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        importlib.import_module(module)
    except CanonError:
        raise
    except Exception as error:
        raise InputError(
            f"{option} {module} fails: {type(error).__name__}: {error}. It takes the name of a module, such as "
            "my_tasks for my_tasks.py in this folder."
        ) from error


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SetupError(
            f'This needs the package {error.name!r}. In a clone of canon_gym, run: pip install ".[{extra}]"'
        ) from error

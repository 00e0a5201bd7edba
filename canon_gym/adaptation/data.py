"""What perception may be fitted to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError


def refuse_presets(path: Path, about: Mapping[str, Any]) -> None:
    """`about` is that of a file of canon_gym's, or empty."""
    if about and lookup(about["env_id"])[1] != ("ID",):
        raise InputError(f"{path} shows {about['env_id']}. The presets are a test set: use demonstrations of ID.")


def identity(path: Path) -> list[Any]:
    """Enough to notice that the data changed between a stopped training and its resumption."""
    files = list(path.rglob("*")) if path.is_dir() else [path]
    return [str(path.resolve()), len(files), sum(file.stat().st_size + file.stat().st_mtime_ns for file in files)]

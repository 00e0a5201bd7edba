"""Ctrl-C."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from canon_gym.files import as_path


@contextmanager
def resumable(kept: Path | None, same: str = "--out") -> Iterator[None]:
    """On Ctrl-C, say how to go on. `kept` is the folder that holds the finished work, if any was finished."""
    try:
        yield
    except KeyboardInterrupt:
        advice = f" What is finished is in {kept}; the same {same} resumes." if kept and as_path(kept).exists() else ""
        print(f"Stopped.{advice}", file=sys.stderr)
        raise typer.Exit(130) from None

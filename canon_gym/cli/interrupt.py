"""Ctrl-C."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer


@contextmanager
def resumable(out: Path | str | None) -> Iterator[None]:
    """On Ctrl-C, say how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped." + f" What is finished is in {out}; the same --out resumes." * bool(out), file=sys.stderr)
        raise typer.Exit(130) from None

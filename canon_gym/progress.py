"""Progress bars, on standard error and only at a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    console = Console(stderr=True)
    return progress.track(
        items, description, total=total, console=console, transient=True, disable=not console.is_terminal
    )


def announce(text: str) -> None:
    """A line for each stage of a long job, also in a log."""
    Console(stderr=True).print(text, markup=False, highlight=False, soft_wrap=True)

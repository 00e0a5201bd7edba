"""Tables on the terminal."""

from collections.abc import Sequence

from rich.console import Console

from canon_gym.evaluation.console import print_table, width_of


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "", labels: int = 1) -> None:
    """A pipe or a log gets each table whole."""
    console = Console()
    if not console.is_terminal:
        console.width = max(width_of([header, *rows]), 80)
    print_table(console, title, header, rows, note, labels)

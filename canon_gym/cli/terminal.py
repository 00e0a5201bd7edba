"""Tables on the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_OPTIONAL = ("Pairs", "p")
"""Columns that a narrow terminal does without. The report has them."""


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "", labels: int = 1) -> None:
    """Cells are plain text. A table that is too wide is turned or thinned, so that its numbers stay whole."""
    console, grid = Console(), [header, *rows]
    if not console.is_terminal:
        console.width = max(_width(grid), 80)
    elif _width(grid) > console.width and labels == 1:
        grid = min(grid, list(zip(*grid, strict=True)), key=_width)
    elif _width(grid) > console.width:
        grid = [[cell for cell, name in zip(row, header, strict=True) if name not in _OPTIONAL] for row in grid]

    columns = [
        Column(_text(name), overflow="fold") if index < labels else Column(_text(name), justify="right", no_wrap=True)
        for index, name in enumerate(grid[0])
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    for row in grid[1:]:
        table.add_row(*map(_text, row))
    console.print(Text(f"\n{title}", "bold"), table)
    if note:
        console.print(Text(note, "dim"))


def _width(grid: Sequence[Sequence[str]]) -> int:
    return sum(2 + max(len(line) for cell in column for line in cell.split("\n")) for column in zip(*grid, strict=True))


def _text(cell: str) -> Text:
    text = Text(cell)
    text.highlight_regex(r"(?s)\n.*", "dim")
    return text

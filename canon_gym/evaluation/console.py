"""Tables as aligned text."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_OPTIONAL = ("Pairs", "p")
"""Columns that a narrow terminal does without. The report has them."""


def print_table(
    console: Console, title: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str, labels: int
) -> None:
    """Cells are plain text. A table that is too wide is turned, thinned or split, so that numbers stay whole."""
    grid = [header, *rows]
    if width_of(grid) > console.width and labels == 1:
        turned = list(zip(*grid, strict=True))
        grid = list(turned) if width_of(turned) <= console.width else grid
    elif width_of(grid) > console.width:
        grid = [[cell for cell, name in zip(row, header, strict=True) if name not in _OPTIONAL] for row in grid]

    console.print(Text(f"\n{title}", "bold"), soft_wrap=True)
    for part in _parts(grid, console.width) if labels == 1 else [grid]:
        console.print(_table(part, labels))
    if note:
        console.print(Text(note, "dim"), soft_wrap=not console.is_terminal)


def _parts(grid: Sequence[Sequence[str]], width: int) -> list[Sequence[Sequence[str]]]:
    """Runs of columns that fit, each after the column of names."""
    parts: list[Sequence[Sequence[str]]] = []
    start, count = 1, len(grid[0])
    for end in range(2, count + 1):
        if end == count or width_of([[row[0], *row[start : end + 1]] for row in grid]) > width:
            parts.append([[row[0], *row[start:end]] for row in grid])
            start = end
    return parts or [grid]


def _table(grid: Sequence[Sequence[str]], labels: int) -> Table:
    columns = [
        Column(_text(name), overflow="fold") if index < labels else Column(_text(name), justify="right", no_wrap=True)
        for index, name in enumerate(grid[0])
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    for row in grid[1:]:
        table.add_row(*map(_text, row))
    return table


def width_of(grid: Sequence[Sequence[str]]) -> int:
    return sum(2 + max(len(line) for cell in column for line in cell.split("\n")) for column in zip(*grid, strict=True))


def _text(cell: str) -> Text:
    text = Text(cell)
    text.highlight_regex(r"(?s)\n.*", "dim")
    return text

"""Tables on the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Column, Table
from rich.text import Text


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "", labels: int = 1) -> None:
    """Cells are plain text, and a number is never cut to fit."""
    columns = [
        Column(Text(name), overflow="fold") if index < labels else Column(Text(name), justify="right", overflow="fold")
        for index, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for row in rows:
        cells = [Text(cell) for cell in row]
        for cell in cells:
            cell.highlight_regex(r"(?s)\n.*", "dim")
        table.add_row(*cells)
    console = Console()
    if not console.is_terminal:
        console.width = Measurement.get(console, console.options.update_width(200), table).maximum
    console.print(Text(f"\n{title}", "bold"), table)
    if note:
        Console().print(Text(note, "dim"))

"""A measured figure with its peers and targets, and the tables that are made of them."""

from dataclasses import dataclass

import numpy as np
from common import table

BEGIN, END = "<!-- Written by benchmarks/run.py -->\n", "<!-- End of what benchmarks/run.py writes -->\n"


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    """One that ends in "a second" is a rate. The others are costs."""
    stock: float | None = None
    tuned: float | None = None
    tuned_by: str = ""
    floor: float | None = None
    """What the physics alone would allow."""
    times_stock: float | None = None
    times_tuned: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    """These four are the targets."""
    column: str = ""
    """With one, figures of the same `what` share a row."""

    def gain(self, peer):
        return self.value / peer if self.unit.endswith("a second") else peer / self.value

    def targets(self):
        """Whether each is met, by its wording."""
        ratios = [("stock", self.stock, self.times_stock), ("tuned", self.tuned, self.times_tuned)]
        met = {f"{times:g}x {name}": self.gain(peer) >= times for name, peer, times in ratios if times}
        if self.at_most is not None:
            met[f"at most {self.at_most:g}"] = self.value <= self.at_most
        if self.at_least is not None:
            met[f"at least {self.at_least:g}"] = self.value >= self.at_least
        return met


def number(value):
    return f"{value:.0f}" if value >= 100 else np.format_float_positional(value, 3, False, False, "-")


def _times(ratio):
    """Rounded down, so that a miss never reads as a hit."""
    return f"{int(ratio)}x" if ratio >= 10 else f"{int(10 * ratio) / 10}x"


def _distance(figure):
    return f"{1 / figure.gain(figure.floor):.1f}x" if figure.floor else ""


def _verdict(figure):
    return "; ".join(f"{target}: {'met' if met else '**missed**'}" for target, met in figure.targets().items())


def _flat(figures):
    def beside(figure, peer, name=""):
        return f"{number(peer)} ({_times(figure.gain(peer))}{name and ', '}{name})" if peer else ""

    header = ["", "canon_gym", "Stock", "Best tuned", "Over the floor", "Target"]
    rows = [
        [
            f.what,
            f"{number(f.value)} {f.unit}".strip(),
            beside(f, f.stock),
            beside(f, f.tuned, f.tuned_by),
            _distance(f),
            _verdict(f),
        ]
        for f in figures
    ]
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return table([header[index] for index in used], [[row[index] for index in used] for row in rows])


def _grid(figures):
    def cell(f):
        text = f"{number(f.value)} ({_times(f.gain(f.stock))}, {_times(f.gain(f.tuned))}; {_distance(f)})"
        return text if all(f.targets().values()) else f"**{text}**"

    columns, cells = list(dict.fromkeys(f.column for f in figures)), {(f.what, f.column): cell(f) for f in figures}
    rows = [
        [what, *(cells.get((what, column), "") for column in columns), "; ".join(targets)]
        for what in dict.fromkeys(f.what for f in figures)
        for targets in [{target: None for f in figures if f.what == what for target in f.targets()}]
    ]
    legend = (
        "Each cell is ms (times faster than stock, than the best tuned; over the floor). Bold misses its target.\n"
        "An empty cell is not timed, or needs what the task lacks: a bundled segmenter, or room for clutter."
    )
    return f"{legend}\n\n{table(['', *columns, 'Target'], rows)}"


def section_table(figures):
    return (_grid if figures[0].column else _flat)(figures)


def page(text, stored, sections):
    """`text` with the tables of the `stored` sections between its markers."""
    parts, verdicts, settings = [], [], {}
    for name, (title, _) in sections.items():
        if name not in stored:
            parts.append(f"### {title}\n\nNot measured yet: `python benchmarks/run.py {name}`.\n")
            continue
        figures = [Figure(**figure) for figure in stored[name]["figures"]]
        verdicts += [met for figure in figures for met in figure.targets().values()]
        settings.setdefault(stored[name]["setting"][0], []).append(f"`{name}` ({stored[name]['seconds']} s)")
        parts.append(f"### {title}\n\n{section_table(figures)}")
    if settings:
        machines = "".join(f"- {machine}: {', '.join(names)}.\n" for machine, names in settings.items())
        parts.insert(0, f"{sum(verdicts)} of {len(verdicts)} targets are met. The sections ran on:\n\n{machines}")
    before, _, rest = text.partition(BEGIN)
    return "\n".join([before + BEGIN, *parts, END + rest.split(END)[1]])

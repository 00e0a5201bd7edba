"""The tables as Markdown and LaTeX, and the numbers as CSV. Whatever a user typed stays text in each."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from canon_gym.evaluation.figures import rates
from canon_gym.evaluation.tables import Table, iou_keys

LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # After \\, these would start its arguments.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def markdown(tables: Iterable[Table | str], notes: Iterable[str] = ()) -> str:
    def text(cell: str) -> str:
        first, *details = cell.split("\n")
        cell = f"{first} ({'; '.join(details)})" if details else first
        inert = cell.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return re.sub(r"[\\`*_|~$]|\](?=[(\[])", r"\\\g<0>", " ".join(inert.split()))

    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = []
    for table in tables:
        if isinstance(table, str):
            lines += [text(table), ""]
            continue
        rule = row("---" if index < table.labels else "---:" for index in range(len(table.header)))
        lines += [f"### {text(table.title)}", "", row(map(text, table.header)), rule]
        lines += [*(row(map(text, cells)) for cells in table.rows), "", table.note, ""]
    lines += [f"{text(note)}\n" for note in notes]
    return "\n".join(lines)


def latex(tables: Iterable[Table], notes: Iterable[str] = ()) -> str:
    def cell(text: str, side: str) -> str:
        first, *details = text.translate(LATEX).splitlines() or [""]
        lines = r" \\ ".join([first, *(rf"{{\scriptsize {detail}}}" for detail in details)])
        return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}" if details else first

    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {' '.join(note.split())}" for note in notes)]
    for table in tables:
        sides = "l" * table.labels + "r" * (len(table.header) - table.labels)
        header, *rows = (" & ".join(map(cell, cells, sides)) + r" \\" for cells in [table.header, *table.rows])
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{f'{table.title}. {table.note}'.translate(LATEX)}}}",
        ]
        lines += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join(lines)


def cells_csv(summary: dict[str, Any]) -> str:
    """A row per task, policy and variant, with rates from 0 to 1, and rows for the means, which have no counts."""
    ious = iou_keys(summary["tasks"].values())
    rows = [
        {
            "task": task,
            "policy": policy,
            "variant": variant,
            **{key: setup[key] for key in ("view", "masks", "depth", "renderer", "oracle")},
            **{key: None if "tasks" in cell else cell.get(key) for key in ("successes", "episodes")},
            **{key: cell[key] for key in ("errors", "rate")},
            **dict(zip(("low", "high"), cell["interval"] or (None, None), strict=True)),
            **{key: cell.get(key) for key in (*ious, "lost", "incomplete")},
        }
        for task, policy, variant, setup, cell in rates(summary)
    ]
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([*rows[:1], *(map(_no_formula, row.values()) for row in rows)])
    return out.getvalue()


def _no_formula(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

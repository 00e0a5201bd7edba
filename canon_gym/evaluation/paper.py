"""table.tex: the success rates as a paper shows them, in compact booktabs tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from canon_gym.evaluation.export import LATEX
from canon_gym.evaluation.scenes import OOD_MEAN, shifted_variants
from canon_gym.evaluation.tables import ALL_TASKS, ORACLE_NOTE, marked, rate_cells

_ACROSS = 6
"""More variants than this go down the page."""
_ROWS = 52
"""As many as fit on a page."""


class _Entry(NamedTuple):
    cell: Mapping[str, Any] | None
    oracle: bool
    interval: bool

    @property
    def rate(self) -> float | None:
        """If it competes for the best: an oracle is an upper bound, and an incomplete figure may be far off."""
        return None if not self.cell or self.oracle or self.cell["incomplete"] else round(self.cell["rate"], 3)


def paper_tables(summary: Mapping[str, Any]) -> str:
    task, about = next(iter(summary["tasks"].items()))
    about = summary.get("overall", about)
    shifted = shifted_variants(about)
    columns = [*(["ID"] if "ID" in about["variants"] else []), *shifted, *([OOD_MEAN] if shifted else [])]
    policies = list(about["policies"])
    names = [marked(policy, row["setup"]["oracle"]).translate(LATEX) for policy, row in about["policies"].items()]
    by_column = [_contest(about, policies, column, column == columns[-1]) for column in columns]
    labels = [column.translate(LATEX) for column in columns]
    grid: list[Sequence[str]] = [["Variant", *names], *([a, *b] for a, b in zip(labels, by_column, strict=True))]
    if len(columns) <= _ACROSS:
        grid = list(zip(["Policy", *names], *grid[1:], strict=True))
    caption = f"Success (%) on {task}, with 95% intervals in brackets."
    if "tasks" in about:
        caption = f"Mean success (%) over {len(about['tasks'])} tasks, with 95% stratified intervals in brackets."
    lines = [r"% Needs \usepackage{booktabs,graphicx}.", *(f"% {' '.join(note.split())}" for note in summary["notes"])]
    caption += " Episodes were stopped early, and the intervals allow for that." if "stop_early" in summary else ""
    lines += _floats([_row(grid[0])], grid[1:], caption, "tab:success", len(columns) > _ACROSS and bool(shifted))
    if "overall" in summary:
        shown = [column for column in ("ID", OOD_MEAN) if column in columns]
        rows = [
            [task.translate(LATEX), *(text for column in shown for text in _contest(each, policies, column, False))]
            for task, each in {**summary["tasks"], ALL_TASKS: about}.items()
        ]
        count = len(policies)
        header = [
            _row(["", *(rf"\multicolumn{{{count}}}{{c}}{{{column}}}" for column in shown)]),
            "".join(rf"\cmidrule(lr){{{2 + count * at}-{1 + count * (at + 1)}}}" for at in range(len(shown))),
            _row(["Task", *(name for _ in shown for name in names)]),
        ]
        lines += _floats(header, rows, "Success (%) by task.", "tab:success-by-task", True)
    return "\n".join(lines)


def _contest(about: Mapping[str, Any], policies: Sequence[str], column: str, interval: bool) -> list[str]:
    """Each policy's entry for one column, with the best in bold if two or more compete."""
    rows = [about["policies"].get(policy) for policy in policies]
    entries = [
        _Entry(row and rate_cells(row).get(column), bool(row and row["setup"]["oracle"]), interval) for row in rows
    ]
    competing = [entry.rate for entry in entries if entry.rate is not None]
    return [_text(entry, len(competing) > 1 and entry.rate == max(competing)) for entry in entries]


def _text(entry: _Entry, best: bool) -> str:
    if not (cell := entry.cell):
        return "--"
    text = "--" if cell["rate"] is None else f"{100 * cell['rate']:.1f}"
    text = rf"\textbf{{{text}}}" if best else text
    text += r"$^\dagger$" if cell["incomplete"] else ""
    text += r"$^\ddagger$" if cell["errors"] > cell["lost"] else ""
    if entry.interval and cell["interval"]:
        text += r" {{\scriptsize [{:.1f}, {:.1f}]}}".format(*(100 * end for end in cell["interval"]))
    return text


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _floats(header: list[str], rows: Sequence[Sequence[str]], caption: str, label: str, mean_last: bool) -> list[str]:
    """A table that is too long continues in another, and one that is too wide is scaled to the line."""
    body, lines = list(map(_row, rows)), []
    body[-1] = rf"\midrule {body[-1]}" if mean_last else body[-1]
    for number, start in enumerate(range(0, len(body), _ROWS), 1):
        part = body[start : start + _ROWS]
        notes = {
            r"\textbf": "The best is in bold.",
            "(oracle)": ORACLE_NOTE.replace("oracle row", "oracle") + " It is never in bold.",
            r"\dagger": r"$^\dagger$Incomplete: episodes were lost.",
            r"\ddagger": r"$^\ddagger$Errors of the policy count as failures.",
        }
        text = " ".join(
            [caption.translate(LATEX), *(note for mark, note in notes.items() if mark in "".join(header + part))]
        )
        lines += [r"\begin{table}", r"\centering" + (r"\footnotesize" if len(part) > 40 else r"\small")]
        lines += [rf"\caption{{{text}}}", rf"\label{{{label}{f'-{number}' if start else ''}}}", r"\smallskip"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", *header, r"\midrule", *part]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return lines

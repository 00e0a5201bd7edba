"""The report's plots."""

import io
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from canon_gym.caches import matplotlib_cache
from canon_gym.evaluation.curves import curve_rows
from canon_gym.evaluation.scenes import OOD_MEAN, shifted_variants
from canon_gym.evaluation.tables import INCOMPLETE, iou_keys, marked, rate_cells

with matplotlib_cache():
    from matplotlib import rc_context
    from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # Okabe and Ito
_MARKERS = "osD^vP"
_IOU_LINES = {"iou_target": "solid", "iou_robot": "dashed", "iou_goal": "dotted", "iou_other": "dashdot"}


def success_plot(about: dict[str, Any]) -> Figure:
    """Success by variant, with intervals."""
    shown, rows = {"ID", *shifted_variants(about)}, about["policies"]
    variants = [variant for variant in about["variants"] if variant in shown] + ([OOD_MEAN] if len(shown) > 2 else [])
    figure = Figure(figsize=(9, max(3.2, 0.25 * len(rows))), layout="constrained")
    axes, handles = figure.subplots(), []
    for index, row in enumerate(rows.values()):
        cells = {variants.index(v): cell for v, cell in rate_cells(row).items() if v in variants and cell["interval"]}
        x = np.array(list(cells)) + (index - (len(rows) - 1) / 2) * min(0.12, 0.7 / len(rows))
        style, (rate, low, high) = _style(index, row), _percents(cells.values())
        axes.vlines(x, low, high, color=style["color"])
        handles += axes.plot(x, rate, linestyle="", **style)
        _flag(axes, x, rate, cells.values())
    axes.set_xticks(range(len(variants)), variants, parse_math=False)
    axes.set(xlim=(-0.5, len(variants) - 0.5), ylim=(-4, 104), ylabel="Success (%), 95% interval")
    _tidy(axes)
    _legend(figure, handles, _names(rows))
    return figure


def heat_map(about: dict[str, Any]) -> Figure:
    """Success, with variants down and policies across."""
    variants, rows = list(about["variants"]), about["policies"]
    figure = Figure(figsize=(min(4 + 1.6 * len(rows), 14), 1.2 + 0.3 * len(variants)), layout="constrained")
    cells = [[row["cells"].get(variant) for row in rows.values()] for variant in variants]
    _heat(figure, cells, variants, [textwrap.fill(name, 18) for name in _names(rows)], brief=False)
    return figure


def task_map(summary: dict[str, Any], policy: str) -> Figure:
    """One policy's success, with tasks down and variants across."""
    variants, rows = (
        list(summary["overall"]["variants"]),
        {t: about["policies"] for t, about in summary["tasks"].items()},
    )
    rows = {task: each[policy] for task, each in rows.items() if policy in each}
    figure = Figure(figsize=(4.5 + 0.42 * len(variants), 2.2 + 0.22 * len(rows)), layout="constrained")
    cells = [[row["cells"].get(variant) for variant in variants] for row in rows.values()]
    _heat(figure, cells, _names(rows), list(map(_short, variants)), brief=True).tick_params("x", labelrotation=90)
    name = marked(_short(policy), summary["overall"]["policies"][policy]["setup"]["oracle"])
    found = [cell for row in cells for cell in row if cell]
    name += f"; † {INCOMPLETE}" if any(cell["incomplete"] for cell in found) else ""
    name += "; ‡ has errors" if any(cell["errors"] > cell["lost"] for cell in found) else ""
    figure.suptitle(name, parse_math=False)
    return figure


def curve_plot(summary: dict[str, Any]) -> Figure:
    """Success against training step, in ID and as the OOD mean."""
    curves, handles = curve_rows(summary), list[Any]()
    columns = [
        c for c in ("ID", OOD_MEAN) if any(c in rate_cells(r) for rows in curves.values() for r in rows.values())
    ]
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    last = {name: rows[max(rows)] for name, rows in curves.items()}
    for column, axes in zip(columns, figure.subplots(1, len(columns) or 1, squeeze=False)[0], strict=False):
        handles = []
        for index, (name, rows) in enumerate(curves.items()):
            cells = {step: c for step, row in rows.items() if (c := rate_cells(row).get(column)) and c["interval"]}
            style, (rate, low, high) = _style(index, last[name]), _percents(cells.values())
            axes.fill_between(list(cells), low, high, color=style["color"], alpha=0.15, linewidth=0)
            handles += axes.plot(list(cells), rate, **style)
            _flag(axes, cells, rate, cells.values())
        axes.set(ylim=(-4, 104), xlabel="Training step", title=column, ylabel="Success (%), 95% interval")
        _tidy(axes)
    _legend(figure, handles, _names(last)[: len(handles)])
    return figure


def _heat_text(cell: dict[str, Any], brief: bool) -> str:
    if brief:
        marks = ("†" if cell["incomplete"] else "") + ("‡" if cell["errors"] > cell["lost"] else "")
        return ("" if cell["rate"] is None else f"{100 * cell['rate']:.0f}") + marks
    remark = f"({INCOMPLETE})" if cell["incomplete"] else f"({cell['errors']} in error)" if cell["errors"] else ""
    if cell["rate"] is None:
        return remark
    figure = f"{100 * cell['rate']:.1f}" if "tasks" in cell else f"{cell['successes']}/{cell['episodes']}"
    return f"{figure} {remark}".strip()


def _heat(figure: Figure, cells: list[list[Any]], down: list[str], across: list[str], brief: bool) -> Any:
    axes, rates = figure.subplots(), 100 * np.array([[c and c["rate"] for c in row] for row in cells], float)
    for (y, x), rate in np.ndenumerate(rates):
        if cell := cells[y][x]:
            style: dict[str, Any] = {
                "color": "white" if rate < 55 else "black",
                "size": 8 if brief else 10,
                "in_layout": False,
            }
            axes.text(x, y, _heat_text(cell, brief), ha="center", va="center", **style)
    mesh = axes.pcolormesh(
        np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5, rates, vmin=0, vmax=100, edgecolors="white"
    )
    axes.set_xticks(range(len(across)), across, parse_math=False)
    axes.set_yticks(range(len(down)), [name if brief else _short(name) for name in down], parse_math=False)
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label="Success (%)", aspect=3 + 1.5 * len(down))
    return axes


def sweep_plot(about: dict[str, Any], sweep: dict[str, Any]) -> Figure:
    """Success and mask IoU against severity. A dotted line marks where a policy's success halves."""
    rows, handles, ious = about["policies"], [], [key for key in _IOU_LINES if key in iou_keys([about])]
    figure = Figure(figsize=(10, max(3.2, 0.25 * len(rows))), layout="constrained")
    success, masks = figure.subplots(1, 2, sharex=True)
    for index, (policy, row) in enumerate(rows.items()):
        cells = {s: cell for s, variant in sweep["levels"] if (cell := row["cells"].get(variant)) and cell["episodes"]}
        style, (rate, low, high) = _style(index, row), _percents(cells.values())
        success.fill_between(list(cells), low, high, color=style["color"], alpha=0.15, linewidth=0)
        handles += success.plot(list(cells), rate, **style)
        _flag(success, cells, rate, cells.values())
        if (found := sweep["policies"].get(policy, {}).get("halving")) and found["severity"] is not None:
            success.axvline(found["severity"], color=style["color"], linestyle=":")
        for key in ious:
            values = np.array([cell.get(key) for cell in cells.values()], float)
            masks.plot(list(cells), values, linestyle=_IOU_LINES[key], **style)
    if not any(np.isfinite(line.get_ydata()).any() for line in masks.lines):
        masks.text(0.5, 0.5, "No policy here predicts masks.", ha="center", transform=masks.transAxes)
    success.set(ylim=(-4, 104), ylabel="Success (%), 95% interval")
    legend = [f"{key.removeprefix('iou_')} ({_IOU_LINES[key]})" for key in ious]
    masks.set(ylim=(-0.04, 1.04), ylabel=f"IoU: {', '.join(legend[:2])}\n{', '.join(legend[2:])}".strip())
    for axes in (success, masks):
        axes.set_xlabel(f"Severity of {_short(sweep['factor'])}", parse_math=False)
        _tidy(axes)
    _legend(figure, handles, _names(rows))
    return figure


def _percents(cells: Iterable[dict[str, Any]]) -> np.ndarray:
    """The rates, and their intervals' lower and upper ends."""
    return 100 * np.reshape([[cell["rate"], *cell["interval"]] for cell in cells], (-1, 3)).T


def _flag(axes: Any, xs: Iterable[float], rates: Iterable[float], cells: Iterable[dict[str, Any]]) -> None:
    for x, rate, cell in zip(xs, rates, cells, strict=True):
        if cell["incomplete"]:
            side, style = "top" if rate > 50 else "bottom", {"color": "#b3261e", "size": 8, "rotation": 90}
            axes.annotate(INCOMPLETE, (x, rate), (4, 0), textcoords="offset points", va=side, **style)


def _style(index: int, row: dict[str, Any]) -> dict[str, Any]:
    colour = _COLOURS[index % len(_COLOURS)]
    face = "white" if row["setup"]["oracle"] else colour
    return {"marker": _MARKERS[index % len(_MARKERS)], "color": colour, "markerfacecolor": face}


def _tidy(axes: Any) -> None:
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)


def _short(name: str) -> str:
    return name if len(name) < 40 else "…" + name[-38:]


def _names(rows: dict[str, Any]) -> list[str]:
    return [marked(_short(name), row["setup"]["oracle"]) for name, row in rows.items()]


def _legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    for text in figure.legend(handles, names, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)


def svg(figure: Figure) -> bytes:
    """With its letters as outlines."""
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()


def pdf(figure: Figure) -> bytes:
    """With TrueType fonts, since publishers refuse Matplotlib's Type 3."""
    out = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(out, format="pdf", metadata={"CreationDate": None})
    return out.getvalue()

"""The report's plots, as SVG with its letters as outlines."""

import io
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from canon_gym.caches import matplotlib_cache
from canon_gym.evaluation.tables import INCOMPLETE, iou_keys, marked

with matplotlib_cache():
    from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # Okabe and Ito
_MARKERS = "osD^vP"
_IOU_LINES = {"iou_target": "solid", "iou_robot": "dashed", "iou_goal": "dotted", "iou_other": "dashdot"}


def success_plot(about: dict[str, Any]) -> bytes:
    """Success by variant, with intervals."""
    variants, rows = list(about["variants"]), about["policies"]
    figure = Figure(figsize=(9, max(3.2, 0.25 * len(rows))), layout="constrained")
    axes, handles = figure.subplots(), []
    for index, row in enumerate(rows.values()):
        cells = {variants.index(variant): cell for variant, cell in row["cells"].items() if cell["episodes"]}
        x = np.array(list(cells)) + (index - (len(rows) - 1) / 2) * min(0.12, 0.7 / len(rows))
        style, (rate, low, high) = _style(index, row), _percents(cells.values())
        axes.vlines(x, low, high, color=style["color"])
        handles += axes.plot(x, rate, linestyle="", **style)
        _flag(axes, x, rate, cells.values())
    axes.set_xticks(range(len(variants)), variants, parse_math=False)
    axes.set(xlim=(-0.5, len(variants) - 0.5), ylim=(-4, 104), ylabel="Success (%), 95% interval")
    _tidy(axes)
    _legend(figure, handles, _names(rows))
    return _svg(figure)


def heat_map(about: dict[str, Any]) -> bytes:
    """Success, with variants down and policies across."""
    variants, rows = list(about["variants"]), about["policies"]
    figure = Figure(figsize=(min(4 + 1.6 * len(rows), 14), 1.2 + 0.3 * len(variants)), layout="constrained")
    axes, rates = figure.subplots(), np.full((len(variants), len(rows)), np.nan)
    for x, row in enumerate(rows.values()):
        for variant, cell in row["cells"].items():
            y, text = variants.index(variant), f"({cell['errors']} in error)" if cell["errors"] else ""
            text = f"({INCOMPLETE})" if cell["incomplete"] else text
            if cell["episodes"]:
                rates[y, x], text = 100 * cell["rate"], f"{cell['successes']}/{cell['episodes']} {text}".strip()
            axes.text(x, y, text, ha="center", va="center", color="white" if rates[y, x] < 55 else "black")
    mesh = axes.pcolormesh(
        np.arange(len(rows) + 1) - 0.5, np.arange(len(variants) + 1) - 0.5, rates, vmin=0, vmax=100, edgecolors="white"
    )
    axes.set_xticks(range(len(rows)), [textwrap.fill(name, 18) for name in _names(rows)], parse_math=False)
    axes.set_yticks(range(len(variants)), [_short(variant) for variant in variants], parse_math=False)
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label="Success (%)", aspect=3 + 1.5 * len(variants))
    return _svg(figure)


def sweep_plot(about: dict[str, Any], sweep: dict[str, Any]) -> bytes:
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
    return _svg(figure)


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


def _svg(figure: Figure) -> bytes:
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()

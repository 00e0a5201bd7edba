"""Success by variant, with intervals."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from canon_gym.evaluation.tables import marked

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # Okabe and Ito
_MARKERS = "osD^vP"


def success_plot(about: dict[str, Any]) -> bytes:
    """As SVG, with its letters as outlines."""
    variants, rows = list(about["variants"]), about["policies"]
    figure = Figure(figsize=(9, max(3.2, 0.25 * len(rows))), layout="constrained")
    axes, handles = figure.subplots(), []
    for index, row in enumerate(rows.values()):
        cells = {variants.index(variant): cell for variant, cell in row["cells"].items() if cell["episodes"]}
        x = np.array(list(cells)) + (index - (len(rows) - 1) / 2) * min(0.12, 0.7 / len(rows))
        rate, low, high = 100 * np.reshape([[cell["rate"], *cell["interval"]] for cell in cells.values()], (-1, 3)).T
        colour = _COLOURS[index % len(_COLOURS)]
        axes.vlines(x, low, high, color=colour)
        face = "white" if row["setup"]["oracle"] else colour
        handles += axes.plot(x, rate, _MARKERS[index % len(_MARKERS)], color=colour, markerfacecolor=face)
    axes.set_xticks(range(len(variants)), variants, parse_math=False)
    axes.set(xlim=(-0.5, len(variants) - 0.5), ylim=(-4, 104), ylabel="Success (%), 95% interval")
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    names = [marked(name if len(name) < 40 else "…" + name[-38:], row["setup"]["oracle"]) for name, row in rows.items()]
    for text in figure.legend(handles, names, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()

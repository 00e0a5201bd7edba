"""A table's summary as plain cells, beside the paper's figures."""

from pathlib import Path
from typing import Any

from canon_gym.evaluation.tables import MISSING, ORACLE_NOTE, Table, marked
from canon_gym.reproduction.catalogue import TABLES
from canon_gym.reproduction.experiment import Experiment, MaskExperiment

_MOST_COLUMNS = 8
"""More variants than this go down the page."""


def as_table(summary: dict[str, Any]) -> Table:
    experiment, rows = TABLES[summary["table"]], summary["rows"]
    variants = list(dict.fromkeys(variant for row in rows for variant in row["cells"]))
    usual = max(row["episodes"] for row in rows)
    if isinstance(experiment, MaskExperiment):
        cell, note = _iou, f"IoU in % of the robot's mask / the target's, over {usual} of the expert's episodes."
    else:
        cell, note = _success, f"Success in % of {_episodes(usual)}, with 95% intervals. {_training(experiment, rows)}"
    note += f" The paper's figures are of {experiment.paper_is}." * bool(experiment.paper_is)
    note += f" {ORACLE_NOTE}" * any(row["oracle"] for row in rows)
    note += " This is a quick run, which only shows that the command works." * summary["choices"]["quick"]

    def label(row: dict[str, Any]) -> str:
        few = f", {_episodes(row['episodes'])}" * (row["episodes"] < usual)
        return marked(row["method"] + few, row["oracle"])

    grid = [[label(row), *(cell(row["cells"][v]) if v in row["cells"] else MISSING for v in variants)] for row in rows]
    if len(variants) > _MOST_COLUMNS:
        header, *turned = map(list, zip(["Variant", *variants], *grid, strict=True))
        return Table(experiment.title, header, turned, note)
    published = [experiment.paper.get((row["task"], row["method"]), "").replace(" ", ", ") for row in rows]
    tasks = [row["task"] for row in rows]
    lines = [
        [task if tasks.index(task) == index else "", *line, *([paper] if any(published) else [])]
        for index, (task, line, paper) in enumerate(zip(tasks, grid, published, strict=True))
    ]
    return Table(
        experiment.title, ["Task", "Method", *variants, *(["Paper"] if any(published) else [])], lines, note, labels=2
    )


def _episodes(count: int) -> str:
    return f"{count} episode{'s' * (count > 1)}"


def _success(cell: dict[str, Any]) -> str:
    low, high = cell["interval"]
    return f"{round(100 * cell['rate'], 1):g}\n{100 * low:.0f}-{100 * high:.0f}"


def _iou(cell: dict[str, Any]) -> str:
    return "/".join(MISSING if cell[key] is None else f"{100 * cell[key]:.1f}" for key in ("iou_robot", "iou_target"))


def _training(experiment: Experiment, rows: list[dict[str, Any]]) -> str:
    seeds = len(rows[0]["weights_sha256"])
    recipes = dict.fromkeys(
        "{demonstrations} demonstrations and {steps} steps of {batch_size}".format(**row["training"]) for row in rows
    )
    named = {method.label for method in experiment.methods if "masks" in method.scoring}
    # A segmenter that was trained for the table is known by its folder.
    sources = (row["masks"] for row in rows if row["masks"] and row["method"] not in named)
    masks = dict.fromkeys(
        "/".join(Path(source).parts[-2:]) if Path(source).is_absolute() else source for source in sources
    )
    return (
        f"{seeds} training seed{'s' * (seeds > 1)} of the preset {rows[0]['training']['preset']}, on "
        f"{' or '.join(recipes)}." + f" Masks that a row does not name: {', '.join(masks)}." * bool(masks)
    )

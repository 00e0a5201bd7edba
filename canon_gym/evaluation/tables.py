"""The summary as tables of plain text. The terminal, HTML, Markdown and LaTeX all show these same cells."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from canon_gym.envs.simulator import Stage
from canon_gym.evaluation.curves import curve_rows
from canon_gym.evaluation.scenes import GEOMETRIC, OOD_MEAN, shifted_variants
from canon_gym.ood_variants.shift import has_factors

ORACLE_NOTE = "An oracle row uses the simulator's own masks, depth or state: it is an upper bound."
INCOMPLETE_NOTE = "An incomplete figure lacks episodes that were lost, and may be far off. Do not quote it."
MISSING, INCOMPLETE = "-", "incomplete"
ALL_TASKS = "Mean over tasks"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    """A line break in a cell sets a figure apart from its detail."""
    note: str = ""
    labels: int = 1
    """How many leading columns hold names, not numbers."""


def marked(name: str, oracle: bool) -> str:
    return f"{name} (oracle)" if oracle else name


def rate_cells(row: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A policy's cells, and then its OOD mean in the shape of one."""
    if not (ood := row["ood"]):
        return dict(row["cells"])
    return {**row["cells"], OOD_MEAN: {**ood, "rate": ood["mean"]}}


def is_suite(about: dict[str, Any]) -> bool:
    return any(map(has_factors, about["variants"].values()))


def task_tables(task: str, about: dict[str, Any]) -> dict[str, Table]:
    tables = {
        "success": _success(task, about),
        "means": _means(task, about),
        "sweeps": _sweeps(task, about),
        "attribution": _attribution(task, about),
        "errors": _errors(task, about),
        "lost": _lost(task, about),
        "not_found": _not_found(task, about),
        "methods": _methods(task, about),
        "method_comparisons": _method_comparisons(task, about),
        "comparisons": _comparisons(task, about),
        "diagnosis": _diagnosis(task, about),
    }
    return {name: _explained(table) for name, table in tables.items() if table.rows}


def overall_tables(summary: dict[str, Any]) -> dict[str, list[Table]]:
    """Those of the whole run: any curves and, with several tasks, their mean and each policy's tasks by variants."""
    tables = {"curves": [_curves(summary)]}
    if about := summary.get("overall"):
        tables = {
            "overall": [_success(ALL_TASKS, about)],
            "overall_means": [_means(ALL_TASKS, about)],
            **tables,
            "by_task": [_by_task(summary, policy) for policy in about["policies"]],
            "overall_methods": [_methods(ALL_TASKS, about), _method_comparisons(ALL_TASKS, about)],
        }
    return {kind: [_explained(table) for table in each if table.rows] for kind, each in tables.items()}


def _curves(summary: dict[str, Any]) -> Table:
    curves = curve_rows(summary)
    points = [(name, step, row, rate_cells(row)) for name, rows in curves.items() for step, row in rows.items()]
    columns = [column for column in ("ID", OOD_MEAN) if any(column in cells for *_, cells in points)]
    rows = [
        [marked(name, row["setup"]["oracle"]), str(step), *(_brief(cells.get(column), True) for column in columns)]
        for name, step, row, cells in points
    ]
    note = "Success in %, with 95% intervals. The best of several steps flatters: score it again on other seeds."
    return Table("Success by training step", ["Policy", "Step", *columns], rows, note, labels=2)


def _attribution(task: str, about: dict[str, Any]) -> Table:
    names = dict(zip(about["policies"], dict(_rows(about)), strict=True))
    rows = [
        [names[c["policy"]], c["variant"], c["factor"], _difference(c["alone"]), _difference(c["with_the_rest"])]
        for c in about.get("attribution", [])
    ]
    note = (
        "Points of success that a factor costs, on the same scenes, with 95% intervals; the costliest first. Alone: "
        "ID less the factor by itself. With the rest: the variant without the factor, less the whole variant. The "
        "two differ where factors interact, as when either one is enough to fail."
    )
    header = ["Policy", "Variant", "Factor", "Alone", "With the rest"]
    return Table(f"{task}: what each factor costs", header, rows, note, labels=3)


def _difference(c: dict[str, Any] | None) -> str:
    if c is None:
        return _flagged(MISSING, True)
    return _flagged(f"{_percent(c['difference'], '+')}\n{_span(c['interval'], '+')}", c["incomplete"])


def _by_task(summary: dict[str, Any], policy: str) -> Table:
    about = summary["overall"]
    columns = [*about["variants"], *([OOD_MEAN] if shifted_variants(about) else [])]

    def line(name: str, row: dict[str, Any], intervals: bool) -> list[str]:
        cells = rate_cells(row)
        return [name, *(_brief(cells.get(column), intervals) for column in columns)]

    rows = [
        line(marked(task, row["setup"]["oracle"]), row, False)
        for task, each in summary["tasks"].items()
        if (row := each["policies"].get(policy))
    ]
    mean = about["policies"][policy]
    note = "Success in %. The mean has a 95% interval, stratified by task."
    note += f" {ORACLE_NOTE}" if mean["setup"]["oracle"] else ""
    header = ["Task", *columns]
    return Table(f"{marked(policy, mean['setup']['oracle'])}: by task", header, [*rows, line("Mean", mean, True)], note)


def _brief(cell: dict[str, Any] | None, interval: bool) -> str:
    if cell is None:
        return MISSING
    lines = [_percent(cell["rate"]), *([_span(cell["interval"])] if interval and cell["interval"] else [])]
    return _flagged("\n".join(lines + _error_count(cell)), cell["incomplete"])


def _error_count(cell: dict[str, Any]) -> list[str]:
    errors = cell.get("errors", 0) - cell.get("lost", 0)
    return [f"{errors} error{'s' if errors > 1 else ''}"] if errors else []


def _explained(table: Table) -> Table:
    incomplete = any(f"\n{INCOMPLETE}" in cell for row in table.rows for cell in row)
    return replace(table, note=f"{table.note} {INCOMPLETE_NOTE}") if incomplete else table


def _flagged(text: str, incomplete: bool) -> str:
    return f"{text}\n{INCOMPLETE}" if incomplete else text


def _percent(value: float | None, sign: str = "") -> str:
    return MISSING if value is None else f"{100 * value:{sign}.1f}"


def _span(interval: tuple[float, float], sign: str = "") -> str:
    return f"[{_percent(interval[0], sign)}, {_percent(interval[1], sign)}]"


def _p(value: float) -> str:
    return f"{value:.2g}" if value < 0.001 else f"{value:.3f}"


def _rows(about: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((marked(policy, row["setup"]["oracle"]), row) for policy, row in about["policies"].items())


def _rate(cell: dict[str, Any] | None, tasks: int) -> str:
    if cell is None:
        return MISSING
    lines = [_percent(cell["rate"])]
    if cell["interval"]:
        lines.append(_span(cell["interval"]))
        if "tasks" not in cell:
            lines.append(f"{cell['successes']}/{cell['episodes']}")
        elif cell["tasks"] < tasks:
            lines.append(f"{cell['tasks']} of {tasks} tasks")
    lines += _error_count(cell)
    if cell["lost"]:
        lines.append(f"{INCOMPLETE}: {cell['lost']} lost")
    return "\n".join(lines)


def _success(task: str, about: dict[str, Any]) -> Table:
    shifted, rows = shifted_variants(about), []
    for name, row in _rows(about):
        setup, ood = row["setup"], row["ood"]
        seen = ", ".join([setup["view"], *(f"{setup[key]} {key}" for key in ("masks", "depth") if setup[key])])
        training = setup.get("training") or {}
        if has_factors(training.get("shifts")):
            seen += ", trained with domain randomization"
        if "augment" in training:
            seen += f", augmented by {training['augment']}"
        overall = [_flagged(MISSING, any(cell["incomplete"] for cell in row["cells"].values()))] * 3
        if ood:
            overall = [
                _flagged(f"{_percent(ood['mean'])}\n{_span(ood['interval'])}", ood["incomplete"]),
                _flagged(_percent(ood["worst"]), ood["incomplete"]),
                _flagged(_percent(ood["retained"]), ood["retained_incomplete"]),
            ]
        rates = [_rate(row["cells"].get(variant), len(about.get("tasks", ()))) for variant in about["variants"]]
        rows.append([f"{name}\n{seen}", *rates, *(overall if shifted else [])])
    note = "Success in %, with 95% Wilson intervals."
    if "tasks" in about:
        note = f"Success in %, as a mean over {len(about['tasks'])} tasks, with 95% intervals stratified by task."
    if shifted:
        note += " Retained is the OOD mean as a share of ID."
    if any(_error_count(cell) for row in about["policies"].values() for cell in row["cells"].values()):
        note += " Errors count as failures."
    if "parts" in about:
        note += ' The variants with "only" or "without" serve the attribution, and are in no mean.'
    if left_out := about.get("left_out"):
        note += f" Left out, and in no mean, since this task and its cameras cannot show them: {', '.join(left_out)}."
    if any(row["setup"]["oracle"] for row in about["policies"].values()):
        note += f" {ORACLE_NOTE}"
    header = ["Policy", *about["variants"], *([OOD_MEAN, "Worst", "Retained"] if shifted else [])]
    if is_suite(about) or "parts" in about:  # Its many variants go down the page.
        header, *rows = map(list, zip(["Variant", *header[1:]], *rows, strict=True))
    return Table(task, header, rows, note)


def _means(task: str, about: dict[str, Any]) -> Table:
    rows = [
        [
            name,
            mean,
            _flagged(f"{_percent(ood['mean'])}\n{_span(ood['interval'])}", ood["incomplete"]),
            _flagged(f"{_percent(ood['worst'])}\n{ood['worst_variant']}", ood["incomplete"]),
            _flagged(_percent(ood["retained"]), ood["retained_incomplete"]),
        ]
        for name, row in _rows(about)
        if "means" in row
        for mean, ood in {OOD_MEAN: row["ood"], **row["means"]}.items()
        if ood
    ]
    note = (
        "Success in %, with 95% intervals. The OOD mean is over every shifted variant. A compound mean is over those "
        f"of several factors. An appearance mean leaves out those with any of {', '.join(GEOMETRIC)}. Retained is the "
        "mean as a share of ID."
    )
    return Table(f"{task}: means", ["Policy", "Mean", "Success", "Worst", "Retained"], rows, note, labels=2)


def _halving(row: dict[str, Any]) -> list[str]:
    if row["halving"] is None:
        return ["undefined: no success in ID", MISSING]
    top, estimate, (low, high) = row["severities"][-1], row["halving"]["severity"], row["halving"]["interval"]
    where = f"never, up to {top:g}" if estimate is None else f"{estimate:.2f}"
    if high is not None:
        return [where, f"[{low:g}, {high:g}]"]
    return [where, f"beyond {top:g}" if low == top else f"from {low:g} on"]


def _sweeps(task: str, about: dict[str, Any]) -> Table:
    rows = [
        [
            sweep["factor"],
            marked(policy, about["policies"][policy]["setup"]["oracle"]),
            *(_flagged(text, row["incomplete"]) for text in _halving(row)),
            str(row["seeds"]),
        ]
        for sweep in about.get("sweeps", [])
        for policy, row in sweep["policies"].items()
    ]
    note = (
        "The severity at which success first falls to half of ID's, between the levels that ran. The interval runs "
        "from the last level that is surely above half to the first that is surely not. If it has no end, success "
        "may never halve."
    )
    header = ["Factor", "Policy", "Success halves at", "95% interval", "Seeds"]
    return Table(f"{task}: breaking points", header, rows, note, labels=2)


def _messages(about: dict[str, Any], key: str) -> list[list[str]]:
    return [
        [name, variant, message, str(count)]
        for name, row in _rows(about)
        for variant, cell in row["cells"].items()
        for message, count in cell[key].items()
    ]


def _errors(task: str, about: dict[str, Any]) -> Table:
    note = "The policy raised, or returned no valid action. These episodes count as failures."
    header = ["Policy", "Variant", "Error", "Episodes"]
    return Table(f"{task}: errors", header, _messages(about, "error_messages"), note, labels=3)


def _lost(task: str, about: dict[str, Any]) -> Table:
    note = "These episodes are in no rate, so their cells are incomplete. The same command rolls them out again."
    header = ["Policy", "Variant", "Cause", "Episodes"]
    return Table(f"{task}: lost episodes", header, _messages(about, "lost_messages"), note, labels=3)


def _not_found(task: str, about: dict[str, Any]) -> Table:
    note, header = "These episodes count as failures.", ["Policy", "Variant", "Message", "Episodes"]
    return Table(f"{task}: prompts that found nothing", header, _messages(about, "not_found"), note, labels=3)


def _comparisons(task: str, about: dict[str, Any]) -> Table:
    names = dict(zip(about["policies"], dict(_rows(about)), strict=True))
    rows = [
        [
            names[c["policy"]],
            c["variant"],
            c["against_variant"] if c["against_policy"] == c["policy"] else names[c["against_policy"]],
            _difference(c),
            str(c["pairs"]),
            _p(c["p"]),
            _p(c["p_holm"]),
            _flagged(c["verdict"], c["incomplete"]),
        ]
        for c in about["comparisons"]
    ]
    note = (
        "Secondary results. Differences in points on the same scenes, with 95% intervals. p is McNemar's exact test. "
        "The verdict follows p after Holm's adjustment over this table alone, at 0.05; inconclusive is not equal."
    )
    header = ["Policy", "Variant", "Against", "Difference", "Pairs", "p", "Holm p", "Verdict"]
    return Table(f"{task}: paired differences by variant", header, rows, note, labels=3)


def iou_keys(tasks: Iterable[dict[str, Any]]) -> list[str]:
    """The robot's and the target's, and those of the further roles that these tasks' summaries have."""
    found = {
        key for about in tasks for row in about["policies"].values() for cell in row["cells"].values() for key in cell
    }
    return ["iou_robot", "iou_target", *(key for key in ("iou_goal", "iou_other") if key in found)]


def _diagnosis(task: str, about: dict[str, Any]) -> Table:
    stages, ious = [stage.name.lower() for stage in Stage], iou_keys([about])
    rows = [
        [
            name,
            _flagged(variant, cell["incomplete"]),
            *(MISSING if cell.get(key) is None else f"{cell[key]:.3f}" for key in ious),
            *(str(cell["stages"].get(stage, 0)) for stage in stages),
        ]
        for name, row in _rows(about)
        for variant, cell in row["cells"].items()
    ]
    note = (
        "Episodes by the furthest stage reached, and the mean IoU of the masks that the policy was shown. "
        "A low IoU points to perception; failures at a high IoU point to control."
    )
    header = [
        "Policy",
        "Variant",
        *(f"{key.removeprefix('iou_').capitalize()} IoU" for key in ious),
        *map(str.capitalize, stages),
    ]
    return Table(f"{task}: diagnosis", header, rows, note, labels=2)


def _methods(task: str, about: dict[str, Any]) -> Table:
    columns = list(dict.fromkeys(column for method in about["methods"].values() for column in method["cells"]))
    rows = [
        [
            f"{marked(name, method['oracle'])}\n{len(method['policies'])} seeds",
            *(
                _flagged(f"{_percent(c['rate'])}\n{_span(c['interval'])}", c["incomplete"])
                if (c := method["cells"].get(v))
                else MISSING
                for v in columns
            ),
        ]
        for name, method in about["methods"].items()
    ]
    note = "Success in %, with 95% intervals from a bootstrap over training seeds and episodes."
    return Table(f"{task}: methods", ["Method", *columns], rows, note)


def _method_comparisons(task: str, about: dict[str, Any]) -> Table:
    names = {name: marked(name, method["oracle"]) for name, method in about["methods"].items()}
    rows = [
        [
            names[c["method"]],
            c["variant"],
            names[c["against"]],
            _difference(c),
            _flagged(c["verdict"], c["incomplete"]),
        ]
        for c in about["method_comparisons"]
    ]
    note = "Differences in points, with 95% bootstrap intervals. Each verdict stands alone, without adjustment."
    return Table(
        f"{task}: differences between methods",
        ["Method", "Variant", "Against", "Difference", "Verdict"],
        rows,
        note,
        labels=3,
    )

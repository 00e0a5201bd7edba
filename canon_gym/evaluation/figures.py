"""The summary's success rates one by one, for CSV, for a logger and for the paper's table."""

from collections.abc import Iterator, Mapping
from typing import Any

from canon_gym.evaluation.scenes import OOD_MEAN
from canon_gym.evaluation.tables import ALL_TASKS, INCOMPLETE, marked, rate_cells


def sections(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Each task's summary, and then that of the mean over them."""
    return {**summary["tasks"], **({ALL_TASKS: summary["overall"]} if "overall" in summary else {})}


def rates(summary: Mapping[str, Any]) -> Iterator[tuple[str, str, str, dict[str, Any], dict[str, Any]]]:
    """Task, policy, variant or OOD mean, the policy's set-up, and the cell."""
    for task, about in sections(summary).items():
        for policy, row in about["policies"].items():
            for column, cell in rate_cells(row).items():
                yield task, policy, column, row["setup"], cell


def metrics(summary: Mapping[str, Any]) -> dict[str, float]:
    """An oracle or an incomplete figure says so in its key, so that it never joins the curve of a sound one."""
    found = {key: float(summary[key]) for key in ("episodes", "errors", "lost")}

    def add(place: str, name: str, value: float | None, cell: Mapping[str, Any]) -> None:
        if value is not None:
            for key, number in zip((name, "low", "high"), (value, *cell["interval"]), strict=True):
                found[f"{place}/{key}{f' ({INCOMPLETE})' if cell['incomplete'] else ''}"] = float(number)

    for task, policy, column, setup, cell in rates(summary):
        add(f"{task}/{marked(policy, setup['oracle'])}/{column}", "success", cell["rate"], cell)
    for c in summary["primary"]:
        first, second = map(marked, (c["policy"], c["against_policy"]), c["oracles"])
        place = f"{first}/{OOD_MEAN} against ID" if first == second else f"{first} against {second}/{c['variant']}"
        add(f"comparisons/{place}", "difference", c["difference"], c)
    return found

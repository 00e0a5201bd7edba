"""From episodes to the numbers of summary.json.

A policy's error is a failure. A lost episode is in no rate, and every figure that would have used it is `incomplete`.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from canon_gym.evaluation import statistics
from canon_gym.evaluation.overall import overall
from canon_gym.evaluation.scenes import OOD_MEAN, Cell, Scenes, shared_seeds, shifted_variants, success_rows
from canon_gym.evaluation.store import FORMAT, Run
from canon_gym.frames import ROLES, label_names
from canon_gym.ood_variants.shift import has_factors
from canon_gym.perception.scores import MASKS


def summarize(run: Run) -> dict[str, Any]:
    scenes = Scenes(run.setup["tasks"], run.records)
    tasks = {task: _task(about, scenes.cells[task], run.setup["groups"]) for task, about in scenes.tasks.items()}
    errors = sum(record["error"] is not None for record in run.records.values())
    lost = sum(record["lost"] for record in run.records.values())
    summary = {"format": FORMAT, "episodes": len(run.records), "errors": errors, "lost": lost, "tasks": tasks}
    return summary | ({"overall": overall(tasks, scenes, statistics.ALPHA)} if len(tasks) > 1 else {})


def _task(about: dict[str, Any], cells: dict[tuple[str, str], Cell], groups: Mapping[str, Sequence[str]]) -> dict:
    variants, policies = list(about["variants"]), list(about["policies"])
    shifted = shifted_variants(about)
    scored = {
        (policy, variant): {seed: r for seed, r in cells[policy, variant].items() if not r["lost"]}
        for policy in policies
        for variant in variants
    }
    incomplete = {key for key, cell in scored.items() if len(cell) < len(cells[key])}
    rows = {}
    for policy in policies:
        own = {v: _cell(scored[policy, v], cells[policy, v]) for v in variants if cells[policy, v]}
        ood = _ood(_scores([[scored[policy, v] for v in shifted]]), own, shifted)
        rows[policy] = {"setup": about["policies"][policy], "cells": own, "ood": ood}

    pairs = [((p, v), (p, "ID")) for p in policies for v in shifted if "ID" in variants]
    pairs += [((later, v), (earlier, v)) for earlier, later in combinations(policies, 2) for v in variants]
    comparisons = [
        found | {"incomplete": a in incomplete or b in incomplete}
        for a, b in pairs
        if (found := _compare(a, b, scored[a], scored[b]))
    ]
    for comparison, p in zip(comparisons, statistics.holm([c["p"] for c in comparisons]), strict=True):
        oracle = any(rows[comparison[side]]["setup"]["oracle"] for side in ("policy", "against_policy"))
        comparison |= {
            "p_holm": p,
            "verdict": _verdict(p <= statistics.ALPHA, comparison["difference"]),
            "oracle": oracle,
        }

    present = {method: members for method, members in groups.items() if set(members) <= set(policies)}
    columns = {variant: [variant] for variant in variants} | ({OOD_MEAN: shifted} if shifted else {})
    oracles = {policy: rows[policy]["setup"]["oracle"] for policy in policies}
    methods = _methods(present, columns, scored, incomplete, oracles)
    return {
        "horizon": about["horizon"],
        "variants": about["variants"],
        **({"left_out": about["left_out"]} if "left_out" in about else {}),
        "policies": rows,
        "comparisons": comparisons,
        **methods,
        **({"sweeps": sweeps} if (sweeps := _sweeps(about["variants"], policies, scored, incomplete)) else {}),
    }


def _sweeps(
    variants: dict[str, list],
    policies: list[str],
    scored: dict[tuple[str, str], Cell],
    incomplete: set[tuple[str, str]],
) -> list[dict]:
    """A sweep is ID and two or more variants of one factor that differ in severity alone, from whatever runs."""
    ladders: dict[str, dict[float, str]] = defaultdict(lambda: {0.0: "ID"})
    for variant, shifts in variants.items():
        if "ID" in variants and len(shifts) == 1 and has_factors(shifts) and isinstance(shifts[0]["severity"], float):
            ladders[json.dumps({**shifts[0], "severity": None})].setdefault(shifts[0]["severity"], variant)
    sweeps = []
    for ladder in (ladder for ladder in ladders.values() if len(ladder) > 2):
        levels, rows = sorted(ladder.items()), {}
        for policy in policies:
            # After a merge, a policy may have run only some of the levels.
            own = {severity: cell for severity, variant in levels if (cell := scored[policy, variant])}
            if 0 in own and len(own) > 1 and (scores := _scores([[cell] for cell in own.values()])).size:
                found = statistics.halving(list(own), scores)
                rows[policy] = {"severities": list(own), "seeds": scores.shape[1], "halving": found and found._asdict()}
                rows[policy]["incomplete"] = any((policy, variant) in incomplete for _, variant in levels)
        sweeps.append({"factor": variants[levels[1][1]][0]["factor"], "levels": levels, "policies": rows})
    for sweep in [s for s in sweeps if sum(other["factor"] == s["factor"] for other in sweeps) > 1]:
        sweep["factor"] += f" (as in {sweep['levels'][-1][1]})"
    return sweeps


def _cell(scored: Cell, attempted: Cell) -> dict[str, Any]:
    successes, episodes = sum(record["success"] for record in scored.values()), len(scored)
    roles = [name for name in label_names(ROLES) if any(f"iou_{name}" in record for record in attempted.values())]
    masks = dict.fromkeys([*MASKS, *roles])
    ious = {mask: [v for r in scored.values() if (v := r.get(f"iou_{mask}")) is not None] for mask in masks}
    return {
        "successes": successes,
        "episodes": episodes,
        "errors": sum(record["error"] is not None for record in attempted.values()),
        "lost": len(attempted) - episodes,
        "incomplete": len(attempted) > episodes,
        "error_messages": dict(Counter(r["error"] for r in scored.values() if r["error"]).most_common(3)),
        "lost_messages": dict(Counter(r["error"] for r in attempted.values() if r["lost"]).most_common(3)),
        "not_found": dict(Counter(r["not_found"] for r in scored.values() if "not_found" in r).most_common(3)),
        "rate": successes / episodes if episodes else None,
        "interval": statistics.wilson(successes, episodes) if episodes else None,
        "stages": dict(Counter(record["stage"] for record in scored.values())),
        **{f"iou_{mask}": float(np.mean(values)) if values else None for mask, values in ious.items()},
    }


def _scores(rows: Sequence[Sequence[Cell]]) -> np.ndarray:
    """(rows, shared seeds): success, averaged over each row's cells."""
    return success_rows(rows, shared_seeds([cell for row in rows for cell in row]))


def _ood(scores: np.ndarray, cells: dict[str, dict[str, Any]], shifted: list[str]) -> dict[str, Any] | None:
    if not scores.size:
        return None
    mean, worst = float(scores.mean()), min(shifted, key=lambda variant: cells[variant]["rate"])
    in_distribution = cells.get("ID", {}).get("rate")
    incomplete = any(cells[variant]["incomplete"] for variant in shifted)
    return {
        "mean": mean,
        "interval": statistics.wilson(float(scores.sum()), scores.size),
        "seeds": scores.size,
        "worst": cells[worst]["rate"],
        "worst_variant": worst,
        "retained": mean / in_distribution if in_distribution else None,
        "incomplete": incomplete,
        "retained_incomplete": incomplete or cells.get("ID", {}).get("incomplete", False),
    }


def _compare(name: tuple[str, str], against: tuple[str, str], first: Cell, second: Cell) -> dict[str, Any] | None:
    ours, theirs = _scores([[first], [second]])
    if not (pairs := len(ours)):
        return None
    gains, losses = int((ours > theirs).sum()), int((ours < theirs).sum())
    return {
        **dict(zip(("policy", "variant", "against_policy", "against_variant"), name + against, strict=True)),
        "pairs": pairs,
        "gains": gains,
        "losses": losses,
        "difference": (gains - losses) / pairs,
        "interval": statistics.paired_interval(gains, losses, pairs),
        "p": statistics.mcnemar(gains, losses),
    }


def _verdict(real: bool, difference: float) -> str:
    return "inconclusive" if not real else "higher" if difference > 0 else "lower"


def _methods(
    groups: Mapping[str, Sequence[str]],
    columns: dict[str, list[str]],
    scored: dict[tuple[str, str], Cell],
    incomplete: set[tuple[str, str]],
    oracle: dict[str, bool],
) -> dict[str, Any]:
    def lacks(members: Sequence[str], column: str) -> bool:
        return any((policy, variant) in incomplete for policy in members for variant in columns[column])

    def table(members: Sequence[str], column: str) -> np.ndarray:
        return _scores([[scored[policy, variant] for variant in columns[column]] for policy in members])

    methods = {}
    for method, members in groups.items():
        tables = {column: table(members, column) for column in columns}
        cells = {
            column: {
                "rate": float(t.mean()),
                "interval": statistics.seeds_interval(t),
                "episodes": t.shape[1],
                "incomplete": lacks(members, column),
            }
            for column, t in tables.items()
            if t.shape[1] > 1
        }
        methods[method] = {"policies": members, "oracle": any(oracle[m] for m in members), "cells": cells}

    comparisons = []
    for earlier, later in combinations(groups, 2):
        for column in columns:
            first, second = np.split(table([*groups[later], *groups[earlier]], column), [len(groups[later])])
            if first.shape[1] > 1:
                low, high = statistics.seeds_difference_interval(first, second)
                difference = float(first.mean() - second.mean())
                comparisons.append(
                    {
                        "method": later,
                        "against": earlier,
                        "variant": column,
                        "difference": difference,
                        "interval": (low, high),
                        "verdict": _verdict(low > 0 or high < 0, difference),
                        "oracle": methods[later]["oracle"] or methods[earlier]["oracle"],
                        "incomplete": lacks([*groups[later], *groups[earlier]], column),
                    }
                )
    return {"methods": methods, "method_comparisons": comparisons}

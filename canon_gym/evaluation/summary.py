"""From episodes to the numbers of summary.json.

A policy's error is a failure. A lost episode is in no rate, and every figure that would have used it is `incomplete`.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from canon_gym.evaluation import statistics
from canon_gym.evaluation.attribution import costs
from canon_gym.evaluation.comparisons import primary, secondary_alpha
from canon_gym.evaluation.methods import method_summary
from canon_gym.evaluation.overall import overall
from canon_gym.evaluation.scenes import OOD_MEAN, Cell, Scenes, means, shared_seeds, shifted_variants, success_rows
from canon_gym.evaluation.sequential import looks
from canon_gym.evaluation.store import FORMAT, Run
from canon_gym.frames import ROLES, label_names
from canon_gym.ood_variants.shift import has_factors
from canon_gym.perception.scores import MASKS


def summarize(run: Run) -> dict[str, Any]:
    setup, scenes, alpha = run.setup, Scenes(run.setup["tasks"], run.records), secondary_alpha(run.setup)
    tasks = {task: _task(about, scenes.cells[task], alpha) for task, about in scenes.tasks.items()}
    for task, about in tasks.items():
        about |= method_summary(setup["groups"], about, scenes, [task])
    errors = sum(record["error"] is not None for record in run.records.values())
    lost = sum(record["lost"] for record in run.records.values())
    summary = {"format": FORMAT, "episodes": len(run.records), "errors": errors, "lost": lost, "tasks": tasks}
    summary["primary"] = primary(scenes, setup)
    if len(tasks) > 1:
        mean = overall(tasks, scenes, alpha)
        summary["overall"] = mean | method_summary(setup["groups"], mean, scenes, list(tasks))
    if setup.get("stop_early"):
        summary["stop_early"] = {"budget": setup["episodes"], "looks": looks(setup["episodes"])}
    return summary | ({"curves": setup["curves"]} if setup.get("curves") else {})


def _task(about: dict[str, Any], cells: dict[tuple[str, str], Cell], alpha: float) -> dict:
    """`alpha` is the nominal level of its intervals and tests, which is lower after early stopping."""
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
        own = {v: _cell(scored[policy, v], cells[policy, v], alpha) for v in variants if cells[policy, v]}
        found = {
            mean: _ood(_scores([[scored[policy, v] for v in among]]), own, among, alpha)
            for mean, among in means(about).items()
        }
        rows[policy] = {"setup": about["policies"][policy], "cells": own, "ood": found.pop(OOD_MEAN)}
        rows[policy] |= {"means": found} if found else {}

    pairs = [((p, v), (p, "ID")) for p in policies for v in shifted if "ID" in variants]
    main = [variant for variant in variants if variant == "ID" or variant in shifted]
    pairs += [((later, v), (earlier, v)) for earlier, later in combinations(policies, 2) for v in main]

    def compare(a: tuple[str, str], b: tuple[str, str]) -> dict[str, Any] | None:
        found = _compare(a, b, scored[a], scored[b], alpha)
        return found and found | {"incomplete": a in incomplete or b in incomplete}

    comparisons = [each for a, b in pairs if (each := compare(a, b))]
    for comparison, p in zip(comparisons, statistics.holm([c["p"] for c in comparisons]), strict=True):
        oracle = any(rows[comparison[side]]["setup"]["oracle"] for side in ("policy", "against_policy"))
        comparison |= {
            "p_holm": p,
            "verdict": statistics.verdict(p <= statistics.ALPHA, comparison["difference"]),
            "oracle": oracle,
        }

    sweeps = _sweeps(about["variants"], policies, scored, incomplete, alpha)
    return {
        "horizon": about["horizon"],
        "variants": about["variants"],
        **({"left_out": about["left_out"]} if "left_out" in about else {}),
        "policies": rows,
        "comparisons": comparisons,
        **({"sweeps": sweeps} if sweeps else {}),
        **({"parts": parts, "attribution": costs(parts, rows, compare)} if (parts := about.get("parts")) else {}),
    }


def _sweeps(
    variants: dict[str, list],
    policies: list[str],
    scored: dict[tuple[str, str], Cell],
    incomplete: set[tuple[str, str]],
    alpha: float,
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
                found = statistics.halving(list(own), scores, alpha)
                rows[policy] = {"severities": list(own), "seeds": scores.shape[1], "halving": found and found._asdict()}
                rows[policy]["incomplete"] = any((policy, variant) in incomplete for _, variant in levels)
        sweeps.append({"factor": variants[levels[1][1]][0]["factor"], "levels": levels, "policies": rows})
    for sweep in [s for s in sweeps if sum(other["factor"] == s["factor"] for other in sweeps) > 1]:
        sweep["factor"] += f" (as in {sweep['levels'][-1][1]})"
    return sweeps


def _cell(scored: Cell, attempted: Cell, alpha: float) -> dict[str, Any]:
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
        "interval": statistics.wilson(successes, episodes, alpha) if episodes else None,
        "stages": dict(Counter(record["stage"] for record in scored.values())),
        **{f"iou_{mask}": float(np.mean(values)) if values else None for mask, values in ious.items()},
    }


def _scores(rows: Sequence[Sequence[Cell]]) -> np.ndarray:
    """(rows, shared seeds): success, averaged over each row's cells."""
    return success_rows(rows, shared_seeds([cell for row in rows for cell in row]))


def _ood(
    scores: np.ndarray, cells: dict[str, dict[str, Any]], shifted: list[str], alpha: float
) -> dict[str, Any] | None:
    if not scores.size:
        return None
    mean, worst = float(scores.mean()), min(shifted, key=lambda variant: cells[variant]["rate"])
    in_distribution = cells.get("ID", {}).get("rate")
    incomplete = any(cells[variant]["incomplete"] for variant in shifted)
    return {
        "mean": mean,
        "interval": statistics.wilson(float(scores.sum()), scores.size, alpha),
        "seeds": scores.size,
        "worst": cells[worst]["rate"],
        "worst_variant": worst,
        "retained": mean / in_distribution if in_distribution else None,
        **{key: sum(cells[variant][key] for variant in shifted) for key in ("errors", "lost")},
        "incomplete": incomplete,
        "retained_incomplete": incomplete or cells.get("ID", {}).get("incomplete", False),
    }


def _compare(
    name: tuple[str, str], against: tuple[str, str], first: Cell, second: Cell, alpha: float
) -> dict[str, Any] | None:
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
        "interval": statistics.paired_interval(gains, losses, pairs, alpha),
        "p": min(statistics.mcnemar(gains, losses) * (statistics.ALPHA / alpha), 1.0),
    }

"""The mean over a run's tasks, each with equal weight, in the shape of one task's summary."""

from typing import Any

from canon_gym.evaluation.scenes import OOD_MEAN, Scenes, means, shifted_variants


def overall(tasks: dict[str, Any], scenes: Scenes, alpha: float) -> dict[str, Any]:
    """A column's mean is over the tasks that have the variant. A policy that lacks one of those gets no mean."""
    columns = dict.fromkeys(v for about in tasks.values() for v in ["ID", *shifted_variants(about)])
    variants = {
        v: each[0] for v in columns if (each := [t["variants"][v] for t in tasks.values() if v in t["variants"]])
    }
    rows = {}
    for policy in dict.fromkeys(policy for about in tasks.values() for policy in about["policies"]):
        own = {task: about["policies"][policy] for task, about in tasks.items() if policy in about["policies"]}
        cells = {v: cell for v in variants if (cell := _cell(own, scenes, policy, v, alpha))}
        setups = [row["setup"] for row in own.values()]
        setup: dict[str, Any] = {
            key: " or ".join(dict.fromkeys(str(each[key]) for each in setups if each[key])) or None
            for key in ("view", "renderer")
        }
        for key in ("masks", "depth"):
            sources = list(dict.fromkeys(each[key] for each in setups))
            setup[key] = sources[0] if len(sources) == 1 else "each task's"
        setup["oracle"] = any(each["oracle"] for each in setups)
        rows[policy] = {"setup": setup, "cells": cells, "ood": _ood(cells, scenes, policy, OOD_MEAN, alpha)}
        if others := [mean for about in tasks.values() for mean in means(about) if mean != OOD_MEAN]:
            rows[policy]["means"] = {mean: _ood(cells, scenes, policy, mean, alpha) for mean in dict.fromkeys(others)}
    return {"tasks": list(tasks), "variants": variants, "policies": rows}


def _cell(rows: dict[str, Any], scenes: Scenes, policy: str, variant: str, alpha: float) -> dict[str, Any] | None:
    cells = [row["cells"][variant] for row in rows.values() if variant in row["cells"]]
    if len(cells) < sum(variant in about["variants"] for about in scenes.tasks.values()):
        return None
    counts = {key: sum(cell[key] for cell in cells) for key in ("successes", "episodes", "errors", "lost")}
    mean = _mean(scenes, policy, variant, alpha) or {"rate": None, "interval": None}
    return {**counts, **mean, "tasks": len(cells), "incomplete": counts["lost"] > 0}


def _mean(scenes: Scenes, policy: str, column: str, alpha: float) -> dict[str, Any] | None:
    sample = scenes.sample((policy, column))
    if sample is None or len(sample.tasks) < sum(bool(scenes.variants(task, column)) for task in scenes.tasks):
        return None
    rate = sample.rate()
    return {"rate": float(rate.mean), "interval": tuple(map(float, rate.interval(alpha))), "scenes": sample.scenes}


def _ood(cells: dict[str, Any], scenes: Scenes, policy: str, column: str, alpha: float) -> dict[str, Any] | None:
    if not (mean := _mean(scenes, policy, column, alpha)):
        return None
    among = {variant for task in scenes.tasks for variant in scenes.variants(task, column)}
    shifted = {variant: cell for variant, cell in cells.items() if variant in among}
    worst, incomplete = min(shifted, key=lambda v: shifted[v]["rate"]), any(c["incomplete"] for c in shifted.values())
    # ID and the mean must be over the same tasks.
    alike = all(
        bool(scenes.variants(task, column)) == ("ID" in each["variants"]) for task, each in scenes.tasks.items()
    )
    in_distribution = cells.get("ID", {}) if alike else {}
    return {
        "mean": mean["rate"],
        "interval": mean["interval"],
        "seeds": mean["scenes"],
        "worst": shifted[worst]["rate"],
        "worst_variant": worst,
        "retained": mean["rate"] / in_distribution["rate"] if in_distribution.get("rate") else None,
        **{key: sum(cell[key] for cell in shifted.values()) for key in ("errors", "lost")},
        "incomplete": incomplete,
        "retained_incomplete": incomplete or in_distribution.get("incomplete", False),
    }

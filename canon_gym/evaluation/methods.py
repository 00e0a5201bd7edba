"""Methods, each a group of policies that are its training seeds, on one task or as a mean over several."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from canon_gym.evaluation.scenes import OOD_MEAN, Scenes
from canon_gym.evaluation.statistics import seeds_difference_interval, seeds_interval, verdict


def method_summary(
    groups: Mapping[str, Sequence[str]], about: Mapping[str, Any], scenes: Scenes, tasks: Sequence[str]
) -> dict[str, Any]:
    """`about` has the variants and policies of these tasks. An episode is a seed's mean over them."""
    rows = about["policies"]
    groups = {method: members for method, members in groups.items() if set(members) <= set(rows)}
    columns = {
        column: among
        for column in [*about["variants"], OOD_MEAN]
        if (among := [task for task in tasks if scenes.variants(task, column)])
    }

    def lacks(members: Sequence[str], column: str) -> bool:
        cells = [scenes.cells[t][p, v] for t in columns[column] for p in members for v in scenes.variants(t, column)]
        return any(record["lost"] for cell in cells for record in cell.values())

    def table(members: Sequence[str], column: str) -> np.ndarray:
        """(members, the seeds that all their tasks share)."""
        sample = scenes.sample(*((policy, column) for policy in members), tasks=columns[column])
        if sample is None or sample.tasks != columns[column]:
            return np.empty((len(members), 0))
        scores = sample.weights @ sample.scores
        return scores[:, np.isfinite(scores[0])]

    methods = {}
    for method, members in groups.items():
        tables = {column: table(members, column) for column in columns}
        cells = {
            column: {
                "rate": float(t.mean()),
                "interval": seeds_interval(t),
                "episodes": t.shape[1],
                "incomplete": lacks(members, column),
            }
            for column, t in tables.items()
            if t.shape[1] > 1
        }
        methods[method] = {
            "policies": members,
            "oracle": any(rows[m]["setup"]["oracle"] for m in members),
            "cells": cells,
        }

    comparisons = []
    for earlier, later in combinations(groups, 2):
        for column in columns:
            first, second = np.split(table([*groups[later], *groups[earlier]], column), [len(groups[later])])
            if first.shape[1] > 1:
                low, high = seeds_difference_interval(first, second)
                difference = float(first.mean() - second.mean())
                comparisons.append(
                    {
                        "method": later,
                        "against": earlier,
                        "variant": column,
                        "difference": difference,
                        "interval": (low, high),
                        "verdict": verdict(low > 0 or high < 0, difference),
                        "oracle": methods[later]["oracle"] or methods[earlier]["oracle"],
                        "incomplete": lacks([*groups[later], *groups[earlier]], column),
                    }
                )
    return {"methods": methods, "method_comparisons": comparisons}

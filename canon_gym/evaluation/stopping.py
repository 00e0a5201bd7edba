"""Which episodes a run still needs. With early stopping that follows from its records alone, read in seed order."""

from collections.abc import Mapping
from typing import Any

from canon_gym.evaluation.comparisons import analysis_at
from canon_gym.evaluation.plan import Episode
from canon_gym.evaluation.scenes import Scenes
from canon_gym.evaluation.sequential import looks


def next_episodes(setup: Mapping[str, Any], records: Mapping[Episode, dict[str, Any]]) -> list[Episode]:
    """All that are missing, or with early stopping those up to the next look. None are left once the run is whole.

    Every cell has the same seeds. A policy's episodes come together, so that its batches are full. A policy stops
    once all its comparisons are decided, and one that is in none runs the whole budget.
    """
    if not setup.get("stop_early"):
        return _missing(setup, records, setup["episodes"], set())
    scenes, undecided = Scenes(setup["tasks"], records), list(setup["compare"])
    for count in looks(setup["episodes"]):
        stopped = {name for pair in setup["compare"] for name in pair} - {name for pair in undecided for name in pair}
        if missing := _missing(setup, records, count, stopped):
            return missing
        undecided = [pair for pair in undecided if not analysis_at(scenes, setup, pair, count).decided]
    return []


def _missing(setup: Mapping[str, Any], records: Mapping[Episode, Any], count: int, stopped: set[str]) -> list[Episode]:
    return [
        episode
        for task, about in setup["tasks"].items()
        for policy in about["policies"]
        if policy not in stopped
        for seed in range(setup["seed"], setup["seed"] + count)
        for variant in about["variants"]
        if (episode := Episode(task, policy, variant, seed)) not in records
    ]

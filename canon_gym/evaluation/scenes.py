"""A run's scores by scene. The variants of one seed are correlated, so a scene is the unit of every mean over them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from canon_gym.evaluation.stratified import Estimate, estimate
from canon_gym.ood_variants.shift import has_factors

OOD_MEAN = "OOD mean"
GEOMETRIC = ("camera-pose", "field-of-view", "look-alikes")
"""The factors that no change of appearance undoes: they move the image, or add objects that pass for the target."""
_MEANS = {
    OOD_MEAN: (False, ()),
    "Appearance mean": (False, GEOMETRIC),
    "Compound mean": (True, ()),
    "Compound appearance mean": (True, GEOMETRIC),
}
"""Whether each is over compound shifts only, and the factors whose variants it leaves out."""

Cell = dict[int, dict[str, Any]]
"""Records by seed."""
Side = tuple[str, str]
"""A policy, and a variant or a mean such as `OOD_MEAN`."""


def shifted_variants(about: Mapping[str, Any]) -> list[str]:
    """Those of a task that make its OOD mean: all but ID, and those that only serve an attribution."""
    parts = {name for each in about.get("parts", {}).values() for names in each.values() for name in names.values()}
    return [variant for variant in about["variants"] if variant != "ID" and variant not in parts]


def means(about: Mapping[str, Any]) -> dict[str, list[str]]:
    """The variants of each mean that a task has. It has only the OOD mean, unless a variant has several factors."""
    factors = {
        variant: [shift["factor"] for shift in about["variants"][variant] if has_factors([shift])]
        for variant in shifted_variants(about)
    }
    if all(len(names) < 2 for names in factors.values()):
        return {OOD_MEAN: list(factors)}
    return {
        mean: [v for v, names in factors.items() if (len(names) > 1 or not compound) and set(names).isdisjoint(without)]
        for mean, (compound, without) in _MEANS.items()
    }


def shared_seeds(cells: Sequence[Cell]) -> list[int]:
    """Those that every cell has, with one and the same scene."""
    first = cells[0] if cells else {}
    return [s for s in first if all(s in cell and cell[s]["init_hash"] == first[s]["init_hash"] for cell in cells)]


def success_rows(rows: Sequence[Sequence[Cell]], seeds: Sequence[int]) -> np.ndarray:
    """(rows, seeds): success, averaged over each row's cells."""
    return np.array([[sum(cell[seed]["success"] for cell in row) / len(row) for seed in seeds] for row in rows])


class Sample(NamedTuple):
    scores: np.ndarray
    """(sides, strata, seeds), NaN where a stratum lacks the seed. Tasks with the very same scenes are one stratum."""
    weights: np.ndarray
    tasks: list[str]
    scenes: int
    incomplete: bool
    errors: int
    """How many of its episodes failed with a policy's error."""

    def rate(self, side: int = 0) -> Estimate:
        return estimate(self.scores[side], False, self.weights)

    def difference(self) -> Estimate:
        return estimate(self.scores[0] - self.scores[1], True, self.weights)


class Scenes:
    def __init__(self, tasks: Mapping[str, Any], records: Mapping[Any, dict[str, Any]]) -> None:
        self.tasks = tasks
        self.cells: dict[str, dict[Side, Cell]] = defaultdict(lambda: defaultdict(dict))
        """By task. Lost episodes are among them."""
        for episode, record in sorted(records.items()):
            self.cells[episode.task][episode.policy, episode.variant][episode.seed] = record

    def variants(self, task: str, column: str) -> list[str]:
        about = self.tasks[task]
        if column in about["variants"] and column != OOD_MEAN:
            return [column]
        return means(about).get(column, []) if column in _MEANS else []

    def sample(self, *sides: Side, below: float = np.inf, tasks: Sequence[str] = ()) -> Sample | None:
        """The scenes that all sides share, with seeds `below` this one, over the tasks that ran all sides."""
        strata: dict[tuple, list[np.ndarray]] = defaultdict(list)
        used, incomplete, errors = [], False, 0
        for task in tasks or self.tasks:
            ran = [[self.cells[task][policy, v] for v in self.variants(task, column)] for policy, column in sides]
            if not all(row and all(row) for row in ran):
                continue
            incomplete |= any(r["lost"] and s < below for row in ran for cell in row for s, r in cell.items())
            rows = [[{s: r for s, r in cell.items() if s < below and not r["lost"]} for cell in row] for row in ran]
            if seeds := shared_seeds([cell for row in rows for cell in row]):
                strata[tuple((seed, rows[0][0][seed]["init_hash"]) for seed in seeds)].append(success_rows(rows, seeds))
                used.append(task)
                errors += sum(cell[seed]["error"] is not None for row in rows for cell in row for seed in seeds)
        if not strata:
            return None
        places = {seed: at for at, seed in enumerate(sorted({seed for scenes in strata for seed, _ in scenes}))}
        scores = np.full((len(sides), len(strata), len(places)), np.nan)
        for index, (scenes, alike) in enumerate(strata.items()):
            scores[:, index, [places[seed] for seed, _ in scenes]] = np.mean(alike, axis=0)
        weights = np.array([len(alike) for alike in strata.values()]) / len(used)
        return Sample(scores, weights, used, sum(map(len, strata)), incomplete, errors)

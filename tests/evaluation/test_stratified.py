"""Level, coverage and power of the primary comparisons, by simulation: with early stopping, and with several tasks."""

import numpy as np
import pytest
from scipy import special

from canon_gym.evaluation import statistics
from canon_gym.evaluation.power import Design, variance_of
from canon_gym.evaluation.sequential import levels
from canon_gym.evaluation.stratified import estimate

pytestmark = pytest.mark.once

RUNS = 4000
SLACK = 0.007
"""Two standard errors of a share of 5% in that many runs."""


def scores(rates, seeds, rng, variants=3, within=0.5, across=0.0):
    """(runs, tasks, seeds), each a mean over variants. `within` correlates a scene's variants, and `across` tasks."""
    shape = (RUNS, len(rates), seeds, variants)
    noise = np.sqrt(1 - within) * rng.standard_normal(shape, np.float32) if within < 1 else np.zeros(shape, np.float32)
    noise += np.sqrt(within * (1 - across)) * rng.standard_normal((*shape[:3], 1), np.float32)
    noise += np.sqrt(within * across) * rng.standard_normal((RUNS, 1, seeds, 1), np.float32)
    return (noise < special.ndtri(rates)[:, None, None]).mean(axis=-1)


def misses(found, truth, alpha=0.05):
    low, high = found.interval(alpha)
    return (truth < low - 1e-9) | (truth > high + 1e-9)


def stopped(gaps, truth, alpha=0.05):
    """For each run: whether it decided, after how many seeds, and whether its last interval misses."""
    decided, used, missed = np.zeros(RUNS, bool), np.zeros(RUNS), np.zeros(RUNS, bool)
    for count, level in levels(gaps.shape[-1], alpha).items():
        found = estimate(gaps[~decided, :, :count], True)
        used[~decided], missed[~decided] = count, misses(found, truth, level)
        decided[~decided] = found.p <= level
    return decided, used, missed


CASES = {
    "8 scenes whose variants end alike": ([0.5], 8, {"within": 1}),
    "one task": ([0.6], 50, {}),
    "one task near the ceiling": ([0.93], 30, {"within": 0.1}),
    "ten unlike tasks": (np.linspace(0.05, 0.95, 10), 20, {}),
    "fifty tasks of 3 scenes": (np.linspace(0.05, 0.95, 50), 3, {"within": 1}),
    "tasks near the ceiling": ([0.97] * 5, 30, {"within": 1}),
    "tasks that share their luck": ([0.4, 0.5, 0.6, 0.7], 40, {"within": 0.9, "across": 0.8}),
}


@pytest.mark.parametrize(("rates", "seeds", "keywords"), CASES.values(), ids=CASES)
def test_level_and_coverage(rates, seeds, keywords):
    rng, rates = np.random.default_rng(0), np.array(rates)
    first = scores(rates, seeds, rng, **keywords)
    # One variant against a mean of three, as ID is: the difference is skewed. Only the mean over tasks is equal.
    equal = first - scores(rates[::-1], seeds, rng, **keywords | {"variants": 1})
    unequal, gap = first - scores(0.7 * rates, seeds, rng, **keywords), 0.3 * rates.mean()
    faults = {
        "level": (estimate(equal, True).p <= 0.05).mean(),
        "level, stopping early": stopped(equal, 0)[0].mean(),
        "rate": misses(estimate(first, False), rates.mean()).mean(),
        "gap": misses(estimate(unequal, True), gap).mean(),
        "gap, stopping early": stopped(unequal, gap)[2].mean(),
    }
    print(faults)
    assert max(faults.values()) <= 0.05 + SLACK, faults


def test_obrien_and_flemings_published_constant():
    assert -special.ndtri(levels(100, 0.05)[100] / 2) == pytest.approx(2.087, abs=0.002)


@pytest.mark.parametrize(("tasks", "variants"), [(1, 1), (1, 3), (5, 1)])
def test_a_planned_budget_has_its_power_and_early_stopping_keeps_it(tasks, variants):
    rng, budget = np.random.default_rng(1), Design(tasks).episodes(0.1, variance_of(0.7, 0.8, variants))
    base, ten, twenty = (scores(np.full(tasks, rate), budget, rng, variants, 0) for rate in (0.7, 0.8, 0.9))
    fixed, sequential = (estimate(ten - base, True).p <= 0.05).mean(), stopped(ten - base, 0.1)[0].mean()
    decided, used, _ = stopped(twenty - base, 0.2)
    print(budget, fixed, sequential, used.mean() / budget, (used <= -(-budget // 2)).mean())
    assert fixed == pytest.approx(0.8, abs=0.03)
    assert sequential >= fixed - 0.05
    assert decided.mean() > 0.99 and used.mean() <= budget / 2


def test_a_cell_covers_wherever_its_run_stopped():
    rng = np.random.default_rng(2)
    first, second = (scores(np.array([rate]), 100, rng, 1) for rate in (0.8, 0.55))
    used = stopped(first - second, 0.25)[1].astype(int)
    successes = first[:, 0].cumsum(axis=1)[range(RUNS), used - 1]
    low, high = np.transpose([statistics.wilson(*each, 0.005) for each in zip(successes, used.tolist(), strict=True)])
    assert ((low <= 0.8) & (high >= 0.8)).mean() >= 0.95


def test_the_smallest_gap_needs_the_budget():
    gap = Design().smallest_gap(0.7, 100)
    assert Design().episodes(gap, variance_of(0.7, 0.7 + gap)) == pytest.approx(100, abs=1)
    assert Design().smallest_gap(0.5, 3) is None
    assert Design(stop_early=True).episodes(0.1, 0.37) > Design().episodes(0.1, 0.37)

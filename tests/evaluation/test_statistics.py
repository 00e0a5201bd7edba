"""Coverage and level, by simulation and, where it can be had, exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from canon_gym.evaluation import statistics

pytestmark = pytest.mark.once


def covers(interval, truth):
    return interval[0] - 1e-12 <= truth <= interval[1] + 1e-12


def test_known_values():
    assert statistics.wilson(45, 50) == pytest.approx((0.7864, 0.9565), abs=1e-4)
    assert statistics.wilson(50, 50) == pytest.approx((0.9287, 1), abs=1e-4)
    assert statistics.mcnemar(9, 1) == pytest.approx(22 / 1024)
    assert statistics.mcnemar(0, 0) == 1
    assert statistics.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert statistics.holm([]) == []


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_lies_between_p_and_bonferroni_and_keeps_the_order(p):
    adjusted = np.array(statistics.holm(p))
    assert (adjusted >= p).all()
    assert (adjusted <= np.minimum(np.multiply(p, len(p)), 1)).all()
    assert (np.diff(adjusted[np.argsort(p)]) >= 0).all()


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 60))
def test_a_paired_interval_holds_its_estimate_and_mirrors(gains, losses, ties):
    pairs = gains + losses + ties
    low, high = statistics.paired_interval(gains, losses, pairs)
    assert -1 <= low <= (gains - losses) / pairs <= high <= 1
    assert statistics.paired_interval(losses, gains, pairs) == pytest.approx((-high, -low))


@pytest.mark.parametrize("n", [20, 50, 200])
def test_wilson_covers(n):
    intervals = [statistics.wilson(k, n) for k in range(n + 1)]
    coverage = [
        stats.binom.pmf(range(n + 1), n, p) @ [covers(interval, p) for interval in intervals]
        for p in np.linspace(0.02, 0.98, 97)
    ]
    assert np.mean(coverage) == pytest.approx(0.95, abs=0.007)
    assert min(coverage) > 0.9


@pytest.mark.parametrize("n", [20, 50, 200])
@pytest.mark.parametrize(("gain", "loss"), [(0.01, 0.01), (0.1, 0.1), (0.3, 0.3), (0, 0.1), (0.05, 0.4), (0, 0.9)])
def test_the_paired_interval_covers_and_the_test_holds_its_level(n, gain, loss):
    draws = np.random.default_rng(0).multinomial(n, [gain, loss, 1 - gain - loss], 20_000)[:, :2]
    outcomes, counts = np.unique(draws, axis=0, return_counts=True)
    shares = counts / counts.sum()
    assert shares @ [covers(statistics.paired_interval(*pair, n), gain - loss) for pair in outcomes] > 0.935
    if gain == loss:
        assert shares @ [statistics.mcnemar(*pair) <= 0.05 for pair in outcomes.tolist()] <= 0.05


def test_holm_holds_the_level_of_a_family():
    discordant = np.random.default_rng(0).binomial(30, 0.5, (2000, 12))
    p = np.array([statistics.mcnemar(gains, 30 - gains) for gains in range(31)])[discordant]
    assert (p.min(axis=1) <= 0.05).mean() > 0.3
    assert np.mean([min(statistics.holm(family)) <= 0.05 for family in p]) <= 0.05


def method(rng, scenes, seeds, skill, spread):
    """Success depends on how hard the scene is, and on how good the training seed was."""
    chance = special.expit(skill + scenes + spread * rng.standard_normal((seeds, 1)))
    return (rng.random(chance.shape) < chance).astype(float)


def true_rate(skill, spread):
    return special.expit(skill + np.hypot(1.5, spread) * stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))).mean()


@pytest.mark.parametrize("skill", [0, 3])
def test_the_ood_mean_covers_though_variants_share_scenes(skill):
    rng = np.random.default_rng(0)
    totals = [method(rng, 1.5 * rng.standard_normal(50), 3, skill, 0).mean(axis=0).sum() for _ in range(400)]
    assert np.mean([covers(statistics.wilson(total, 50), true_rate(skill, 0)) for total in totals]) > 0.94


@pytest.mark.parametrize(("seeds", "skill", "spread"), [(3, 0, 0), (3, 0, 1), (3, 3, 1), (8, 1, 1)])
def test_the_bootstrap_over_training_seeds_covers(seeds, skill, spread, monkeypatch):
    monkeypatch.setattr(statistics, "_RESAMPLES", 400)
    rng, rates, gaps, widths = np.random.default_rng(0), [], [], []
    for _ in range(300):
        scenes = 1.5 * rng.standard_normal(50)
        first, second = (method(rng, scenes, seeds, level, spread) for level in (skill, skill - 1))
        interval = statistics.seeds_interval(first)
        rates.append(covers(interval, true_rate(skill, spread)))
        widths.append(interval[1] - interval[0])
        gap = true_rate(skill, spread) - true_rate(skill - 1, spread)
        gaps.append(covers(statistics.seeds_difference_interval(first, second), gap))
    assert min(np.mean(rates), np.mean(gaps)) > 0.925  # 0.95, less two standard errors of 300 trials
    assert np.median(widths) < 0.8

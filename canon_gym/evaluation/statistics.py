"""95% intervals and tests. docs/statistics.md gives the reasons; the tests check each by simulation."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special, stats

ALPHA = 0.05
_Z = float(stats.norm.ppf(1 - ALPHA / 2))
_RESAMPLES = 2000

Interval = tuple[float, float]


@lru_cache(maxsize=4096)
def wilson(successes: float, episodes: int, alpha: float = ALPHA) -> Interval:
    """A fractional count, from scenes that were each scored several times, is rounded outwards.

    Such a mean varies no more than a single trial does, so the interval errs on the wide side.
    """
    low, high = (
        stats.binomtest(rounding(round(successes, 9)), episodes).proportion_ci(1 - alpha, "wilson")
        for rounding in (math.floor, math.ceil)
    )
    return float(low.low), float(high.high)


def paired_interval(gains: float, losses: float, pairs: int, alpha: float = ALPHA) -> Interval:
    """For a difference of paired rates, from the pairs that disagree: Bonett and Price's adjusted Wald interval."""
    gained, lost = (gains + 1) / (pairs + 2), (losses + 1) / (pairs + 2)
    half = float(special.ndtri(1 - alpha / 2)) * math.sqrt((gained + lost - (gained - lost) ** 2) / (pairs + 2))
    return max(gained - lost - half, -1.0), min(gained - lost + half, 1.0)


@lru_cache(maxsize=4096)
def mcnemar(gains: int, losses: int) -> float:
    """The exact two-sided p."""
    return float(stats.binomtest(gains, gains + losses).pvalue) if gains + losses else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def verdict(real: bool, difference: float) -> str:
    return "inconclusive" if not real else "higher" if difference > 0 else "lower"


class Halving(NamedTuple):
    severity: float | None
    """None if success stays above half at every level."""
    interval: tuple[float, float | None]
    """Its ends are levels that were run. The upper one is None if no level is surely at or below half."""


def halving(severities: Sequence[float], successes: np.ndarray, alpha: float = ALPHA) -> Halving | None:
    """Where success first falls to half of that at the first severity. None if nothing succeeds there.

    `successes` is (rising severities, shared seeds). The estimate joins the rates with straight lines. The interval
    assumes no shape between two levels, except that success does not dip and recover there.
    """
    if not successes[0].any():
        return None
    levels, excess = np.asarray(severities, float), successes[1:] - successes[0] / 2
    margin = np.append(successes[0].mean() / 2, excess.mean(axis=1))
    estimate = None
    if (margin <= 0).any():
        at = int(np.argmax(margin <= 0))
        estimate = float(np.interp(0, margin[[at, at - 1]], levels[[at, at - 1]]))
    # Bonferroni's adjustment, and never for under five levels: the pairs are skewed, and at a plain 95% the lower
    # bound errs twice as often as it should.
    z = float(stats.norm.ppf(1 - alpha / 2 / max(len(excess), 5)))
    above, below = _excess_bound(excess, -z) > 0, _excess_bound(excess, z) < 0
    high = float(levels[1 + np.argmax(below)]) if below.any() else None
    return Halving(estimate, (float(levels[np.cumprod(above).sum()]), high))


def _excess_bound(excess: np.ndarray, z: float) -> np.ndarray:
    """Each row's mean plus z standard errors. As in Agresti and Coull's interval, z squared made-up episodes are
    shared among the four outcomes of a pair, so that rows of like outcomes still have a spread."""
    outcomes = np.array([-0.5, 0, 0.5, 1])
    count = excess.shape[1] + z**2
    shares = ((excess[..., None] == outcomes).sum(axis=1) + z**2 / 4) / count
    mean = shares @ outcomes
    return mean + z * np.sqrt((shares @ outcomes**2 - mean**2) / count)


def seeds_interval(scores: np.ndarray) -> Interval:
    """For the mean of (training seeds, episodes) scores, resampling both."""
    low, high = _bootstrap(scores)
    # A bootstrap of scores that are all alike has no width, so the episodes' own interval is the least.
    least = wilson(float(scores.mean(axis=0).sum()), scores.shape[1])
    return max(min(low, least[0]), 0.0), min(max(high, least[1]), 1.0)


def seeds_difference_interval(first: np.ndarray, second: np.ndarray) -> Interval:
    """For the mean of `first` less that of `second`: their training seeds are independent, their episodes shared."""
    low, high = _bootstrap(first, -second)
    gaps = first.mean(axis=0) - second.mean(axis=0)
    least = paired_interval(float(gaps.clip(0).sum()), float((-gaps).clip(0).sum()), len(gaps))
    return max(min(low, least[0]), -1.0), min(max(high, least[1]), 1.0)


def _bootstrap(*tables: np.ndarray) -> Interval:
    """The percentile interval of the sum of the tables' means.

    Resampling three seeds understates their spread, so it is first stretched to Student's t.
    """
    stretched = []
    for table in tables:
        seeds = len(table)
        stretch = stats.t.ppf(1 - ALPHA / 2, seeds - 1) / _Z * math.sqrt(seeds / (seeds - 1))
        stretched.append(table + (stretch - 1) * (table.mean(axis=1, keepdims=True) - table.mean()))

    def mean(episodes: np.ndarray, *seeds: np.ndarray, axis: int) -> np.ndarray:
        picks = zip(stretched, seeds, strict=True)
        return np.sum([t[rows[..., None], episodes[..., None, :]].mean(axis=(-2, -1)) for t, rows in picks], axis=0)

    samples = [np.arange(tables[0].shape[1]), *(np.arange(len(table)) for table in tables)]
    batch = max(2**22 // sum(table.size for table in tables), 1)
    result = stats.bootstrap(
        samples, mean, n_resamples=_RESAMPLES, batch=batch, confidence_level=1 - ALPHA, method="percentile",
        random_state=np.random.default_rng(0),
    )  # fmt: skip
    return float(result.confidence_interval.low), float(result.confidence_interval.high)

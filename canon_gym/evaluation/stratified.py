"""The mean over tasks of a bounded score of scenes: a success rate, or a paired difference of two.

This is the stratified Student interval, with the pseudo-observations that Price and Bonett add to a mean of
proportions, and Bonett and Price to a paired difference. They keep it valid where nearly all scenes score alike.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from canon_gym.evaluation.statistics import ALPHA


class Estimate(NamedTuple):
    """Each field has the leading axes of the scores."""

    mean: Any
    centre: Any
    """The mean with the pseudo-observations."""
    error: Any
    """The standard error of `centre`."""
    freedom: Any
    lowest: float

    def interval(self, alpha: float = ALPHA) -> tuple[Any, Any]:
        half = stats.t.isf(alpha / 2, self.freedom) * self.error
        low, high = np.minimum(self.centre - half, self.mean), np.maximum(self.centre + half, self.mean)
        return np.maximum(low, self.lowest), np.minimum(high, 1.0)

    @property
    def p(self) -> Any:
        """Two-sided, against a mean of 0."""
        agrees = self.centre * self.mean > 0
        return np.where(agrees, 2 * stats.t.sf(np.abs(self.centre) / self.error, self.freedom), 1.0)


def estimate(scores: np.ndarray, paired: bool, weights: np.ndarray | None = None) -> Estimate:
    """`scores` is (..., strata, seeds), NaN where missing: from -1 to 1 if `paired`, and otherwise from 0 to 1.

    `weights` sum to 1, and are by default equal. Tasks share their seeds, and with them a policy's noise and a
    shift's colours, so a positive covariance between strata is added to the variance.
    """
    strata, lowest = scores.shape[-2], -1.0 if paired else 0.0
    weights = np.full(strata, 1 / strata) if weights is None else weights
    counts, means = np.isfinite(scores).sum(-1), np.nanmean(scores, -1)
    residuals = np.nan_to_num(scores - means[..., None])
    pseudo = (1 if paired else 2) * weights  # At each end of the range.
    sizes = counts + 2 * pseudo
    centres = (counts * means + pseudo * (lowest + 1)) / sizes
    squares = (residuals**2).sum(-1) + counts * (means - centres) ** 2
    squares += pseudo * ((lowest - centres) ** 2 + (1 - centres) ** 2)
    parts = residuals * (weights / np.sqrt(counts * np.maximum(counts - 1, 1)))[..., None]
    covariance = (parts.sum(-2) ** 2 - (parts**2).sum(-2)).sum(-1)
    variance = (squares / sizes / (sizes - 1)) @ weights**2 + np.maximum(covariance, 0)
    return Estimate(means @ weights, centres @ weights, np.sqrt(variance), np.maximum(counts.min(-1) - 1, 1), lowest)

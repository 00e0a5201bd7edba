"""How many episodes a paired comparison needs, by a normal approximation to the test of `stratified.estimate`."""

import bisect
import math
from dataclasses import dataclass

from scipy import stats

from canon_gym.evaluation.sequential import levels
from canon_gym.evaluation.statistics import ALPHA

POWER = 0.8
MAX_EPISODES = 100_000
"""Per task, policy and variant."""


@dataclass(frozen=True)
class Design:
    tasks: int = 1
    comparisons: int = 1
    """They share the level, as in Bonferroni's adjustment. Holm's, without early stopping, is no stricter."""
    stop_early: bool = False
    power: float = POWER

    def chance(self, gap: float, variance: float, episodes: int) -> float:
        """Of showing `gap`, where a scene's difference has this variance. With early stopping, at the last look."""
        alpha, pseudo = ALPHA / self.comparisons, 1 / self.tasks
        alpha = levels(max(episodes, 10), alpha)[max(episodes, 10)] if self.stop_early else alpha
        size = episodes + 2 * pseudo
        centre = abs(gap) * episodes / size
        squares = (episodes - 1) * variance + episodes * (abs(gap) - centre) ** 2 + 2 * pseudo * (1 + centre**2)
        needed = stats.t.isf(alpha / 2, episodes - 1) * math.sqrt(squares / size / (size - 1) / self.tasks)
        return float(stats.norm.cdf((centre - needed) / math.sqrt(variance * episodes / self.tasks / size**2 + 1e-18)))

    def episodes(self, gap: float, variance: float) -> int | None:
        """The fewest per task, policy and variant that reach `power`. None if a run may not have so many."""
        counts = range(2, MAX_EPISODES + 1)
        index = bisect.bisect_left(counts, self.power, key=lambda count: self.chance(gap, variance, count))
        return counts[index] if index < len(counts) else None

    def smallest_gap(self, rate: float, episodes: int, variants: int = 1) -> float | None:
        """From `rate` towards the farther of 0 and 1, to a tenth of a point. None if even that end cannot be shown."""
        sign = 1 if rate <= 0.5 else -1
        gaps = [step / 1000 for step in range(1, int(1000 * max(rate, 1 - rate) + 1e-6) + 1)]
        index = bisect.bisect_left(
            gaps, self.power, key=lambda gap: self.chance(gap, variance_of(rate, rate + sign * gap, variants), episodes)
        )
        return sign * gaps[index] if index < len(gaps) else None


def variance_of(first: float, second: float, variants: int = 1) -> float:
    """Of a scene's difference between two rates, each a mean over variants, if all its episodes are independent."""
    return max(first * (1 - first) + second * (1 - second), 0) / variants

"""O'Brien and Fleming's group-sequential design: when a comparison is analysed, and at which level each time.

Intervals at these levels are Jennison and Turnbull's repeated confidence intervals. All of them hold the truth at
once with probability 1 - alpha, so the one at which a run stops does too.
"""

from functools import cache

import numpy as np
from scipy import optimize, special

LOOKS = 10
_GRID = 200


def looks(episodes: int) -> list[int]:
    """The numbers of seeds after which the data are analysed."""
    return sorted({-(-episodes * look // LOOKS) for look in range(1, LOOKS + 1)})


@cache
def levels(episodes: int, alpha: float) -> dict[int, float]:
    """The two-sided nominal level at each look."""
    times = np.array(looks(episodes)) / episodes
    bound = optimize.brentq(lambda bound: _crossing(bound, times) - alpha, 1, 8, xtol=1e-5)
    nominal = np.maximum(2 * special.ndtr(-bound / np.sqrt(times)), 1e-30)  # Student's quantile overflows far below.
    return dict(zip(looks(episodes), nominal.tolist(), strict=True))


def _crossing(bound: float, times: np.ndarray) -> float:
    """The chance that a Brownian motion is beyond ±bound at any of these times, by Armitage's recursion."""
    edges = np.linspace(-bound, bound, _GRID + 1)
    places, mass = np.zeros(1), np.ones(1)
    for step in np.diff(times, prepend=0):
        mass = mass @ np.diff(special.ndtr((edges - places[:, None]) / np.sqrt(step)))
        places = (edges[1:] + edges[:-1]) / 2
    return float(1 - mass.sum())

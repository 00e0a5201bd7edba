"""Where the cubes stand, and the phrase that tells the target from its twin. Lengths are in metres."""

from typing import NamedTuple

import numpy as np

TARGET, TWIN, LANDMARK = "cube", "twin", "yellow"
HALF_SIDE = 0.022
SUCCESS_HEIGHT = 0.04
"""Of a cube's centre above the table, as in robosuite's Lift."""
REACH = np.array([0.08, 0.12])
"""How far the target may be from the table's centre: towards the cameras (x), and to their right (y)."""
YAW = 0.3
"""Radians either way. No face is then half-way between two grasps."""
PHRASES = (
    "the cube on the left",
    "the cube on the right",
    "the cube that is closer to the yellow one",
    "the cube that is farther from the yellow one",
)
_STAGGER = 0.03
"""The twins' x differs by no more, so that both cameras agree on which is left."""
_OUTSIDE = 0.1
"""From the nearer twin to the yellow cube, which leaves room for the open fingers."""


class Layout(NamedTuple):
    places: dict[str, tuple[float, float, float]]
    """The x, y and yaw of each cube that is on the table."""
    phrase: str


def sample(rng: np.random.Generator) -> Layout:
    """The target is uniform over its range, and swapping it with its twin gives an equally likely scene.

    So a policy meets the places that it was trained on, and nothing but the phrase tells which cube is meant.
    """
    x, y = rng.uniform(-REACH, REACH)
    twin_y, twin_x = y - np.copysign(REACH[1], y), x + rng.uniform(-_STAGGER, _STAGGER)
    twin_x = 2 * np.clip(twin_x, -REACH[0], REACH[0]) - twin_x  # Mirrored at the edge, it stays uniform.
    closer, by_distance = (rng.random(2) < 0.5).tolist()
    near_x, near_y = (x, y) if closer else (twin_x, twin_y)
    spots = {TARGET: (x, y), TWIN: (twin_x, twin_y)}
    if by_distance:  # Otherwise it could itself be the cube on the left.
        spots[LANDMARK] = (near_x, near_y + np.copysign(_OUTSIDE, near_y))
    places = {name: (*spot, rng.uniform(-YAW, YAW)) for name, spot in spots.items()}
    return Layout(places, PHRASES[2 + (not closer) if by_distance else int(y > twin_y)])

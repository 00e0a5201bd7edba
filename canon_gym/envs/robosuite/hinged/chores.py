"""What is to be done with each appliance, and where it may stand. Metres and radians."""

from dataclasses import dataclass
from math import cos, radians, sin

import numpy as np

from canon_gym.envs.robosuite.hinged import appliances
from canon_gym.envs.robosuite.hinged.mjcf import Appliance, Vector

TABLE_HEIGHT = 0.8
SCATTER = (0.05, 0.12)
"""How far an appliance may stand from its `centre`, in x and in y."""


@dataclass(frozen=True)
class Push:
    """How the expert does it. The two points are places of the end effector, in the lid's frame."""

    ready: Vector
    """Clear of the lid, and open to the sky."""
    press: Vector
    """Against the lid."""
    fingers: Vector = (0, 0, -1)
    across: Vector = (0, 1, 0)
    """Unit vectors in the world: where the fingers point, and the line along which they open."""


@dataclass(frozen=True)
class Chore:
    appliance: Appliance
    start: float
    goal: float
    """The hinge's first angle, and the one that it must pass."""
    centre: tuple[float, float]
    facing: float
    """0 is towards the scene camera, and a quarter turn towards its right."""
    yaw: float
    """RLBench's range, to either side of `facing`."""
    push: Push

    def draw_pose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A position and a quaternion (wxyz)."""
        x, y = self.centre + rng.uniform(-1, 1, 2) * SCATTER
        yaw = self.facing + rng.uniform(-self.yaw, self.yaw)
        return np.array([x, y, TABLE_HEIGHT]), np.array([cos(yaw / 2), 0, 0, sin(yaw / 2)])

    def share_done(self, angle: float) -> float:
        """0 at the start, and above 1 on success."""
        return (angle - self.start) / (self.goal - self.start)


CLOSE_GRILL = Chore(
    appliances.GRILL,
    start=radians(90),
    goal=radians(5),
    centre=(0.05, 0),
    facing=0,
    yaw=radians(90),
    push=Push(ready=(0.095, 0, 0.07), press=(0.088, 0, 0.03)),
)
TOILET_SEAT_DOWN = Chore(
    appliances.TOILET,
    start=radians(105),
    goal=radians(5),
    centre=(0.07, 0),
    facing=0,
    yaw=radians(45),
    push=Push(ready=(0.095, 0, 0.045), press=(0.095, 0, 0.013)),
)
CLOSE_MICROWAVE = Chore(
    appliances.MICROWAVE,
    start=radians(60),
    goal=radians(5),
    centre=(-0.07, 0),
    facing=0,
    yaw=radians(22.5),
    push=Push(ready=(0.055, 0.095, 0.036), press=(0.015, 0.095, 0.036)),
)
OPEN_BOX = Chore(
    appliances.BOX,
    start=0,
    goal=radians(90),
    centre=(0, 0.02),
    facing=radians(-90),
    yaw=radians(22.5),
    push=Push(ready=(0.17, 0, -0.03), press=(0.115, 0, -0.015), fingers=(0, 0.8, -0.6), across=(-1, 0, 0)),
)

"""What the shifts with a severity share."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from canon_gym.errors import InputError, one_of
from canon_gym.ood_variants.appearance import Scene

_SIGNS = {"either": (-1, 1), "down": (-1,), "up": (1,)}


def as_severity(value: Any) -> float | tuple[float, float]:
    ranged = isinstance(value, tuple | list) and len(value) == 2
    low, high = value if ranged else (value, value)
    if not all(isinstance(end, Real) and not isinstance(end, bool) for end in (low, high)) or not 0 <= low <= high <= 1:
        raise InputError(
            f"A severity is a number from 0 to 1, such as 0.5, or two in rising order to sample between; not {value!r}."
        )
    return (float(low), float(high)) if low < high else float(low)


@dataclass(frozen=True)
class Factor(ABC):
    """A shift that is sampled anew each episode. At `severity` 0 it does nothing, and at 1 it is strongest.

    A seed gives the same sample at every severity. Given `(low, high)`, the severity is sampled too, uniformly.
    """

    severity: float | tuple[float, float]
    name: ClassVar[str]
    """In suites, commands and records: "table-colour" for `TableColour`."""

    def __init_subclass__(cls) -> None:
        cls.name = re.sub("(?<=.)(?=[A-Z])", "-", cls.__name__).lower()

    def __post_init__(self) -> None:
        object.__setattr__(self, "severity", as_severity(self.severity))

    def apply(self, scene: Scene, rng: np.random.Generator) -> None:
        low, high = self.severity if isinstance(self.severity, tuple) else (self.severity, self.severity)
        if severity := rng.uniform(low, high):
            self.edit(scene, severity, rng)

    @abstractmethod
    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None: ...


@dataclass(frozen=True)
class Scaling(Factor):
    """Multiplies something by up to `most` ("up"), divides it by as much ("down"), or does "either", by a coin."""

    way: str = "either"
    most: ClassVar[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("way", self.way, _SIGNS)

    def gain(self, severity: float, rng: np.random.Generator) -> float:
        return float(self.most ** (severity * rng.choice(_SIGNS[self.way])))

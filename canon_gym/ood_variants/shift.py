"""What a shift is, and the edits that a simulator offers it."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from canon_gym.errors import InputError
from canon_gym.ood_variants.colours import Colour
from canon_gym.seeding import Stream, stream


class Scene(Protocol):
    """The look of one episode. Every reset starts again from the ID look."""

    def paint(self, part: str, colour: Colour) -> None:
        """Give a part (a key of `frames.PARTS`) a flat colour in place of its own colour and texture."""


@runtime_checkable
class Shift(Protocol):
    """A frozen dataclass that edits the scene after each reset, before the first frame."""

    def apply(self, scene: Scene, rng: np.random.Generator) -> None:
        """`rng` is this shift's own stream for the episode."""


def as_shifts(shifts: Shift | Iterable[Shift] | None) -> tuple[Shift, ...]:
    """One shift, several or None, as a checked tuple."""
    if shifts is None:
        return ()
    found = tuple(shifts) if isinstance(shifts, Iterable) and not isinstance(shifts, str) else (shifts,)
    checked = tuple(s for s in found if isinstance(s, Shift) and dataclasses.is_dataclass(type(s)))
    if len(checked) < len(found):
        raise InputError(
            'shifts must be a list such as [Recolor("table", (0.5, 0.1, 0.6))], from canon_gym.ood_variants, '
            f"or of your own dataclasses with apply(scene, rng); not {shifts!r}."
        )
    return checked


def apply_shifts(shifts: Iterable[Shift], scene: Scene, seed: int) -> None:
    """In order, each with its own stream of this episode."""
    for index, shift in enumerate(shifts):
        shift.apply(scene, stream(seed, Stream.SHIFT, index))


def describe(shift: Any) -> dict[str, Any]:
    """A shift's name and values, for the record."""
    return {"shift": type(shift).__name__, **dataclasses.asdict(shift)}

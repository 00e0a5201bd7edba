"""What a shift is."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from canon_gym.errors import InputError
from canon_gym.ood_variants.appearance import Scene
from canon_gym.ood_variants.factor import Factor
from canon_gym.seeding import Stream, stream
from canon_gym.user_code import code_sha256

_SAMPLED = {"drawn": "each episode"}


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
    """In order, each with its own stream of this episode.

    A factor's stream goes by its name, so it samples the same in any company. The others' go by their order.
    """
    earlier: Counter[tuple[int, ...]] = Counter()
    for shift in shifts:
        kind = (zlib.crc32(shift.name.encode()),) if isinstance(shift, Factor) else ()
        shift.apply(scene, stream(seed, Stream.SHIFT, *kind, earlier[kind]))
        earlier[kind] += 1


def shift_sha256(shift: Any) -> str | None:
    """Of the code of the user's shift, or of its class. A built-in one has none.

    It is kept on the class, and so travels with one that is sent to another process without its source.
    """
    kind = shift if isinstance(shift, type) else type(shift)
    if kind.__module__.startswith("canon_gym."):
        return None
    if "__code_sha256__" not in vars(kind):
        kind.__code_sha256__ = code_sha256(kind, values=False)  # type: ignore[attr-defined]
    return vars(kind)["__code_sha256__"]


def describe(shift: Any) -> dict[str, Any]:
    """A shift's name and values, for the record."""
    sampled = {"factor": shift.name, **_SAMPLED} if isinstance(shift, Factor) else {}
    code = {"code_sha256": sha256} if (sha256 := shift_sha256(shift)) else {}
    return {"shift": type(shift).__name__, **sampled, **dataclasses.asdict(shift), **code}


def has_factors(described: Iterable[Mapping[str, Any]] | None) -> bool:
    """Whether a record's shifts have a `Factor` among them."""
    return any(shift.items() >= _SAMPLED.items() for shift in described or ())

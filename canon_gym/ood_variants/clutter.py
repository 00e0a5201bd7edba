"""The distractor shift."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from canon_gym.errors import InputError, one_of
from canon_gym.ood_variants import ycb
from canon_gym.ood_variants.props import Prop, scatter
from canon_gym.ood_variants.shift import Scene, Shift, as_shifts


@dataclass(frozen=True)
class Clutter:
    """Stand these YCB objects on the table, in new places each episode. They collide with nothing.

    They are plain meshes in one colour each, unless `ycb_dir` names a folder of textured scans.
    """

    objects: Sequence[str]
    ycb_dir: str | os.PathLike | None = None

    def __post_init__(self) -> None:
        names = (self.objects,) if isinstance(self.objects, str) else self.objects
        if not isinstance(names, Sequence) or not names:
            raise InputError(f'Clutter takes YCB names, such as ["014_lemon", "024_bowl"], not {self.objects!r}.')
        object.__setattr__(self, "objects", tuple(one_of("YCB object", name, ycb.COLOURS) for name in names))
        if self.ycb_dir is None:
            return
        if not isinstance(self.ycb_dir, str | os.PathLike) or not Path(self.ycb_dir).expanduser().is_dir():
            raise InputError(f"ycb_dir must be a folder of YCB scans, and {self.ycb_dir!r} is no folder.")
        object.__setattr__(self, "ycb_dir", folder := str(Path(self.ycb_dir).expanduser().resolve()))
        for name in self.objects:
            ycb.find_scan(name, folder)

    def props(self) -> list[Prop]:
        folder = None if self.ycb_dir is None else str(self.ycb_dir)
        return [ycb.load(name, folder) for name in self.objects]

    def apply(self, scene: Scene, rng: np.random.Generator) -> None:
        scatter(scene, self.props(), rng)


def has_clutter(shifts: Iterable[Shift]) -> bool:
    return any(isinstance(shift, Clutter) for shift in shifts)


def with_scans(shifts: Shift | Iterable[Shift] | None, ycb_dir: str | os.PathLike) -> tuple[Shift, ...]:
    """The same shifts, with every `Clutter` drawn from the textured scans in `ycb_dir`."""
    shifts = as_shifts(shifts)
    if not has_clutter(shifts):
        raise InputError(
            "ycb_dir gives textures to the objects of a Clutter shift, and there is none here. Leave it out, or use "
            "CanonGraspYCB-OOD1 to -OOD3, or add a Clutter to the shifts."
        )
    return tuple(replace(shift, ycb_dir=ycb_dir) if isinstance(shift, Clutter) else shift for shift in shifts)

"""Every factor by name, and factors as users write them."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from canon_gym.errors import InputError
from canon_gym.ood_variants import optics, photos, sensor, surfaces
from canon_gym.ood_variants.clutter import Distractors
from canon_gym.ood_variants.factor import Factor
from canon_gym.ood_variants.lookalikes import LookAlikes
from canon_gym.ood_variants.recolor import Recolor

_KINDS: tuple[type[Factor], ...] = (
    *(surfaces.TargetColour, surfaces.TableColour, surfaces.RobotColour, surfaces.BackgroundColour),
    *(surfaces.TargetTexture, surfaces.TableTexture, surfaces.BackgroundTexture),
    *(optics.LightColour, optics.LightStrength, optics.LightDirection),
    *(Distractors, LookAlikes, optics.CameraPose, optics.FieldOfView),
    *sensor.SENSOR_SHIFTS,
)
FACTORS = {kind.name: kind for kind in _KINDS}
"""Those that do not need a goal."""
GOAL_FACTORS: dict[str, type[Factor]] = {kind.name: kind for kind in (surfaces.GoalColour, surfaces.GoalTexture)}
ALL_FACTORS = FACTORS | GOAL_FACTORS


def paints_goal(shift: object) -> bool:
    return isinstance(shift, tuple(GOAL_FACTORS.values())) or (isinstance(shift, Recolor) and shift.part == "goal")


def spelt(kind: str, word: object, valid: Collection[str]) -> str:
    """The one of `valid` that `word` is, in any case, with any separators, and with "color" or "colour"."""

    def letters(text: object) -> str:
        return re.sub(r"[-_\s]", "", str(text).lower()).replace("color", "colour")

    names = {letters(name): name for name in valid}
    if letters(word) not in names:
        near = "".join(f" Is it {names[close]}?" for close in difflib.get_close_matches(letters(word), names, 1))
        raise InputError(f"Unknown {kind} {word!r}.{near} Valid: {', '.join(valid)}.")
    return names[letters(word)]


def make_factor(name: str, settings: Mapping[str, Any], severity: Any, folder: Path = Path()) -> Factor:
    """`severity` counts unless the settings have one. Their relative paths start from `folder`."""
    kind = ALL_FACTORS[spelt("factor", name, ALL_FACTORS)]
    valid = [field.name for field in dataclasses.fields(kind) if field.init]
    chosen = {spelt(f"setting of {kind.name}", key, valid): value for key, value in settings.items()}
    if len(chosen) < len(settings):
        raise InputError(f"One of {', '.join(settings)} is given twice. Keep one spelling.")
    chosen |= {key: _within(folder, chosen[key]) for key in ("pictures", "ycb_dir") if key in chosen}
    return kind(**{"severity": severity, **chosen})


def _within(folder: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_within(folder, each) for each in value]
    is_path = isinstance(value, str) and value and not photos.is_bundled(value)
    return str(folder / Path(value).expanduser()) if is_path else value


def parse_factor(text: str) -> Factor:
    """Read FACTOR=SEVERITY or FACTOR=LOW:HIGH. A name alone means 0:1."""
    name, equals, severity = text.partition("=")
    try:
        ends = [float(end) for end in severity.split(":")] if equals else [0, 1]
    except ValueError as error:
        raise InputError(f"A shift is written as in table-colour=0.5 or table-colour=0:0.5; not {text!r}.") from error
    return make_factor(name, {}, ends[0] if len(ends) == 1 else ends)

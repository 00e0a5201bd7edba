"""Every factor by name, and factors as users write them."""

import dataclasses
import difflib
import inspect
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from canon_gym.errors import InputError
from canon_gym.ood_variants import optics, photos, sensor, surfaces
from canon_gym.ood_variants.clutter import Distractors
from canon_gym.ood_variants.factor import Factor
from canon_gym.ood_variants.lookalikes import LookAlikes
from canon_gym.ood_variants.recolor import Recolor
from canon_gym.ood_variants.shift import shift_sha256
from canon_gym.user_code import blaming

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
OWN_FACTORS: dict[str, type[Factor]] = {}
"""The user's. No built-in suite has them."""

Kind = TypeVar("Kind", bound=type[Factor])


def register_shift(kind: Kind) -> Kind:
    """Make a `Factor`'s name valid in suite files, sweeps and `--shift`, in place of any of yours by that name."""
    if not (isinstance(kind, type) and issubclass(kind, Factor)) or inspect.isabstract(kind):
        raise InputError(
            "register_shift takes a subclass of canon_gym.ood_variants.Factor that has edit(self, scene, severity, "
            f"rng); not {kind!r}."
        )
    if _letters(kind.name) in map(_letters, ALL_FACTORS):
        raise InputError(f"The factor {kind.name} is built in. Give your class another name.")
    if missed := inspect.get_annotations(kind).keys() - kind.__dataclass_fields__.keys():
        raise InputError(
            f"{kind.__name__} has the setting {min(missed)}, so put @dataclass(frozen=True) on it, below any "
            "@register_shift."
        )
    shift_sha256(kind)  # Now, while its file is surely as it was imported.
    OWN_FACTORS[kind.name] = kind
    return kind


def paints_goal(shift: object) -> bool:
    return isinstance(shift, tuple(GOAL_FACTORS.values())) or (isinstance(shift, Recolor) and shift.part == "goal")


def _letters(text: object) -> str:
    return re.sub(r"[-_\s]", "", str(text).lower()).replace("color", "colour")


def spelt(kind: str, word: object, valid: Collection[str], cure: str = "") -> str:
    """The one of `valid` that `word` is, in any case, with any separators, and with "color" or "colour"."""
    names = {_letters(name): name for name in valid}
    if _letters(word) not in names:
        near = "".join(f" Is it {names[close]}?" for close in difflib.get_close_matches(_letters(word), names, 1))
        raise InputError(f"Unknown {kind} {word!r}.{near} Valid: {', '.join(valid)}.{cure}")
    return names[_letters(word)]


def make_factor(name: str, settings: Mapping[str, Any], severity: Any, folder: Path = Path()) -> Factor:
    """`severity` counts unless the settings have one. Their relative paths start from `folder`."""
    kinds = ALL_FACTORS | OWN_FACTORS
    cure = " For one of your own, first import the module that registers it, as in `canon-gym --import MODULE ...`."
    kind = kinds[spelt("factor", name, kinds, cure)]
    valid = [field.name for field in dataclasses.fields(kind) if field.init]
    chosen = {spelt(f"setting of {kind.name}", key, valid): value for key, value in settings.items()}
    if len(chosen) < len(settings):
        raise InputError(f"One of {', '.join(settings)} is given twice. Keep one spelling.")
    chosen |= {key: _within(folder, chosen[key]) for key in ("pictures", "ycb_dir") if key in chosen}
    with blaming(f"The factor {kind.name}"):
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

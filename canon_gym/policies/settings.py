"""`NAME=VALUE` settings of a policy's dataclass."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from canon_gym.errors import InputError, one_of


def parse(texts: Iterable[str]) -> dict[str, Any]:
    """A value is JSON if it can be, and text otherwise. An `image_size` may be HEIGHTxWIDTH."""
    settings = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value or name in settings:
            raise InputError(f"A setting is NAME=VALUE, each name once; not {text!r}.")
        try:
            settings[name] = json.loads(value)
        except ValueError:
            sides = re.fullmatch(r"(\d+)x(\d+)", value) if name == "image_size" else None
            settings[name] = [int(side) for side in sides.groups()] if sides else value
    return settings


def checked(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse a name that `defaults` lacks, or a value of another type than its default."""
    alike: dict[type, tuple[type, ...]] = {float: (float, int), tuple: (tuple, list)}
    for name, value in settings.items():
        default = defaults[one_of("setting", name, defaults)]
        if default is not None and type(value) not in alike.get(type(default), (type(default),)):
            raise InputError(f"{name} takes a value such as {json.dumps(default)}, not {value!r}.")
    return dict(settings)

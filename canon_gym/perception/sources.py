"""What `masks=` and `depth=` may name."""

import json
import os
import pkgutil
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from canon_gym.errors import InputError
from canon_gym.frames import ROLES
from canon_gym.hub import is_hub_name
from canon_gym.perception.source import ORACLE, ModelConfig, Source
from canon_gym.perception.user import UserModel

_ARGUMENT = {"labels": "masks", "depth": "depth"}
_NAME = r"(\w+)(?::(.+?))?(?:@(\d+)(?:/(\d+)x(\d+))?)?"
"""NAME:MODEL@PIXELS/HEIGHTxWIDTH"""


class _Kind(NamedTuple):
    source: str
    """`module:Class` under `canon_gym.perception`."""
    channels: tuple[str, ...]
    checkpoint: str | None = None
    """The kind of the folders that it opens."""
    pretrained: bool = True
    """Whether `NAME:MODEL` names other weights."""
    resizes: bool = False
    """Whether `NAME@PIXELS` sets its resolution."""
    prompted: bool = False


_NAMED = {
    "learned": _Kind("learned:LearnedPerception", ("labels", "depth", "restored"), "segmenter", pretrained=False),
    "sam3": _Kind("sam3:Sam3", ("labels",), "sam3-adapter", prompted=True),
    "sam2": _Kind("tracking.tracker:Tracker", ("labels",), resizes=True, prompted=True),
    "da3": _Kind("da3:DepthAnything3", ("depth",), "da3-adapter", resizes=True),
}
_TRANSFORMERS_DEPTH = _Kind("hub_depth:HubDepth", ("depth",))


def _resolve(channel: str, choice: str | os.PathLike) -> tuple[_Kind, dict[str, Any]]:
    """The source, and its part of the `ModelConfig`."""
    named = {name: kind for name, kind in _NAMED.items() if channel in kind.channels}
    parts = re.fullmatch(_NAME, choice) if isinstance(choice, str) else None
    if parts and (kind := named.get(parts[1])) and (kind.pretrained or not parts[2]) and (kind.resizes or not parts[3]):
        if parts[4] and parts[1] != "sam2":
            raise _unknown(channel, choice)
        sizes = {"resolution": parts[3] and int(parts[3]), "tracking_size": parts[4] and (int(parts[4]), int(parts[5]))}
        return kind, {"name": choice, "model": parts[2], **sizes}
    if (folder := Path(choice).expanduser().resolve()).is_dir():
        config = {}
        with suppress(OSError, ValueError, TypeError):  # Opening it as a checkpoint will say what is wrong.
            config = dict(json.loads((folder / "config.json").read_bytes()))
        if channel == "depth" and "model_type" in config:
            return _TRANSFORMERS_DEPTH, {"name": str(folder), "model": str(folder)}
        kinds = {kind.checkpoint: kind for kind in _NAMED.values() if kind.checkpoint}
        return kinds.get(config.get("kind", ""), _NAMED["learned"]), {"name": str(folder), "checkpoint": folder}
    if channel == "depth" and isinstance(choice, str) and is_hub_name(choice):
        return _TRANSFORMERS_DEPTH, {"name": choice, "model": choice}
    raise _unknown(channel, choice)


def _unknown(channel: str, choice: Any) -> InputError:
    names = [name for name, kind in _NAMED.items() if channel in kind.channels]
    hub = "a transformers depth model's name, " if channel == "depth" else ""
    return InputError(
        f"Unknown {_ARGUMENT[channel]} {choice!r}. Valid: {', '.join([*names, ORACLE])}, a checkpoint folder, {hub}"
        f"or a function from (N, H, W, 3) images to (N, H, W) {channel}."
    )


def check_choice(channel: str, choice: Any, prompts: Any = None) -> None:
    """Refuse a wrong choice without loading anything."""
    prompted = False
    if isinstance(choice, str | os.PathLike):
        prompted = choice != ORACLE and _resolve(channel, choice)[0].prompted
    elif not (callable(choice) or hasattr(choice, "track")):
        raise _unknown(channel, choice)
    if prompts is not None and not prompted:
        raise InputError(f'masks={choice!r} takes no prompts. Leave them out, or pass masks="sam2" or "sam3".')


def open_source(channel: str, choice: Any, **context: Any) -> Source:
    """`context` is the rest of the `ModelConfig`."""
    if not isinstance(choice, str | os.PathLike):
        return UserModel(channel, choice, context["task"].roles if context.get("task") else ROLES)
    kind, wanted = _resolve(channel, choice)
    return pkgutil.resolve_name(f"canon_gym.perception.{kind.source}")(
        ModelConfig(channel=channel, **wanted, **context)
    )

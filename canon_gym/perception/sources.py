"""What `masks=` and `depth=` may name, behind one interface."""

import os
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import Any, Protocol

from array_api_compat import array_namespace, is_array_api_obj

from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import Array, Frame, Label

ORACLE = "sim"
_ARGUMENT = {"labels": "masks", "depth": "depth"}


class Source(Protocol):
    name: str
    sha256: str | None
    tracks: bool
    """Whether it remembers earlier frames, and so must be shown every one."""

    def predict(
        self, images: Array, channels: Collection[str], streams: Sequence[Hashable], first: Sequence[bool]
    ) -> Frame:
        """`images` is (N, H, W, 3) uint8. Each continues its stream, or starts it afresh where `first`."""


def _learned(folder: Path | None, task: Task | None, cameras: Sequence[str], device: str) -> Source:
    from canon_gym.perception.learned import LearnedPerception

    return LearnedPerception(folder, task, cameras, device)


_NAMED: dict[str, dict[str, Callable[[Task | None, Sequence[str], str], Source]]] = {
    "labels": {"learned": lambda *context: _learned(None, *context)},
    "depth": {"learned": lambda *context: _learned(None, *context)},
}


def check_choice(channel: str, choice: Any) -> None:
    """Refuse a wrong choice without loading anything."""
    names = [*_NAMED[channel], ORACLE]
    if isinstance(choice, str | os.PathLike):
        valid = choice in names or Path(choice).expanduser().is_dir()
    else:
        valid = callable(choice) or hasattr(choice, "track")
    if not valid:
        raise InputError(
            f"Unknown {_ARGUMENT[channel]} {choice!r}. Valid: {', '.join(names)}, a checkpoint folder, "
            f"or a function from (N, H, W, 3) images to (N, H, W) {channel}."
        )


def open_source(channel: str, choice: Any, task: Task | None, cameras: Sequence[str], device: str) -> Source:
    if not isinstance(choice, str | os.PathLike):
        return _UserModel(channel, choice)
    if choice in _NAMED[channel]:
        return _NAMED[channel][str(choice)](task, cameras, device)
    return _learned(Path(choice).expanduser(), task, cameras, device)


class _UserModel:
    """A function of the images, or a tracker with `track(images, streams, first)`, whose answers are checked."""

    sha256: str | None = None

    def __init__(self, channel: str, model: Any) -> None:
        self._channel, self._model, self.tracks = channel, model, hasattr(model, "track")
        named = model if hasattr(model, "__qualname__") else type(model)
        self.name = f"{named.__module__}:{named.__qualname__}"

    def predict(
        self, images: Array, channels: Collection[str], streams: Sequence[Hashable], first: Sequence[bool]
    ) -> Frame:
        values = self._model.track(images, streams, first) if self.tracks else self._model(images)
        shape = tuple(images.shape[:3])
        if not is_array_api_obj(values) or tuple(values.shape) != shape:
            got = getattr(values, "shape", type(values).__name__)
            raise InputError(f"{self.name} must return an array of shape {shape}, not {got}.")
        xp = array_namespace(images)
        values = xp.asarray(values)
        if self._channel == "depth":
            return {"depth": xp.astype(values, xp.float32)}
        if not xp.isdtype(values.dtype, "integral") or xp.min(values) < 0 or xp.max(values) > int(max(Label)):
            meaning = ", ".join(f"{label.value} {label.name.lower()}" for label in Label)
            raise InputError(f"{self.name} must return integer labels ({meaning}), not other {values.dtype} values.")
        return {"labels": xp.astype(values, xp.uint8)}

"""The user's own segmenter or depth model, whose answers are checked."""

from collections.abc import Collection, Sequence
from typing import Any

from array_api_compat import array_namespace, is_array_api_obj

from canon_gym.errors import InputError
from canon_gym.frames import ROLES, Frame, Label
from canon_gym.perception.source import Rows, Source


class UserModel(Source):
    """A function of the images, or a tracker with `track(images, streams, first)`."""

    def __init__(self, channel: str, model: Any, roles: Sequence[Label] = ROLES) -> None:
        self._valid = [label for label in Label if label not in ROLES or label in roles]
        self.channels, self._model, self.tracks = (channel,), model, hasattr(model, "track")
        named = model if hasattr(model, "__qualname__") else type(model)
        self.name = f"{named.__module__}:{named.__qualname__}"

    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        images = frame["image"]
        values = self._model.track(images, rows.streams, rows.first) if self.tracks else self._model(images)
        shape = tuple(images.shape[:3])
        if not is_array_api_obj(values) or tuple(values.shape) != shape:
            got = getattr(values, "shape", type(values).__name__)
            raise InputError(f"{self.name} must return an array of shape {shape}, not {got}.")
        xp = array_namespace(images)
        values = xp.asarray(values)
        if "depth" in self.channels:
            return {"depth": xp.astype(values, xp.float32)}
        valid = xp.isdtype(values.dtype, "integral") and xp.min(values) >= 0 and xp.max(values) <= int(self._valid[-1])
        if not valid or any(xp.any(values == gap) for gap in range(self._valid[-1]) if gap not in self._valid):
            meaning = ", ".join(f"{label.value} {label.name.lower()}" for label in self._valid)
            raise InputError(f"{self.name} must return integer labels ({meaning}), not other {values.dtype} values.")
        return {"labels": xp.astype(values, xp.uint8)}

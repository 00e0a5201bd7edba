"""What the page asks for: frames, the masks of its prompts, and their file.

The page holds the prompts as parts: `{"camera": ..., "role": ..., "prompt": ...}`, the last as `prompts=` takes it.
"""

import io
import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from canon_gym.datasets.video import media, open_video_dataset
from canon_gym.datasets.video.review import COLOURS, overlay
from canon_gym.errors import InputError, WriteError, one_of, whole_number
from canon_gym.files import StrPath, as_path, write_text
from canon_gym.frames import ROLES, Label
from canon_gym.learning.runtime import half_precision
from canon_gym.perception import prompts as syntax
from canon_gym.perception.pixels import as_tensor, resized
from canon_gym.perception.prompts import Marks, Prompt
from canon_gym.perception.source import ORACLE
from canon_gym.perception.sources import open_source
from canon_gym.perception.task_context import context_of
from canon_gym.perception.tracking.locate import segment
from canon_gym.perception.tracking.sam2 import Features, Sam2
from canon_gym.perception.tracking.tracker import Tracker

_LONGEST = 1280
"""Pixels of the longer side at which a large frame is shown."""

Parts = Sequence[Mapping[str, Any]]


class Session:
    """Call it from one thread at a time."""

    def __init__(
        self,
        data: StrPath,
        out: StrPath,
        masks: str = "sam2",
        cameras: Sequence[str] | None = None,
        device: str = "auto",
    ) -> None:
        self.dataset, self._out = open_video_dataset(data, cameras), as_path(out)
        if self._out.suffix.lower() != ".json":
            raise InputError(f"{out} must end in .json, by which --prompts knows a file.")
        if not os.access(next(folder for folder in self._out.absolute().parents if folder.exists()), os.W_OK):
            raise WriteError(f"Cannot write {out}. Choose a place that you can write to.")
        if masks.partition("@")[0].partition(":")[0] != "sam2":
            raise InputError(f"Clicks are for SAM 2, so masks must be sam2, sam2:MODEL or sam2@PIXELS; not {masks!r}.")
        task = context_of(self.dataset.about["env_id"]) if self.dataset.about else None
        self._roles = {
            label.name.lower(): label for label in (Label.ARM, Label.GRIPPER, *(task.roles if task else ROLES))
        }
        self._parts = self._opened() if self._out.exists() else []
        tracker = open_source("labels", masks, cameras=self.dataset.cameras, prompts=ORACLE, device=device)
        assert isinstance(tracker, Tracker)
        self._network: Callable[[Any], Sam2] = tracker.network
        self._image = lru_cache(4)(self.dataset.image)
        self._features, self._logits = lru_cache(8)(self._encode), lru_cache(128)(self._segment)

    def _opened(self) -> list[dict[str, Any]]:
        """The parts of the file, also those of cameras that this session does not show."""
        try:
            given = syntax.without_format(dict(json.loads(self._out.read_bytes())))
            cameras = list(given) if syntax.names_cameras(given) else self.dataset.cameras
            parsed = syntax.by_camera(given, cameras)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._out} exists and holds no prompts, so it is left alone. {error}") from error
        if not parsed.keys() & set(self.dataset.cameras) and isinstance(self.dataset, media.ImageSequence):
            raise InputError(f"{self._out} is for the cameras {cameras}. Name one with --camera, or another --out.")
        parts: list[dict[str, Any]] = [
            {"camera": camera, "role": label.name.lower(), "prompt": syntax.as_entry(prompt)}
            for camera, each in parsed.items()
            for label, several in each.items()
            for prompt in several
        ]
        self._roles |= {part["role"]: Label[part["role"].upper()] for part in parts}
        return parts

    def state(self) -> dict[str, Any]:
        return {
            "name": self.dataset.path.name,
            "cameras": self.dataset.cameras,
            "episodes": [{"name": episode.name, "frames": episode.steps} for episode in self.dataset.episodes],
            "roles": {name: "#{:02x}{:02x}{:02x}".format(*COLOURS[label]) for name, label in self._roles.items()},
            "parts": self._parts,
        }

    def _place(self, episode: Any, camera: Any, frame: Any) -> tuple[int, str, int]:
        episode = whole_number("episode", episode, 0, len(self.dataset.episodes) - 1)
        frame = whole_number("frame", frame, 0, self.dataset.episodes[episode].steps - 1)
        return episode, one_of("camera", camera, self.dataset.cameras), frame

    def frame(self, episode: int, camera: str, frame: int) -> tuple[bytes, tuple[int, int]]:
        """A JPEG to show, and the (width, height) in which prompts count pixels."""
        image = Image.fromarray(self._image(*self._place(episode, camera, frame)))
        shown = image.resize(_shown(image.height, image.width)[::-1], Image.Resampling.BILINEAR)
        shown.save(jpeg := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return jpeg.getvalue(), image.size

    def masks(self, episode: int, camera: str, frame: int, parts: Parts) -> bytes:
        """A PNG overlay of what these parts' points and boxes give on the frame."""
        place = self._place(episode, camera, frame)
        shape = self._image(*place).shape[:2]
        labels, parsed = np.zeros(_shown(*shape), np.uint8), [self._parse(part) for part in parts]
        for label, prompt in sorted(parsed, key=lambda each: syntax.PRECEDENCE.index(each[0])):
            if isinstance(prompt, Marks):
                prompt.check(*shape)
                labels[resized(self._logits(place, prompt), labels.shape)[0].cpu().numpy() > 0] = label
        overlay(labels).save(png := io.BytesIO(), "PNG", compress_level=1)
        return png.getvalue()

    def _parse(self, part: Mapping[str, Any]) -> tuple[Label, Prompt]:
        role = one_of("role", part["role"], self._roles)
        return self._roles[role], syntax.parse_entry(part["prompt"], f"A part of the {role}")

    @torch.no_grad()
    def _encode(self, place: tuple[int, str, int]) -> Features:
        sam = self._network((image := self._image(*place)).shape[:2])
        with half_precision(sam.device):
            return sam.encode(as_tensor(image[None], sam.device))

    @torch.no_grad()
    def _segment(self, place: tuple[int, str, int], marks: Marks) -> torch.Tensor:
        sam = self._network(shape := self._image(*place).shape[:2])
        with half_precision(sam.device):
            return segment(sam, self._features(place), marks, shape)

    def save(self, parts: Parts) -> str:
        """Write the file, and say so."""
        if not parts:
            raise InputError("There is nothing to save. Click on a frame first.")
        cameras: dict[str, dict[Label, tuple[Prompt, ...]]] = defaultdict(dict)
        for part in parts:
            (label, prompt), own = self._parse(part), cameras[str(part["camera"])]
            own[label] = (*own.get(label, ()), prompt)
        # A file of a task needs an entry for each of its roles.
        blank = dict.fromkeys(self._roles if self.dataset.about else ())
        content: dict[str, Any] = {camera: blank | syntax.written(each) for camera, each in cameras.items()}
        # By label alone, a video's prompts serve whatever its camera is called later.
        if isinstance(self.dataset, media.ImageSequence) and len(content) == 1:
            (content,) = content.values()
        write_text(self._out, _as_json({"format": syntax.FORMAT, **content}) + "\n")
        self._parts = list(map(dict, parts))
        lacking = [camera for camera in self.dataset.cameras if camera not in cameras]
        advice = f" {', '.join(lacking)} has no prompts: add some, or choose cameras with --camera." if lacking else ""
        return f"Saved {self._out}.{advice}"


def _shown(height: int, width: int) -> tuple[int, int]:
    scale = min(_LONGEST / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def _as_json(value: Any, indent: str = "") -> str:
    """With one prompt on each line."""
    inner = indent + "  "
    if isinstance(value, dict):
        lines, ends = [f"{json.dumps(key)}: {_as_json(each, inner)}" for key, each in value.items()], "{}"
    elif isinstance(value, list):
        lines, ends = [json.dumps(each) for each in value], "[]"
    else:
        return json.dumps(value)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"

"""Frames in, the policy's images out. Live observations and training data both pass through here."""

import copy
import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from canon_gym.config import TARGET_MARK, EnvConfig
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import Array, Frame, as_rgb
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.source import ORACLE, Rows, Source, Stream
from canon_gym.perception.sources import check_choice, open_source
from canon_gym.perception.task_context import context_of
from canon_gym.views import VIEWS, Palette, view_name

CAMERA = "camera"
"""The name of a camera that has no other."""


def channels_read(
    view: str, masks: Any, depth: Any, palette: Palette | None, prompts: Any, channels: Sequence[str] = ()
) -> tuple[str, ...]:
    """The channels that a frame must bring. A wrong choice is refused, and no model is loaded."""
    chosen = VIEWS[view_name(view)]
    if palette is not None and not (isinstance(palette, Palette) and chosen.painted):
        painted = ", ".join(name for name, view in VIEWS.items() if view.painted)
        raise InputError(f"palette must be a canon_gym.views.Palette, and goes with the views {painted}.")
    check_choice("labels", masks, prompts)
    check_choice("depth", depth)
    inputs = (*chosen.reads, *channels)
    predicted = [channel for channel, choice in (("labels", masks), ("depth", depth)) if choice != ORACLE]
    reads = ["image" if channel in (*predicted, "restored") else channel for channel in inputs]
    return tuple(dict.fromkeys(reads + (["labels"] if "labels" in inputs and prompts == ORACLE else [])))


class Canonicalizer:
    """Runs the perception that `view` needs, and no other, and then the view.

    `masks` and `depth` are "learned" (the bundled model of `task`), "sim" (the simulator's truth, an oracle),
    a foundation model with its `prompts`, a checkpoint folder, or your own model. Without `cameras` they are the
    task's, or one that is called "camera".
    """

    def __init__(
        self,
        view: str = "l0",
        masks: Any = "learned",
        depth: Any = "learned",
        *,
        prompts: Any = None,
        cameras: str | Sequence[str] | None = None,
        task: Task | str | None = None,
        palette: Palette | None = None,
        device: str = "cpu",
    ) -> None:
        self.task = None if task is None else context_of(task)
        cameras = (self.task.cameras if self.task else CAMERA) if cameras is None else cameras
        self.cameras = (cameras,) if isinstance(cameras, str) else tuple(cameras)
        self._device, self._palette, self._choices = device, palette, (masks, depth, prompts)
        self._opened: dict[str, Source] = {}
        self._shapes: set[tuple[int, int]] = set()
        self._show(view, ())

    @classmethod
    def from_config(cls, config: EnvConfig, task: Task, device: str = "cpu") -> "Canonicalizer":
        options = {"prompts": config.prompts, "cameras": config.cameras, "palette": config.palette}
        made = cls(config.view, config.masks, config.depth, **options, task=task, device=device)
        made._shapes.add((task.resolve(config) if config.image_size is None else config).image_shape)
        return made.showing(config.view, config.channels) if config.channels else made

    def showing(self, view: str, channels: str | Sequence[str] = ()) -> "Canonicalizer":
        """Another view, through the same models. They share a tracker's memory, so take turns by whole episodes.

        `channels` are those of `gym.make`, which `outputs` gives beside the view.
        """
        other = copy.copy(self)
        other._show(view, EnvConfig(channels=channels).channels)
        return other

    def _show(self, view: str, channels: tuple[str, ...]) -> None:
        task, (masks, depth, prompts) = self.task, self._choices
        self.reads = channels_read(view, masks, depth, self._palette, prompts, channels)
        """The channels that a frame must bring."""
        self.view_name, self.view, self.channels = view, VIEWS[view], channels
        self.inputs = tuple(dict.fromkeys([*self.view.reads, *channels]))
        """The channels that `outputs` needs, from a model or from the frame."""
        self.reset()

        self._sources: dict[str, Source] = {}
        context = {"task": task, "cameras": self.cameras, "device": self._device}
        for channel, choice in (("labels", masks), ("depth", depth), ("restored", "learned")):
            if channel in self.inputs and choice != ORACLE:
                # A checkpoint with both heads is opened, and run, once.
                both = channel == "depth" and choice == masks and not callable(choice)
                shared, hints = (
                    self._opened.get("labels" if both else channel),
                    prompts if channel == "labels" else None,
                )
                source = shared or open_source(channel, choice, prompts=hints, **context)
                self._sources[channel] = self._opened[channel] = source
                if channel not in source.channels:
                    raise InputError(f"{source.name} predicts {source.channels[0]} alone. Name another for {channel}.")
        self.oracle = "labels" in self.reads or "depth" in self.reads
        marked = any(TARGET_MARK in str(source.prompts) for source in self._sources.values())
        if marked and task is None:
            raise InputError(f"{TARGET_MARK} stands for a task's own words. Name a task, or write the words out.")
        self._task_text = str(task.texts["target"]) if marked and task else ""
        self.needs_target_text = self._task_text == TARGET_MARK
        """Whether a prompt takes each episode's own words for its target, as `TaskEnv.target_text` has them."""
        self.tracks = any(source.tracks for source in self._sources.values())
        self.large = any(source.large for source in self._sources.values())
        self.predicts_masks = "labels" in self._sources

    def reset(self, target_text: str | None = None) -> None:
        """The next `step` starts an episode. Where `needs_target_text`, give what that episode calls its target."""
        self._starting, self._target_text = True, target_text

    def step(self, images: Array | Mapping[str, Array]) -> Any:
        """For a real robot's loop: one image, or one by the name of each camera, to the same in the view.

        They may be of any size, and grey, RGB or RGBA, in 8 or 16 bits.
        """
        named = images if isinstance(images, Mapping) else {self.cameras[0]: images}
        clip = {camera: {"image": as_rgb(image)[None]} for camera, image in named.items()}
        seen, self._starting = self.perceive_clip(clip, self._starting, self._target_text), False
        shown = {camera: self.render(frame)[0] for camera, frame in seen.items()}
        return shown if named is images else shown[self.cameras[0]]

    def __call__(
        self,
        frame: Frame,
        slots: Sequence[Hashable] | None = None,
        first: Sequence[bool] | None = None,
        target_texts: Sequence[str | None] | None = None,
    ) -> Array:
        """From channels of shape (N, cameras, H, W, ...) to images (N, cameras, H, W, C).

        For a tracker, `slots` tells which episode each row continues, and `first` which rows start one.
        `target_texts` has what each row's episode calls its target, and is read only where `needs_target_text`.
        """
        return self.render(self.perceive(frame, slots, first, target_texts))

    def episode(self, frame: Frame, target_text: str | None = None) -> Array:
        """The same for one episode's frames, in order: (T, cameras, H, W, ...) to (T, cameras, H, W, C)."""
        return self.render(self._in_order(frame, self.cameras, True, target_text))

    def perceive(
        self,
        frame: Frame,
        slots: Sequence[Hashable] | None = None,
        first: Sequence[bool] | None = None,
        target_texts: Sequence[str | None] | None = None,
    ) -> Frame:
        """The `inputs`. Of the simulator's truth, only what was asked for as an oracle passes."""
        return self._predict(frame, self.cameras, slots, first, target_texts)

    def perceive_clip(self, clip: Mapping[str, Frame], first: bool, target_text: str | None = None) -> dict[str, Frame]:
        """The same for the next frames of one episode: by camera, channels (T, H, W, ...). Their sizes may differ."""
        if clip.keys() != set(self.cameras):
            raise InputError(f"Give an image for each of the cameras {list(self.cameras)}, not for {list(clip)}.")
        by_size: dict[tuple, list[str]] = defaultdict(list)
        seen: dict[str, Frame] = {}
        for camera in self.cameras:
            by_size[self._needed(clip[camera])[self.reads[0]].shape].append(camera)
        missed = 0
        for cameras in by_size.values():
            frame = {channel: np.stack([clip[name][channel] for name in cameras], axis=1) for channel in self.reads}
            try:
                found = self._in_order(frame, cameras, first, target_text)
            except NothingFound:
                # A model that looks at each frame afresh is content if any camera shows the thing, of whatever size.
                if self.tracks or (missed := missed + 1) == len(by_size):
                    raise
                found = self._in_order(frame, cameras, False, target_text)
            seen |= {name: {key: values[:, i] for key, values in found.items()} for i, name in enumerate(cameras)}
        return seen

    def _needed(self, frame: Frame) -> Frame:
        if missing := [channel for channel in self.reads if channel not in frame]:
            raise InputError(f"This view and perception read {list(self.reads)}, and the frame lacks {missing}.")
        return {channel: frame[channel] for channel in self.reads}

    def _in_order(self, frame: Frame, cameras: Sequence[str], first: bool, target_text: str | None) -> Frame:
        frame = self._needed(frame)
        starts = [first and step == 0 for step in range(len(frame[self.reads[0]]))]
        if not self.tracks:
            return self._predict(frame, cameras, None, starts, [target_text] * len(starts))
        moments = ({key: values[step : step + 1] for key, values in frame.items()} for step in range(len(starts)))
        rows = [
            self._predict(moment, cameras, None, [start], [target_text])
            for moment, start in zip(moments, starts, strict=True)
        ]
        return {key: array_namespace(frame["image"]).concat([row[key] for row in rows]) for key in rows[0]}

    def _predict(
        self,
        frame: Frame,
        cameras: Sequence[str],
        slots: Sequence[Hashable] | None,
        first: Sequence[bool] | None,
        target_texts: Sequence[str | None] | None,
    ) -> Frame:
        seen = self._needed(frame)
        if not self._sources:
            return seen
        shape, kind = tuple(seen["image"].shape), str(seen["image"].dtype)
        if len(shape) != 5 or (shape[1], shape[4]) != (len(cameras), 3) or not kind.endswith("uint8"):
            raise InputError(
                f"Images must be uint8 (N, {len(cameras)} cameras, H, W, 3), not {kind} {shape}. For single images "
                "of any kind, call `step`."
            )
        self._shapes.add((shape[2], shape[3]))
        rows = range(shape[0])
        streams = [Stream(slot, camera) for slot in (rows if slots is None else slots) for camera in cameras]
        starts = [first is not None and bool(first[row]) for row in rows for _ in cameras]
        flat = {channel: values.reshape(-1, *values.shape[2:]) for channel, values in seen.items()}
        texts = [text for text in self._texts(target_texts, len(rows)) for _ in cameras]
        for source in dict.fromkeys(self._sources.values()):
            channels = [channel for channel, owner in self._sources.items() if owner is source]
            predicted = source.predict(flat, channels, Rows(streams, starts, texts))
            seen |= {key: values.reshape(*shape[:2], *values.shape[1:]) for key, values in predicted.items()}
        return seen

    def _texts(self, given: Sequence[str | None] | None, count: int) -> list[str]:
        if not self.needs_target_text:
            return [self._task_text] * count
        texts = [text for text in ([] if given is None else given) if text and text != TARGET_MARK]
        if len(texts) != count:
            raise InputError(
                f"A prompt has {TARGET_MARK}, and each episode of this task names its own target. Pass its words, as "
                "in `reset(target_text)`, or write the words out in prompts."
            )
        return texts

    def render(self, seen: Frame) -> Array:
        """The view of what `perceive` returned."""
        return self.view(seen, self._palette)

    def outputs(self, seen: Frame) -> Frame:
        """All that a policy gets of the cameras: the view as "image", and the `channels`."""
        return {"image": self.render(seen), **{channel: seen[channel] for channel in self.channels}}

    def describe(self, *shapes: tuple[int, int]) -> dict[str, Any]:
        """For the record. A source that nothing reads is None.

        SAM 2's resolution depends on the images' (height, width): `shapes`, or else the config's and those seen so far.
        """
        record: dict[str, Any] = {"view": self.view_name, "oracle": self.oracle}
        record |= {"view_sha256": self.view.sha256} if self.view.sha256 else {}
        for key, channel in (("masks", "labels"), ("depth", "depth")):
            source = self._sources.get(channel)
            record[key] = source.name if source else ORACLE if channel in self.inputs else None
            record[f"{key}_sha256"] = source.sha256 if source else None
            chosen = {source.resolution_for(shape) for shape in shapes or self._shapes} if source else set()
            if sides := sorted(chosen - {None}, key=str):
                record[f"{key}_resolution"] = sides[0] if len(sides) == 1 else sides
            if source and source.prompts is not None:
                record["prompts"] = json.loads(json.dumps(source.prompts, default=lambda array: array.tolist()))
        if restorer := self._sources.get("restored"):
            record["restorer_sha256"] = restorer.sha256
        if self.channels:
            record["channels"] = list(self.channels)
        if "depth" in self.channels:
            record["depth_units"] = "relative" if "depth" in self._sources else "metres"
        return record

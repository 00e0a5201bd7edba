"""Frames in, the policy's pictures out. Live observations and training data both pass through here."""

from collections.abc import Hashable, Sequence
from typing import Any

from array_api_compat import array_namespace

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, one_of
from canon_gym.frames import Array, Frame
from canon_gym.perception.sources import ORACLE, Source, check_choice, open_source
from canon_gym.views import VIEWS, Palette


class Canonicalizer:
    """Runs the perception that `view` needs, and no other, and then the view.

    `masks` and `depth` are "learned" (the bundled model of `task`), "sim" (the simulator's truth, an
    oracle), a checkpoint folder, or your own model.
    """

    def __init__(
        self,
        view: str = "l0",
        masks: Any = "learned",
        depth: Any = "learned",
        *,
        cameras: Sequence[str],
        task: Task | str | None = None,
        palette: Palette | None = None,
        device: str = "cpu",
    ) -> None:
        self.view_name, self.cameras, self._palette = one_of("view", view, VIEWS), tuple(cameras), palette
        self.view = VIEWS[view]
        if palette is not None and not (isinstance(palette, Palette) and self.view.painted):
            painted = ", ".join(name for name, view in VIEWS.items() if view.painted)
            raise InputError(f"palette must be a canon_gym.views.Palette, and goes with the views {painted}.")
        task = lookup(task)[0] if isinstance(task, str) else task

        self._sources: dict[str, Source] = {}
        for channel, choice in (("labels", masks), ("depth", depth)):
            check_choice(channel, choice)
            if channel in self.view.reads and choice != ORACLE:
                # A checkpoint with both heads is opened, and run, once.
                shared = self._sources.get("labels") if choice == masks and not callable(choice) else None
                self._sources[channel] = shared or open_source(channel, choice, task, self.cameras, device)
        self.reads = tuple(dict.fromkeys("image" if c in self._sources else c for c in self.view.reads))
        """The channels that a frame must bring."""
        self.oracle = self.reads != ("image",)
        self.tracks = any(source.tracks for source in self._sources.values())
        self.predicts_masks = "labels" in self._sources

    def __call__(
        self, frame: Frame, slots: Sequence[Hashable] | None = None, first: Sequence[bool] | None = None
    ) -> Array:
        """From channels of shape (N, cameras, H, W, ...) to pictures (N, cameras, H, W, C).

        For a tracker, `slots` tells which episode each row continues, and `first` which rows start one.
        """
        return self.draw(self.perceive(frame, slots, first))

    def episode(self, frame: Frame) -> Array:
        """The same for one episode's frames, in order: (T, cameras, H, W, ...) to (T, cameras, H, W, C)."""
        if not self.tracks:
            return self(frame)
        steps = range(len(frame["image"]))
        rows = [self({key: values[t : t + 1] for key, values in frame.items()}, first=[t == 0]) for t in steps]
        return array_namespace(*rows).concat(rows)

    def perceive(
        self, frame: Frame, slots: Sequence[Hashable] | None = None, first: Sequence[bool] | None = None
    ) -> Frame:
        """The view's inputs. Of the simulator's truth, only what was asked for as an oracle passes."""
        if missing := [channel for channel in self.reads if channel not in frame]:
            raise InputError(f"This view and perception read {list(self.reads)}, and the frame lacks {missing}.")
        seen = {channel: frame[channel] for channel in self.reads}
        for source in dict.fromkeys(self._sources.values()):
            images, rows = seen["image"], range(len(seen["image"]))
            predicted = source.predict(
                images.reshape(-1, *images.shape[2:]),
                [channel for channel, owner in self._sources.items() if owner is source],
                [(slot, camera) for slot in (rows if slots is None else slots) for camera in self.cameras],
                [first is not None and bool(first[row]) for row in rows for _ in self.cameras],
            )
            seen |= {channel: values.reshape(images.shape[:-1]) for channel, values in predicted.items()}
        return seen

    def draw(self, seen: Frame) -> Array:
        return self.view(seen, self._palette)

    def describe(self) -> dict[str, Any]:
        """For the record. A source that the view does not read is None."""
        record: dict[str, Any] = {"view": self.view_name, "oracle": self.oracle}
        for key, channel in (("masks", "labels"), ("depth", "depth")):
            source = self._sources.get(channel)
            record[key] = source.name if source else ORACLE if channel in self.view.reads else None
            record[f"{key}_sha256"] = source.sha256 if source else None
        return record

"""Recorded episodes through a `Canonicalizer`, each with the prompts that are its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from canon_gym.datasets.rows import target_text
from canon_gym.datasets.video.dataset import Clip, VideoDataset
from canon_gym.errors import InputError
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.prompts import (
    Marks,
    NothingFound,
    Prompt,
    by_camera,
    flat,
    names_cameras,
    without_format,
    written,
)
from canon_gym.progress import announce, track


class EpisodePerception:
    """`build` makes a `Canonicalizer` from `prompts=` and `cameras=`. Episodes are numbered through all `datasets`.

    Only every so-many-th frame is perceived, and each that has a prompt.
    """

    def __init__(
        self, datasets: Sequence[VideoDataset], prompts: Any, build: Callable[..., Canonicalizer], every: int = 1
    ) -> None:
        self.episodes = [(dataset, episode) for dataset in datasets for episode in dataset.episodes]
        self._cameras, self._prompts, self._build, self._every = datasets[0].cameras, prompts, build, every
        self._shapes = [shape for dataset in datasets for shape in dataset.shapes]
        self._parsed = by_camera(prompts, self._cameras) if isinstance(prompts, Mapping) else {}
        self._last: tuple[dict[str, Any], Canonicalizer] | None = None
        marks = [prompt for each in self._parsed.values() for prompt in flat(each)]
        self._placed = any(prompt.frame or prompt.episode is not None for prompt in marks)
        if (last := max((prompt.episode or 0 for prompt in marks), default=0)) >= (count := len(self.episodes)):
            raise InputError(f"A prompt is for episode {last}, and the episodes are 0 to {count - 1}. Correct it.")
        for index in range(count):
            self._check(index)
        if count > 1 and any(isinstance(prompt, Marks) and prompt.episode is None for prompt in marks):
            announce(
                f'Boxes and points without an "episode" are used on all {count} episodes. If they were drawn on one, '
                "name it, as `canon-gym prompt` does."
            )

    def _own(self, index: int, camera: str) -> list[Prompt]:
        return [prompt for prompt in flat(self._parsed.get(camera, {})) if prompt.episode in (None, index)]

    def _check(self, index: int) -> None:
        dataset, episode = self.episodes[index]
        for camera in self._cameras:
            for prompt in self._own(index, camera):
                if prompt.frame >= episode.steps:
                    raise InputError(
                        f"A prompt is for frame {prompt.frame}, and {episode.name} of {dataset.path} has the frames 0 "
                        f"to {episode.steps - 1}. Correct its number."
                    )
                if isinstance(prompt, Marks) and len(dataset.shapes) == 1:  # The tracker would, after a download.
                    prompt.check(*min(dataset.shapes))

    def cameras(self, index: int) -> list[str]:
        """Those that have prompts in this episode."""
        return [camera for camera in self._cameras if not self._parsed or self._own(index, camera)]

    def frames(self, index: int) -> list[int]:
        """The numbers of those that are perceived."""
        prompted = {prompt.frame for camera in self._cameras for prompt in self._own(index, camera)}
        return sorted({*range(0, self.episodes[index][1].steps, self._every), *prompted})

    def canonicalizer(self, index: int) -> Canonicalizer:
        """It is built anew only where the episode's prompts differ from the last one's."""
        options: dict[str, Any] = {"prompts": self._prompts, "cameras": self.cameras(index)}
        if self._placed:
            frames = self.frames(index)

            def renumbered(prompt: Prompt) -> Prompt | None:
                own = prompt.episode in (None, index)
                return replace(prompt, frame=frames.index(prompt.frame), episode=None) if own else None

            options["prompts"] = self._written(options["cameras"], renumbered)
        if self._last is None or (self._placed and self._last[0] != options):
            self._last = options, self._build(**options)
        return self._last[1]

    def _written(self, cameras: Sequence[str], change: Callable[[Prompt], Prompt | None]) -> dict[str, Any]:
        """A task needs an entry for each of its roles, so those that are None stay."""
        given = without_format(self._prompts)
        given = given if names_cameras(given) else dict.fromkeys(cameras, given)
        return {camera: dict.fromkeys(given[camera]) | written(self._parsed[camera], change) for camera in cameras}

    def describe(self) -> dict[str, Any]:
        """The record of the models, with the prompts of all episodes."""
        first = next(index for index in range(len(self.episodes)) if self.cameras(index))
        record = self.canonicalizer(first).describe(*self._shapes)
        if self._placed and "prompts" in record:
            record["prompts"] = self._written(self._cameras, lambda prompt: prompt)
        return record

    def clips(self, index: int) -> Iterator[Clip]:
        """The episode's `frames` of its `cameras`, with what is found in them."""
        (dataset, episode), canonicalizer = self.episodes[index], self.canonicalizer(index)
        text = target_text(episode.attributes, canonicalizer.task.instruction) if canonicalizer.task else None
        if canonicalizer.needs_target_text and text is None:
            raise InputError(
                f"{episode.name} of {dataset.path} does not record its target's name. Write it out in prompts."
            )
        place, wanted, row = f"{episode.name} ({index + 1} of {len(self.episodes)})", set(self.frames(index)), 0
        for clip in track(episode.clips(canonicalizer.reads), place, -(-episode.steps // dataset.clip_length)):
            count = len(clip[dataset.cameras[0]][canonicalizer.reads[0]])
            if rows := [step for step in range(count) if row + step in wanted]:
                chosen = {name: {key: v[rows] for key, v in clip[name].items()} for name in canonicalizer.cameras}
                try:
                    seen = canonicalizer.perceive_clip(chosen, row == 0, text)
                except NothingFound as error:
                    counted = f" Frames are counted among those used, one in {self._every}." if self._every > 1 else ""
                    raise InputError(f"{episode.name} of {dataset.path}: {error}{counted}") from error
                yield seen
            row += count

"""ARRO's Algorithm 2: follow what the prompts showed, with a memory of its own for each slot and camera."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import torch

from canon_gym import hub
from canon_gym.config import IMAGE_SIZE, TARGET_MARK
from canon_gym.errors import InputError
from canon_gym.frames import TARGET_ALONE, Array, Frame, Label
from canon_gym.learning.runtime import half_precision, pick_device, seeded
from canon_gym.perception.pixels import as_tensor, like, resized
from canon_gym.perception.prompts import NothingFound, by_camera, spelt_out
from canon_gym.perception.source import ORACLE, ModelConfig, Rows, Source, Stream
from canon_gym.perception.tracking.locate import Locator
from canon_gym.perception.tracking.sam2 import RECENT, Memory, Sam2, load

MODEL = "facebook/sam2.1-hiera-tiny"
RESOLUTION, FULL_RESOLUTION = 320, 1024
"""For frames of 84 px, and that which SAM 2 was trained at."""
_WIDE, _SQUARE = (448, 672), (544, 544)
"""The most that a default tracks at. The sides of the first are whole windows of the image encoder."""
_SHORT_MEMORY = 2
"""Recent frames that an object remembers where tracking has a size of its own. Attending to each is costly."""
FINGERS = {"pick": "the fingers of the robot's gripper"}
_NAMED = {"pick": TARGET_MARK}
"""As in ARRO, since a detector does not reason about places."""
_CPU_BATCH, _CUDA_BATCH = 2, 16


def default_resolution(shape: tuple[int, int]) -> int:
    """Magnify images of this (height, width) as 84 px frames are, up to SAM 2's own resolution."""
    return min(max(32 * round(max(shape) * RESOLUTION / IMAGE_SIZE / 32), RESOLUTION), FULL_RESOLUTION)


def default_tracking_size(shape: tuple[int, int]) -> tuple[int, int] | None:
    """None where the resolution of the prompts is cheap enough.

    Finding a thing from a few clicks needs a resolution that following its known mask does not.
    """
    if default_resolution(shape) <= _SQUARE[0]:
        return None
    height, width = shape
    return _WIDE if width > 1.2 * height else _WIDE[::-1] if height > 1.2 * width else _SQUARE


@dataclass
class _Track:
    """One stream's episode. It keeps the networks that its first frame chose, since the memories have their sizes."""

    finder: Sam2
    follower: Sam2
    memories: dict[Label, Memory] = field(default_factory=dict)
    frame: int = 0


class Tracker(Source):
    large = tracks = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self._config, self._device = config, pick_device(config.device)
        for side in (config.resolution, *(config.tracking_size or ())):
            if side not in (None, *range(128, FULL_RESOLUTION + 1, 32)):
                raise InputError(f"SAM 2 runs at a multiple of 32 px from 128 to 1024, not at {side}.")
        self._locate, self.prompts = None, config.prompts
        self._roles = config.task.roles if config.task else TARGET_ALONE
        with seeded(0):
            if self.prompts != ORACLE:
                self.prompts = spelt_out(config.prompts, config.task, FINGERS, _NAMED)
                self._locate = Locator(by_camera(self.prompts, config.cameras, config.task), self._device)
            folder = hub.fetch(config.model or MODEL, "foundation")
            self._model, self.sha256 = load(folder, self._device), hub.fingerprint(folder)
        self._networks: dict[tuple[tuple[int, int], int], Sam2] = {}
        self._tracks: dict[Stream, _Track] = {}

    def _sizes(self, shape: tuple[int, int]) -> tuple[int, tuple[int, int] | None]:
        if self._config.resolution:
            return self._config.resolution, self._config.tracking_size
        return default_resolution(shape), default_tracking_size(shape)

    def resolution_for(self, shape: tuple[int, int]) -> int | str:
        side, tracking = self._sizes(shape)
        return f"{side}/{tracking[0]}x{tracking[1]}" if tracking else side

    def network(self, shape: tuple[int, int], following: bool = False) -> Sam2:
        """The one that reads prompts on images of this (height, width), or the one that follows their masks."""
        side, tracking = self._sizes(shape)
        key = (tracking, _SHORT_MEMORY) if tracking and following else ((side, side), RECENT)
        if key not in self._networks:
            self._networks[key] = Sam2(self._model, *key)
        return self._networks[key]

    @torch.no_grad()
    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        images, (streams, first, target_texts) = as_tensor(frame["image"], self._device), rows
        labels, shape = images.new_zeros(images.shape[:3]), (images.shape[1], images.shape[2])
        for stream, starts in zip(streams, first, strict=True):
            if starts:
                self._tracks.pop(stream, None)
        tracks = [self._tracks.get(stream) or self._new_track(stream, shape) for stream in streams]
        prompted, failures = {}, {}
        with half_precision(self._device):
            for row, (stream, track) in enumerate(zip(streams, tracks, strict=True)):
                truth = frame["labels"][row] if self._locate is None else None
                try:
                    if found := self._prompted(track, images[row], truth, stream.camera, target_texts[row]):
                        prompted[row] = found
                except NothingFound as error:
                    which = f"frame {track.frame}" if track.frame else "the first frame"
                    failures[stream] = f"On {which} of the camera {stream.camera!r}, {error}"
            if failures:
                raise NothingFound(next(iter(failures.values())), list(failures))
            # A prompt overrules all that was remembered of its role, which may be what went wrong.
            for row, (_, memories) in prompted.items():
                tracks[row].memories = {k: kept for k, kept in tracks[row].memories.items() if k not in memories}
            batch = _CUDA_BATCH if images.is_cuda else _CPU_BATCH
            for network in self._networks.values():
                own = [row for row, track in enumerate(tracks) if track.follower is network and track.memories]
                for part in (own[start : start + batch] for start in range(0, len(own), batch)):
                    labels[part] = self._follow(network, images[part], [tracks[row].memories for row in part])
        for row, (marked, memories) in prompted.items():
            # Clicks on the arm often take in the gripper, which stays its own.
            stays = (marked == 0) | ((marked == int(Label.ARM)) & (labels[row] == int(Label.GRIPPER)))
            labels[row] = labels[row].where(stays, marked)
            tracks[row].memories |= memories
        for stream, track in zip(streams, tracks, strict=True):
            self._tracks[stream] = track
            track.frame += 1
        return like(frame["image"], {"labels": labels})

    def _new_track(self, stream: Stream, shape: tuple[int, int]) -> _Track:
        if self._locate:
            self._locate.check(stream.camera, *shape)
        return _Track(self.network(shape), self.network(shape, following=True))

    def _prompted(
        self, track: _Track, image: torch.Tensor, truth: Array, camera: str, target_text: str
    ) -> tuple[torch.Tensor, dict[Label, Memory]] | None:
        """The labels that this frame's prompts give, and a new memory of each; or None if it has no prompts."""
        features = None
        if self._locate is None and track.frame == 0:
            labels = self._true_labels(truth)
        elif self._locate and (prompts := self._locate.due(camera, track.frame)):
            features = track.finder.encode(image[None])
            labels = self._locate(track.finder, image, features, prompts, target_text)
        else:
            return None
        if features is None or track.follower is not track.finder:
            features = track.follower.encode(image[None])
        seen = [label for label in Label if label and (labels == label).any()]
        memories = track.follower.start(features, torch.stack([labels == label for label in seen]))
        return labels, dict(zip(seen, memories, strict=True))

    def _true_labels(self, labels: Array) -> torch.Tensor:
        truth = as_tensor(labels, self._device)
        for label in (Label.GRIPPER, *self._roles):
            if not (truth == label).any():
                raise NothingFound(
                    f"the {label.name.lower()} is out of sight, so SAM 2 could never follow it. Use cameras that "
                    'show it from the start, or masks="sam3", which looks at each frame afresh.'
                )
        return truth

    def _follow(self, sam: Sam2, images: torch.Tensor, memories: Sequence[dict[Label, Memory]]) -> torch.Tensor:
        objects = [(row, label, memory) for row, each in enumerate(memories) for label, memory in each.items()]
        owners, labels, flat = map(list, zip(*objects, strict=True))
        # The background has a logit of 0, and the strongest claim to a pixel wins.
        claims = torch.zeros((len(images), len(Label), *images.shape[1:3]), device=self._device)
        claims[owners, labels] = resized(sam.follow(sam.encode(images), owners, flat), images.shape[1:3])
        return claims.max(dim=1).indices.to(torch.uint8)

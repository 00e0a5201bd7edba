"""ARRO's Algorithm 2: follow what the first frame showed, with a memory of its own for each slot and camera."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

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
from canon_gym.perception.tracking.sam2 import Memory, Sam2

MODEL = "facebook/sam2.1-hiera-tiny"
RESOLUTION, FULL_RESOLUTION = 320, 1024
"""For frames of 84 px, and that which SAM 2 was trained at."""
FINGERS = {"pick": "the fingers of the robot's gripper"}
_NAMED = {"pick": TARGET_MARK}
"""As in ARRO, since a detector does not reason about places."""
_CPU_BATCH, _CUDA_BATCH = 2, 16


def default_resolution(shape: tuple[int, int]) -> int:
    """Magnify images of this (height, width) as 84 px frames are, up to SAM 2's own resolution."""
    return min(max(32 * round(max(shape) * RESOLUTION / IMAGE_SIZE / 32), RESOLUTION), FULL_RESOLUTION)


class _Track(NamedTuple):
    """One stream's episode. It keeps the network that its first frame chose, since the memories have its sizes."""

    sam: Sam2
    memories: dict[Label, Memory]


class Tracker(Source):
    large = tracks = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self._resolution, self._device = config.resolution, pick_device(config.device)
        if config.resolution not in (None, *range(128, FULL_RESOLUTION + 1, 32)):
            raise InputError(f"SAM 2 runs at a multiple of 32 px from 128 to 1024, not at {config.resolution}.")
        self._locate, self.prompts = None, config.prompts
        self._roles = config.task.roles if config.task else TARGET_ALONE
        with seeded(0):
            if self.prompts != ORACLE:
                self.prompts = spelt_out(config.prompts, config.task, FINGERS, _NAMED)
                self._locate = Locator(by_camera(self.prompts, config.cameras, config.task), self._device)
        self._folder = hub.fetch(config.model or MODEL, "foundation")
        self._networks: dict[int, Sam2] = {}
        self.network((IMAGE_SIZE, IMAGE_SIZE))  # So that wrong weights are refused now.
        self.sha256 = hub.fingerprint(self._folder)
        self._tracks: dict[Stream, _Track] = {}

    def resolution_for(self, shape: tuple[int, int]) -> int:
        return self._resolution or default_resolution(shape)

    def network(self, shape: tuple[int, int]) -> Sam2:
        """The one for images of this (height, width)."""
        if (resolution := self.resolution_for(shape)) not in self._networks:
            with seeded(0):
                self._networks[resolution] = Sam2(self._folder, resolution, self._device)
        return self._networks[resolution]

    @torch.no_grad()
    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        images, (streams, first, target_texts) = as_tensor(frame["image"], self._device), rows
        labels = images.new_zeros(images.shape[:3])
        for stream, starts in zip(streams, first, strict=True):
            if starts:
                self._tracks.pop(stream, None)
        going = [row for row, stream in enumerate(streams) if stream in self._tracks]
        sam, started, failures = self.network((images.shape[1], images.shape[2])), {}, {}
        with half_precision(self._device):
            for row, stream in enumerate(streams):
                if stream not in self._tracks:
                    features = sam.encode(images[row : row + 1])
                    try:
                        labels[row] = (
                            self._true_labels(frame["labels"][row])
                            if self._locate is None
                            else self._locate(sam, images[row], features, stream.camera, target_texts[row])
                        )
                    except NothingFound as error:
                        failures[stream] = f"On the first frame of the camera {stream.camera!r}, {error}"
                        continue
                    seen = [label for label in Label if label and (labels[row] == label).any()]
                    masks = torch.stack([labels[row] == label for label in seen])
                    started[stream] = _Track(sam, dict(zip(seen, sam.start(features, masks), strict=True)))
            if failures:
                raise NothingFound(next(iter(failures.values())), list(failures))
            self._tracks |= started
            batch = _CUDA_BATCH if images.is_cuda else _CPU_BATCH
            for network in self._networks.values():
                own = [row for row in going if self._tracks[streams[row]].sam is network]
                for part in (own[start : start + batch] for start in range(0, len(own), batch)):
                    memories = [self._tracks[streams[row]].memories for row in part]
                    labels[part] = self._follow(network, images[part], memories)
        return like(frame["image"], {"labels": labels})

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

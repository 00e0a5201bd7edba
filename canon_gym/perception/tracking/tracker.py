"""ARRO's Algorithm 2: follow what the first frame showed, with a memory of its own for each slot and camera."""

from collections.abc import Collection, Sequence

import torch

from canon_gym import hub
from canon_gym.envs.phrase import PHRASE_MARK, phrase_of
from canon_gym.errors import InputError
from canon_gym.frames import Frame, Label
from canon_gym.learning.runtime import half_precision, pick_device, seeded
from canon_gym.perception.pixels import as_tensor, like, resized
from canon_gym.perception.prompts import NothingFound, spelt_out
from canon_gym.perception.source import ORACLE, ModelConfig, Source, Stream
from canon_gym.perception.tracking.locate import Locator
from canon_gym.perception.tracking.sam2 import Features, Memory, Sam2

MODEL = "facebook/sam2.1-hiera-tiny"
RESOLUTION = 320
FINGERS = {"pick": "the fingers of the robot's gripper"}
_NAMED = {"pick": PHRASE_MARK}
"""As in ARRO, since a detector does not reason about places."""
_CPU_BATCH, _CUDA_BATCH = 2, 16


class Tracker(Source):
    large = tracks = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        resolution, self._device = (
            RESOLUTION if config.resolution is None else config.resolution,
            pick_device(config.device),
        )
        if resolution not in range(128, 1025, 32):
            raise InputError(f"SAM 2 runs at a multiple of 32 px from 128 to 1024, not at {resolution}.")
        self._locate, self.prompts = None, config.prompts
        with seeded(0):
            if self.prompts != ORACLE:
                self.prompts = spelt_out(config.prompts, config.task, FINGERS, _NAMED)
                self._locate = Locator(self.prompts, config.cameras, self._device)
            folder = hub.fetch(config.model or MODEL, "foundation")
            self.sam, self.sha256 = Sam2(folder, resolution, self._device), hub.fingerprint(folder)
        self._memories: dict[Stream, dict[Label, Memory]] = {}

    @torch.no_grad()
    def predict(
        self, frame: Frame, channels: Collection[str], streams: Sequence[Stream], first: Sequence[bool]
    ) -> Frame:
        images = as_tensor(frame["image"], self._device)
        labels = images.new_zeros(images.shape[:3])
        for stream, starts in zip(streams, first, strict=True):
            if starts:
                self._memories.pop(stream, None)
        going = [row for row, stream in enumerate(streams) if stream in self._memories]
        started, failures = {}, {}
        with half_precision(self._device):
            for row, stream in enumerate(streams):
                if stream not in self._memories:
                    features = self.sam.encode(images[row : row + 1])
                    try:
                        labels[row] = self._first_labels(frame, row, images[row], features, stream.camera)
                    except NothingFound as error:
                        failures[stream] = f"On the first frame of the camera {stream.camera!r}, {error}"
                        continue
                    seen = [label for label in Label if label and (labels[row] == label).any()]
                    masks = torch.stack([labels[row] == label for label in seen])
                    started[stream] = dict(zip(seen, self.sam.start(features, masks), strict=True))
            if failures:
                raise NothingFound(next(iter(failures.values())), list(failures))
            self._memories |= started
            batch = _CUDA_BATCH if images.is_cuda else _CPU_BATCH
            for rows in (going[start : start + batch] for start in range(0, len(going), batch)):
                labels[rows] = self._follow(images[rows], [self._memories[streams[row]] for row in rows])
        return like(frame["image"], {"labels": labels})

    def _first_labels(
        self, frame: Frame, row: int, image: torch.Tensor, features: Features, camera: str
    ) -> torch.Tensor:
        if self._locate is not None:
            return self._locate(self.sam, image, features, camera, phrase_of(frame, row))
        truth = as_tensor(frame["labels"][row], self._device)
        for label in (Label.GRIPPER, Label.TARGET):
            if not (truth == label).any():
                raise NothingFound(
                    f"the {label.name.lower()} is out of sight, so SAM 2 could never follow it. Use cameras that "
                    'show it from the start, or masks="sam3", which looks at each frame afresh.'
                )
        return truth

    def _follow(self, images: torch.Tensor, memories: Sequence[dict[Label, Memory]]) -> torch.Tensor:
        objects = [(row, label, memory) for row, each in enumerate(memories) for label, memory in each.items()]
        owners, labels, flat = map(list, zip(*objects, strict=True))
        # The background has a logit of 0, and the strongest claim to a pixel wins.
        claims = torch.zeros((len(images), len(Label), *images.shape[1:3]), device=self._device)
        claims[owners, labels] = resized(self.sam.follow(self.sam.encode(images), owners, flat), images.shape[1:3])
        return claims.max(dim=1).indices.to(torch.uint8)

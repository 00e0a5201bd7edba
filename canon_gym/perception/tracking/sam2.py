"""SAM 2's networks from transformers, at a chosen size, batched over images and objects."""

import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from canon_gym import hub
from canon_gym.errors import InputError
from canon_gym.perception.pixels import for_imagenet, resized
from canon_gym.perception.tracking.attention import attend, rotations

RECENT = 6
"""Frames that an object remembers beside its first."""
_POINTERS = 16
_ABSENT = -1024.0
"""The logit of every pixel while an object is out of sight."""


class Features(NamedTuple):
    """Of N images: (N, channels, H, W) at strides 4, 8 and 16."""

    fine: torch.Tensor
    middle: torch.Tensor
    coarse: torch.Tensor

    def rows(self, index: Any) -> "Features":
        return Features(*(level[index] for level in self))


@dataclass
class Memory:
    """All that is kept of one object. Its first sight stays; later ones push each other out."""

    first: torch.Tensor
    first_pointer: torch.Tensor
    recent: deque[torch.Tensor]
    pointers: deque[torch.Tensor] = field(default_factory=lambda: deque(maxlen=_POINTERS - 1))
    sightings: int = 1


def load(folder: Path, device: torch.device) -> Any:
    if (kind := hub.load("AutoConfig", folder).model_type) != "sam2_video":
        raise InputError(f"{folder} is a {kind} model, not SAM 2 with its video memory (sam2_video).")
    return hub.load_model("Sam2VideoModel", folder).to(device)


class Sam2:
    """A `model` from `load`, on images that are resized to `size`: (height, width), in multiples of 32."""

    def __init__(self, model: Any, size: tuple[int, int], recent: int = RECENT) -> None:
        self.model, self.size, self.device, self._recent = model, size, model.device, recent
        height, width = (side // 16 for side in size)
        self._prompt_encoder = copy.copy(model.prompt_encoder)
        self._prompt_encoder.image_embedding_size, self._prompt_encoder.input_image_size = (height, width), max(size)
        cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).to(self.device)
        centres = (cells + 0.5) / cells.new_tensor([width, height])
        self._decoder_places = model.shared_image_embedding(centres.view(height, width, 2)).permute(2, 0, 1)[None]
        self._turns = rotations(model.memory_attention, cells)

    def encode(self, images: torch.Tensor) -> Features:
        """From (N, H, W, 3) uint8."""
        outputs = self.model.vision_encoder(for_imagenet(images, self.size, "bilinear"))
        (fine, middle, coarse), decoder = outputs.fpn_hidden_states, self.model.mask_decoder
        self._pixel_places = _tokens(outputs.fpn_position_encoding[-1][:1])
        return Features(decoder.conv_s0(fine), decoder.conv_s1(middle), coarse)

    def segment(
        self, features: Features, points: torch.Tensor, kinds: torch.Tensor, several: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (prompts, candidates, h, w) and predicted IoUs (prompts, candidates), on one image.

        `points` is (prompts, count, 2), as x and y from 0 to 1. Their `kinds` are 1 on the object, 0 off it, and
        2 and 3 for the corners of its box. With `several`, each prompt gives three candidates: a part, a whole and a
        group.
        """
        logits, quality, _, _ = self._decode(self._unconditioned(features), several, points[None], kinds[None])
        return logits[0], quality[0]

    def start(self, features: Features, masks: torch.Tensor) -> list[Memory]:
        """Begin to follow these masks (objects, H, W), on one image."""
        features = features.rows([0] * len(masks))
        shares = resized(masks, self.size)
        _, _, tokens, _ = self._decode(features, False, mask=self.model.mask_downsample(shares[:, None]))
        pointers = self.model.object_pointer_proj(tokens[:, 0, 0])
        frames = self._remember(features, shares > 0.5)
        return [Memory(*pair, deque(maxlen=self._recent)) for pair in zip(frames, pointers, strict=True)]

    def follow(self, features: Features, owners: Sequence[int], memories: Sequence[Memory]) -> torch.Tensor:
        """Logits (objects, h, w) on the next frame. `owners` says which of the images each object is in."""
        index = torch.tensor(owners, device=self.device)
        pixels = _tokens(features.coarse) + 0.1 * self._pixel_places
        conditioned = attend(self.model.memory_attention, pixels, self._turns, index, *self._recall(memories))
        features = features.rows(index)
        logits, quality, tokens, score = self._decode(
            features._replace(coarse=conditioned.mT.reshape(features.coarse.shape)), True
        )
        rows, best, present = torch.arange(len(index)), quality[:, 0].argmax(dim=1), score.flatten() > 0
        logits = torch.where(present[:, None, None], logits[rows, 0, best], _ABSENT)
        # Remembered masks are hard, and share no pixel. Soft ones fade, and one object grows over its neighbour.
        large = resized(logits, self.size)
        strongest = torch.stack([large[index == owner].amax(dim=0) for owner in owners])
        frames = self._remember(features, large >= strongest.clamp(min=0))
        pointers = self.model.object_pointer_proj(tokens[rows, 0, best])
        for memory, frame, pointer, seen in zip(memories, frames, pointers, present.tolist(), strict=True):
            # While an object is hidden its memory stands still, so that the last sight of it is there on its return.
            if seen:
                memory.recent.appendleft(frame.clone())
                memory.pointers.appendleft(pointer.clone())
                memory.sightings += 1
        return logits

    def _unconditioned(self, features: Features) -> Features:
        return features._replace(coarse=features.coarse + self.model.no_memory_embedding.view(1, -1, 1, 1))

    def _decode(
        self, features: Features, several: bool, points: Any = None, kinds: Any = None, mask: Any = None
    ) -> Any:
        count = len(features.coarse)
        if points is None:
            points, kinds = torch.zeros(count, 1, 1, 2), torch.full((count, 1, 1), -1)
        # The encoder takes the indices of pixels, and moves them to the centres.
        points = points.to(self.device) * max(self.size) - 0.5
        sparse, dense = self._prompt_encoder(points, kinds.to(self.device), None, mask)
        return self.model.mask_decoder(
            image_embeddings=features.coarse,
            image_positional_embeddings=self._decoder_places.expand(count, -1, -1, -1),
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=several,
            high_resolution_features=[features.fine, features.middle],
        )

    def _remember(self, features: Features, masks: torch.Tensor) -> torch.Tensor:
        config = self.model.config
        masks = masks[:, None] * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        frames, places = self.model.memory_encoder(features.coarse, masks)
        self._memory_places = _tokens(places[:1])[0]
        return _tokens(frames).float()

    def _recall(self, memories: Sequence[Memory]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """Memories, their encoded places and ages, and which of them are not padding."""
        from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

        model, width = self.model, self.model.mem_dim
        ages = model.memory_temporal_positional_encoding[:, 0]
        frames, pointers = [], []
        for memory in memories:
            when = ages[[-1, *range(len(memory.recent))]] + self._memory_places
            frames.append(torch.cat([torch.stack([memory.first, *memory.recent]), when], dim=2).flatten(0, 1))
            ago = torch.tensor([memory.sightings, *range(1, len(memory.pointers) + 1)], device=self.device)
            when = get_1d_sine_pe(ago / (_POINTERS - 1), model.hidden_dim)
            when = model.temporal_positional_encoding_projection_layer(when)[:, None]
            pieces = torch.stack([memory.first_pointer, *memory.pointers]).view(len(ago), -1, width)
            pointers.append(torch.cat([pieces, when.expand_as(pieces)], dim=2).flatten(0, 1).float())
        both = torch.cat([pad_sequence(part, batch_first=True) for part in (frames, pointers)], dim=1)
        lengths = [torch.tensor([len(rows) for rows in part]) for part in (frames, pointers)]
        used = torch.cat([torch.arange(int(each.max())) < each[:, None] for each in lengths], dim=1)
        return both[..., :width].contiguous(), both[..., width:], None if used.all() else used.to(self.device)


def _tokens(maps: torch.Tensor) -> torch.Tensor:
    return maps.flatten(2).mT

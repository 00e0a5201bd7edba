"""The compact Flow Matching Policy: keypoints from each camera, and an MLP for the velocity field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from canon_gym.errors import InputError, whole_number
from canon_gym.policies.network import ChunkNetwork, Guess, spatial_softmax
from canon_gym.policies.objectives import Flow


@dataclass(frozen=True)
class CompactShape:
    cameras: int
    """0 for a blind policy."""
    channels: int
    state: int
    action: int
    chunk: int = 8
    keypoints: int = 24
    hidden: int = 128
    ode_steps: int = 6
    stride: int = 4
    """Of the first convolution, whose filters are 4 pixels wide."""
    image_only: bool = False
    patched: float = 0.0
    """The share of training images that get a patch of another."""
    played: int | None = None
    """Actions executed of each chunk. By default, all."""

    frames: ClassVar[int] = 1
    draws: ClassVar[int] = 6

    def __post_init__(self) -> None:
        for name in ("chunk", "keypoints", "hidden"):
            whole_number(name, getattr(self, name), 1, 4096)
        whole_number("stride", self.stride, 1, 4)
        if not 0 <= self.patched <= 1:
            raise InputError(f"patched is a share of the images, from 0 to 1; not {self.patched}.")
        if self.image_only and not self.cameras:
            raise InputError("A blind policy sees nothing but `state`, so it cannot be image_only. Choose one.")
        if self.played is not None:
            whole_number("played", self.played, 1, self.chunk)


class _Keypoints(nn.Module):
    """Three convolutions and a spatial softmax: (N, H, W, C) uint8 to (N, 2 * keypoints)."""

    def __init__(self, channels: int, keypoints: int, stride: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(channels, 16, 4, stride, (4 - stride) // 2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(inplace=True)),
            nn.Conv2d(32, keypoints, 3, 1, 1),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return spatial_softmax(self.layers(images.float().mul_(1 / 64).sub_(2).permute(0, 3, 1, 2)))


def _patched(images: torch.Tensor, share: float) -> torch.Tensor:
    """Cover a rectangle with a piece of the batch's next image, so that a wrong or missing mask is nothing new."""
    count, height, width, channels = images.shape
    top, left, tall, wide, chance = torch.rand(5, count, 1, device=images.device)
    rows, columns = (torch.arange(size, device=images.device) for size in (height, width))
    inside_rows = ((rows / height - top).abs() < 0.1 + 0.2 * tall) & (chance < share)
    inside_columns = ((columns / width - left).abs() < 0.1 + 0.2 * wide).repeat_interleave(channels, dim=1)
    pixels = images.reshape(count * height * width, channels)
    places = torch.arange(len(pixels), device=images.device) + torch.randint(height * width, (1,), device=images.device)
    others = pixels.index_select(0, (places + height * width) % len(pixels)).view(count, height, -1)
    return others.where(inside_rows[..., None] & inside_columns[:, None], images.flatten(2)).view(images.shape)


class CompactNetwork(ChunkNetwork):
    def __init__(self, shape: CompactShape) -> None:
        super().__init__(shape, Flow(shape.ode_steps))
        hidden, flat = shape.hidden, shape.chunk * shape.action
        self.eyes = nn.ModuleList(
            _Keypoints(shape.channels, shape.keypoints, shape.stride) for _ in range(shape.cameras)
        )
        self.condition = nn.Sequential(
            nn.Linear(shape.cameras * shape.keypoints * 2 + (0 if shape.image_only else shape.state), hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
        )
        self.embed = nn.Linear(flat + 1, hidden)
        self.blocks = nn.ModuleList(nn.Sequential(nn.SiLU(), nn.Linear(hidden, hidden)) for _ in range(2))
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(hidden, flat))

    def hidden_weights(self) -> list[torch.Tensor]:
        return [each for each in self.parameters() if each.ndim > 1 and each is not self.head[1].weight]

    def guesser(self, images: Sequence[torch.Tensor], state: torch.Tensor) -> Guess:
        if self.training and self.shape.patched:
            images = [_patched(image, self.shape.patched) for image in images]
        points = [eye(image) for eye, image in zip(self.eyes, images, strict=True)]
        condition = self.condition(
            torch.cat(points if self.shape.image_only else [*points, self.state_scale(state)], 1)
        )

        def guess(x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
            hidden = self.embed(torch.cat([x.flatten(2), 4 * time.flatten(2) - 2], dim=-1)) + condition
            for block in self.blocks:
                hidden = hidden + block(hidden)
            return self.head(hidden).view_as(x)

        return guess

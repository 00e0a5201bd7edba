"""The full-size network of the Flow Matching and Diffusion Policies: a ResNet-18 per camera, and a U-Net over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.policies.network import ChunkNetwork, Guess
from canon_gym.policies.objectives import OBJECTIVES
from canon_gym.policies.policy import MAX_OBSERVED_FRAMES
from canon_gym.policies.resnet import ResNetEncoder

_GROUPS, _KERNEL, _OCTAVES = 8, 5, 6


@dataclass(frozen=True)
class UNetShape:
    """docs/training.md explains the settings."""

    cameras: int
    channels: int
    state: int
    action: int
    objective: str
    frames: int = 2
    chunk: int = 16
    played: int = 8
    ode_steps: int = 10
    image_only: bool = False
    pretrained: bool = True
    stages: int = 4
    resolution: int = 0
    crop: float = 0.9
    keypoints: int = 32
    widths: Sequence[int] = (256, 512, 1024)
    draws: int = 1

    def __post_init__(self) -> None:
        one_of("objective", self.objective, OBJECTIVES)
        highest = {"frames": MAX_OBSERVED_FRAMES, "chunk": 1024, "played": self.chunk, "stages": 4}
        for name, high in {**highest, "keypoints": 4096, "draws": 256}.items():
            whole_number(name, getattr(self, name), 1, high)
        whole_number("resolution", self.resolution, 0, 2048)
        if not 0 < self.crop <= 1:
            raise InputError(f"crop is the share of an image's side that is kept, up to 1, not {self.crop}.")
        if not self.widths or any(whole_number("A width", width, _GROUPS, 8192) % _GROUPS for width in self.widths):
            raise InputError(f"widths must list multiples of {_GROUPS}, such as [64,128], not {self.widths}.")
        if self.chunk % (factor := 2 ** (len(self.widths) - 1)):
            raise InputError(f"With {len(self.widths)} widths, chunk must be a multiple of {factor}, not {self.chunk}.")
        if self.image_only and not self.cameras:
            raise InputError("A policy that is both blind and image_only sees nothing. Choose one.")


def _convolution(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Conv1d(before, after, _KERNEL, padding="same"), nn.GroupNorm(_GROUPS, after), nn.SiLU())


class _Block(nn.Module):
    """Two convolutions, between which the condition scales and shifts each channel (FiLM), and a shortcut."""

    def __init__(self, before: int, after: int, condition: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(before, after), _convolution(after, after)
        self.film = nn.Linear(condition, 2 * after)
        self.shortcut = nn.Identity() if before == after else nn.Conv1d(before, after, 1)

    def forward(self, x: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        scale, shift = self.film(condition)[..., None].chunk(2, dim=1)
        return self.second(self.first(x) * (1 + scale) + shift) + self.shortcut(x)


class _Level(nn.Module):
    """Two blocks, the levels below at half the length, and two blocks that join both: (N, channels, steps)."""

    def __init__(self, before: int, widths: Sequence[int], condition: int) -> None:
        super().__init__()
        width, *deeper = widths
        sizes = (before, width, width)
        self.down = nn.ModuleList(_Block(a, b, condition) for a, b in pairwise(sizes))
        self.up = nn.ModuleList(_Block(a, width, condition) for a in (width * (2 if deeper else 1), width))
        self.below = _Level(width, deeper, condition) if deeper else None
        if deeper:
            self.shrink, self.stretch = nn.Conv1d(width, width, 3, 2, 1), nn.ConvTranspose1d(deeper[0], width, 4, 2, 1)

    def forward(self, x: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        for block in self.down:
            x = block(x, condition)
        if self.below:
            x = torch.cat([x, self.stretch(self.below(self.shrink(x), condition))], dim=1)
        for block in self.up:
            x = block(x, condition)
        return x


class UNetNetwork(ChunkNetwork):
    def __init__(self, shape: UNetShape) -> None:
        super().__init__(shape, OBJECTIVES[shape.objective](shape.ode_steps))
        self.eyes = nn.ModuleList(
            ResNetEncoder(shape.channels, shape.stages, shape.keypoints, shape.resolution, shape.crop, shape.pretrained)
            for _ in range(shape.cameras)
        )
        seen = shape.frames * (shape.cameras * shape.keypoints * 2 + (0 if shape.image_only else shape.state))
        hidden = 256
        self.condition = nn.Sequential(nn.Linear(seen, hidden), nn.SiLU(), nn.Linear(hidden, hidden))
        self.clock = nn.Linear(2 * _OCTAVES, hidden)
        self.unet = _Level(shape.action, shape.widths, hidden)
        self.head = nn.Conv1d(shape.widths[0], shape.action, 1)

    def guesser(self, images: Sequence[torch.Tensor], state: torch.Tensor) -> Guess:
        seen = [
            eye(image if self.shape.frames > 1 else image[:, None])
            for eye, image in zip(self.eyes, images, strict=True)
        ]
        if not self.shape.image_only:
            seen.append(self.state_scale(state).flatten(1))
        condition = self.condition(torch.cat(seen, dim=1))

        def guess(x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
            angles = time.flatten(2) * 2 ** torch.arange(_OCTAVES, device=x.device)
            both = nn.functional.silu(condition + self.clock(torch.cat([angles.sin(), angles.cos()], dim=2)))
            return self.head(self.unet(x.flatten(0, 1).mT, both.flatten(0, 1))).mT.reshape(x.shape)

        return guess

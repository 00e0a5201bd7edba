"""What our networks share: normalization, keypoints, and the interface that training and evaluation use."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import nn

Guess: TypeAlias = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From noisy chunks (draws, N, chunk, action) and their times (draws, N, 1, 1), from 0 to 1, to the clean chunks."""


class Scale(nn.Module):
    """Normalization statistics, stored with the weights so that they cannot go missing in silence."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))

    def measure(self, rows: torch.Tensor) -> None:
        self.mean.copy_(rows.mean(dim=0))
        self.deviation.copy_(rows.std(dim=0, correction=0).clamp(min=0.01))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) / self.deviation


def spatial_softmax(heat: torch.Tensor) -> torch.Tensor:
    """(N, keypoints, H, W) to (N, 2 * keypoints). They move by a few tenths, so they are scaled to match the state."""
    with torch.autocast(heat.device.type, enabled=False):
        axes = [torch.linspace(-1, 1, size, device=heat.device) for size in heat.shape[2:]]
        return 4 * (heat.float().flatten(2).softmax(dim=2) @ torch.cartesian_prod(*axes)).flatten(1)


class ChunkNetwork(nn.Module):
    """Turns noise into a chunk of actions, given images (uint8, a tensor per camera) and a state.

    A subclass gives `guesser`. The `objective` is one of `objectives.OBJECTIVES`.
    """

    def __init__(self, shape: Any, objective: Any) -> None:
        super().__init__()
        self.shape, self.objective = shape, objective
        self.state_scale, self.action_scale = Scale(shape.state), Scale(shape.action)

    def guesser(self, images: Sequence[torch.Tensor], state: torch.Tensor) -> Guess:
        """Encode the observations once."""
        raise NotImplementedError

    def hidden_weights(self) -> list[torch.Tensor]:
        """Those that Muon trains."""
        return []

    def loss(self, images: Sequence[torch.Tensor], state: torch.Tensor, chunks: torch.Tensor) -> torch.Tensor:
        """With several draws of noise and time for each costly encoding."""
        clean = self.action_scale(chunks).expand(self.shape.draws, -1, -1, -1)
        return self.objective.loss(self.guesser(images, state), clean)

    def sample(self, images: Sequence[torch.Tensor], state: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """From `noise` (N, chunk, action) to actions."""
        clean = self.objective.sample(self.guesser(images, state), noise[None])[0]
        return clean * self.action_scale.deviation + self.action_scale.mean

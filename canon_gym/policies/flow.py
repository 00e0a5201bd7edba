"""The compact Flow Matching Policy: keypoints from each camera, and an MLP for the velocity field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.runtime import at_most_threads, pick_device, seeded
from canon_gym.policies.policy import Policy, Turn, check_batch
from canon_gym.seeding import Stream, stream

KIND = "flow-policy"


@dataclass(frozen=True)
class Shape:
    cameras: int
    """0 for a blind policy."""
    channels: int
    state: int
    action: int
    chunk: int = 8
    keypoints: int = 24
    hidden: int = 256
    ode_steps: int = 6


class _Keypoints(nn.Module):
    """Three convolutions and a spatial softmax: (N, H, W, C) uint8 to (N, 2 * keypoints), from -1 to 1."""

    def __init__(self, channels: int, keypoints: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(inplace=True)),
            nn.Conv2d(32, keypoints, 3, 1, 1),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        heat = self.layers(images.permute(0, 3, 1, 2) / 64 - 2)
        axes = [torch.linspace(-1, 1, size, device=heat.device) for size in heat.shape[2:]]
        return (heat.flatten(2).softmax(dim=2) @ torch.cartesian_prod(*axes)).flatten(1)


class _Scale(nn.Module):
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


class FlowNetwork(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, hidden, flat = shape, shape.hidden, shape.chunk * shape.action
        self.state_scale, self.action_scale = _Scale(shape.state), _Scale(shape.action)
        self.eyes = nn.ModuleList(_Keypoints(shape.channels, shape.keypoints) for _ in range(shape.cameras))
        self.condition = nn.Sequential(
            nn.Linear(shape.cameras * shape.keypoints * 2 + shape.state, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
        )
        self.embed = nn.Linear(flat + 1, hidden)
        self.blocks = nn.ModuleList(nn.Sequential(nn.SiLU(), nn.Linear(hidden, hidden)) for _ in range(2))
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(hidden, flat))

    def encode(self, images: Sequence[torch.Tensor], state: torch.Tensor) -> torch.Tensor:
        # Keypoints move by a few tenths, and the normalized state by about one.
        points = [4 * eye(image) for eye, image in zip(self.eyes, images, strict=True)]
        return self.condition(torch.cat([*points, self.state_scale(state)], dim=1))

    def velocity(self, x: torch.Tensor, time: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        """The field of Eq. 7. The MLP guesses the flow's end, which is far easier to learn than the noise."""
        hidden = self.embed(torch.cat([x, 4 * time - 2], dim=-1)) + condition
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return (self.head(hidden) - x) / (1 - time)

    def loss(
        self, images: Sequence[torch.Tensor], state: torch.Tensor, chunks: torch.Tensor, draws: int = 4
    ) -> torch.Tensor:
        """Eq. 7 on straight paths, with several `draws` of noise and time for each costly encoding."""
        end = self.action_scale(chunks).flatten(1)
        start = torch.randn((draws, *end.shape), device=end.device)
        # The solver never asks for a later time, and the field is singular at 1.
        time = torch.rand((draws, len(end), 1), device=end.device) * (1 - 1 / self.shape.ode_steps)
        velocity = self.velocity(start.lerp(end, time), time, self.encode(images, state))
        return (velocity - (end - start)).square().mean()

    def sample(self, images: Sequence[torch.Tensor], state: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """Euler steps from `noise` (N, chunk, action) to actions."""
        condition, x, steps = self.encode(images, state), noise.flatten(1), self.shape.ode_steps
        for step in range(steps):
            x = x + self.velocity(x, x.new_full((len(x), 1), step / steps), condition) / steps
        return x.view_as(noise) * self.action_scale.deviation + self.action_scale.mean


class FlowPolicy(Policy):
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        shape, self._device = Shape(**checkpoint["shape"]), pick_device(device)
        about = {"sha256": checkpoint.sha256, "training": checkpoint["training"]}
        super().__init__(inputs=checkpoint["inputs"], about=about, blind=shape.cameras == 0)
        with seeded(0):
            self._network = checkpoint.restore(FlowNetwork(shape)).to(self._device)

    @torch.no_grad()
    def predict(self, batch: Mapping[str, np.ndarray], turns: Sequence[Turn]) -> Sequence[np.ndarray]:
        shape = self._network.shape
        keys = [] if self.blind else [f"{camera}_image" for camera in self.inputs["cameras"]]
        picture = (self.inputs["image_size"], self.inputs["image_size"], shape.channels)
        check_batch(batch, {"state": (shape.state,), **dict.fromkeys(keys, picture)})
        noise = np.stack(
            [
                stream(t.seed, Stream.POLICY, t.step).standard_normal((shape.chunk, shape.action), np.float32)
                for t in turns
            ]
        )
        pictures = [batch[key] for key in keys]
        state, start, *images = (
            torch.from_numpy(np.array(values)).to(self._device) for values in (batch["state"], noise, *pictures)
        )
        with at_most_threads(len(turns) // 32):
            return list(self._network.sample(images, state.float(), start).clamp(-1, 1).cpu().numpy())

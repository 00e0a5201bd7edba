"""Flow matching and diffusion: how a network that guesses the clean chunk is trained, and sampled in `steps` steps."""

import torch

from canon_gym.errors import require, whole_number
from canon_gym.policies.network import Guess

MAX_STEPS = 100


class Flow:
    """Eq. 7 on straight paths. The velocity follows from the guessed end, which is far easier to learn than noise."""

    def __init__(self, steps: int) -> None:
        self.steps = whole_number("ode_steps", steps, 1, MAX_STEPS)
        self.most_steps = steps
        """More would ask for later times than it was trained on."""

    def loss(self, guess: Guess, end: torch.Tensor) -> torch.Tensor:
        start = torch.randn(end.shape, device=end.device)
        # The solver never asks for a later time, and the field is singular at 1.
        time = torch.rand((*end.shape[:2], 1, 1), device=end.device) * (1 - 1 / self.steps)
        x = start.lerp(end, time)
        return ((guess(x, time) - x) / (1 - time) - (end - start)).square().mean()

    def sample(self, guess: Guess, x: torch.Tensor) -> torch.Tensor:
        """Euler's method."""
        for step in range(self.steps):
            time = x.new_full((*x.shape[:2], 1, 1), step / self.steps)
            x = x + (guess(x, time) - x) / (1 - time) / self.steps
        return x


class Diffusion:
    """DDPM's cosine schedule in training, and DDIM, which adds no further noise, in sampling."""

    most_steps = MAX_STEPS

    def __init__(self, steps: int) -> None:
        self.steps = whole_number("ode_steps", steps, 1, MAX_STEPS)
        self._scheduler = require("diffusers", "policies").DDIMScheduler(
            MAX_STEPS, beta_schedule="squaredcos_cap_v2", prediction_type="sample", clip_sample=False,
            timestep_spacing="trailing",
        )  # fmt: skip

    def loss(self, guess: Guess, clean: torch.Tensor) -> torch.Tensor:
        rows = clean.flatten(0, 1)
        levels = torch.randint(MAX_STEPS, (len(rows),), device=rows.device)
        noisy = self._scheduler.add_noise(rows, torch.randn_like(rows), levels).view(clean.shape)
        return (guess(noisy, levels.view(*clean.shape[:2], 1, 1) / MAX_STEPS) - clean).square().mean()

    def sample(self, guess: Guess, x: torch.Tensor) -> torch.Tensor:
        self._scheduler.set_timesteps(self.steps)
        for level in self._scheduler.timesteps[: self.steps].tolist():
            step = self._scheduler.step(guess(x, x.new_full((*x.shape[:2], 1, 1), level / MAX_STEPS)), level, x)
            x = step.prev_sample
        return step.pred_original_sample


OBJECTIVES = {"flow": Flow, "diffusion": Diffusion}

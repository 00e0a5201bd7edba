"""Policies for `tests.sample_policies:NAME`, and shifts that bring a worker down."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch


def noisy():
    return lambda observation: np.random.uniform(-1, 1, (2, 7)) * torch.rand(1).item()  # noqa: NPY002


class Counter:
    """Raises if its memory is not exactly that of one episode."""

    view = "rgb"
    image_size = 16

    def reset(self, seed, instruction):
        assert instruction == "lift the cube"
        self.heights = []

    def predict_action_chunk(self, observation):
        self.heights.append(observation["state"][2])
        assert len(self.heights) <= 3, "a memory outlived its episode"
        assert self.heights == sorted(set(self.heights), reverse=True), "episodes shared a memory"
        return torch.tensor([[0, 0, -1.0, 0, 0, 0, 0]] * 2, requires_grad=True)


class ParallelCounter(Counter):
    parallel_episodes = True


def raises():
    return lambda observation: 1 / 0 if not Path("fixed").exists() else np.zeros(7)


def nan():
    return lambda observation: np.full(7, np.nan)


def short():
    return lambda observation: np.zeros(6)


@dataclass(frozen=True)
class Sabotage:
    """Strikes once, or with no `marker` file, always."""

    how: str
    marker: str | None = None

    def apply(self, scene, rng):
        if self.marker:
            try:
                Path(self.marker).touch(exist_ok=False)
            except FileExistsError:
                return
        if self.how == "hang":
            time.sleep(3600)
        os.kill(os.getpid(), signal.SIGKILL)

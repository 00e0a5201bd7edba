"""What the evaluator asks of a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.seeding import Stream, stream

INPUTS: dict[str, Any] = dict.fromkeys(("view", "masks", "depth", "renderer", "proprio"), str)
INPUTS |= {"cameras": (list, tuple), "image_size": int, "controller": dict, "prompts": (str, dict)}
"""The keywords of `gym.make` that decide what a policy is shown and what its actions mean, and their types."""
MAX_OBSERVED_FRAMES = 16


class StepContext(NamedTuple):
    """Whose observation a row of a batch is. `step == 0` starts an episode in that slot."""

    slot: int
    seed: int
    step: int
    instruction: str


@dataclass(kw_only=True, eq=False)
class Policy:
    inputs: dict[str, Any] = field(default_factory=dict)
    """What it was trained on, where that is known, by the keys of `INPUTS`."""
    about: dict[str, Any] = field(default_factory=dict)
    """For the record."""
    blind: bool = False
    """It reads `state` alone, so nothing is drawn for it."""
    max_slots: int | None = None
    """How many episodes it can play at a time."""
    observed_frames: int = 1
    """Above 1, each entry of a batch is (N, observed_frames, ...): consecutive steps that end with the present one.
    Steps before an episode's start repeat its first."""
    sizes: dict[str, int] | None = None
    """The lengths of its "state" and its "action", where they are known. A task with others is refused."""
    needs_view: bool = False
    """It was trained on some view but does not record which, so the user must say."""

    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[Any]:
        """For each row, an action (A,), a chunk (T, A) to be played whole, or the exception that it raised."""
        raise NotImplementedError

    def close(self) -> None:
        """Release connections."""


class Expert(Policy):
    """Stands for the task's scripted expert, which reads the true state and so runs beside the simulator."""


def noise_for(contexts: Sequence[StepContext], shape: tuple[int, ...]) -> np.ndarray:
    """Gaussian noise, (N, *shape), that depends on each row's episode and step and not on the batch."""
    return np.stack(
        [stream(context.seed, Stream.POLICY, context.step).standard_normal(shape, np.float32) for context in contexts]
    )


def check_batch(batch: Mapping[str, np.ndarray], wanted: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse observations of another shape than the policy was trained on, which a network might take in silence."""
    for key, shape in wanted.items():
        values = batch.get(key)
        if values is None or values.shape[1:] != shape or (key != "state" and values.dtype != np.uint8):
            found = "nothing" if values is None else f"{values.dtype} {values.shape[1:]}"
            raise InputError(f"This policy reads {key} of shape {shape}, images as uint8, and was given {found}.")


def check_scene(name: str, scene: str, task: Task | None) -> None:
    if task is not None and scene != task.scene:
        raise InputError(
            f"{name} was trained on the scene {scene!r}, and {task.name} is {task.scene!r}. "
            f"Train a policy on demonstrations of {task.env_id('ID')}."
        )

"""The interface between a simulator and the rest of the package."""

from collections.abc import Collection, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium.spaces import Box

from canon_gym.envs.robosuite.control import Control
from canon_gym.frames import Frame
from canon_gym.ood_variants import Scene

ROBOSUITE_ENV_TYPE, GYM_ENV_TYPE = 1, 2
"""robomimic's numbers for the `type` of `Simulator.dataset_arguments`."""


class Stage(IntEnum):
    """How far an episode has come."""

    NONE = 0
    APPROACHED = 1
    TOUCHED = 2
    GRASPED = 3
    DONE = 4


class Simulator(Protocol):
    """One task in one simulator, built as `Simulator(renderer)`. Stepping draws nothing."""

    action_space: Box
    state_size: int
    cameras: tuple[str, ...]
    """Every camera that `capture` takes."""
    colour_samples: tuple[tuple[float, float], ...]
    """The places in a pixel, as (x, y) from its top left corner, whose colours the image averages."""
    control_rate: int
    """Steps per simulated second."""

    @property
    def scene(self) -> Scene: ...

    def reset(self, seed: int) -> None:
        """Restore the ID look, and the physical state that `seed` alone decides."""

    def step(self, action: np.ndarray) -> bool:
        """Act, and say whether the task is now done."""

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Fresh arrays, each (cameras, H, W, ...)."""

    def state(self) -> np.ndarray:
        """What the robot knows of itself, float32: position, quaternion (xyzw) and gripper opening."""

    def stage(self) -> Stage:
        """The stage at this instant, short of `DONE`."""

    def progress(self) -> float:
        """From 0 to 1, rising towards success."""

    def expert(self) -> np.ndarray:
        """The scripted expert's action, from the true state."""

    def snapshot(self) -> np.ndarray:
        """The physical state, as a row of a dataset's `states`."""

    def layout(self) -> np.ndarray:
        """What the seed decided that a snapshot leaves out, such as sizes."""

    def dataset_arguments(self) -> dict[str, Any]:
        """robomimic's `env_args`."""

    def episode_attributes(self) -> dict[str, str]:
        """What a dataset must keep with this episode to rebuild its scene."""

    def close(self) -> None: ...


@runtime_checkable
class Robosuite(Protocol):
    """A simulator that also takes robosuite's controller settings and stored states."""

    controller: Any
    """A `PandaController`."""

    def configure(self, control: Control) -> None:
        """Change the controller, before an episode."""

    def load(self, model_file: str, state: np.ndarray) -> None:
        """Like `reset`, into a stored episode's scene and first `snapshot`. A scene that is not this one is refused."""

    def restore(self, state: np.ndarray) -> bool:
        """Take on a `snapshot`, and say whether the task is done in it."""

    def fingers(self) -> np.ndarray:
        """The two fingers' joints, in metres."""

    def object_observation(self) -> dict[str, np.ndarray]:
        """robomimic's `object`, if the task has one. It is for datasets, and in no live observation."""


@runtime_checkable
class Naming(Protocol):
    """A simulator whose every episode has its own words, in place of the task's."""

    @property
    def phrase(self) -> str:
        """For the target, such as "the cube on the left"."""

    @property
    def instruction(self) -> str: ...


@runtime_checkable
class Replaying(Protocol):
    """A simulator that also has stored demonstrations in a format of its own."""

    def recordings(self, root: Path) -> list[Path]:
        """This task's episodes under a dataset's root, in order."""

    def reset_to(self, recording: Path) -> None:
        """Like `reset`, into the recording's scene. The expert then follows the recording."""

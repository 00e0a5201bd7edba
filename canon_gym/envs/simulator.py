"""The interface between a simulator and the rest of the package: `Simulator`, and what some can do besides."""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from gymnasium.spaces import Box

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
    """One task in one simulator, built as `Simulator(task, config)`. Stepping renders nothing."""

    action_space: Box
    cameras: tuple[str, ...]
    """Every camera that `capture` takes."""
    robots: tuple[str, ...]
    colour_samples: tuple[tuple[float, float], ...]
    """The places in a pixel, as (x, y) from its top left corner, whose colours the image averages."""
    control_rate: int
    """Steps per simulated second."""
    proprio_shapes: dict[str, tuple[int, ...]]
    """Of the entries of `proprioception`."""

    @property
    def scene(self) -> Scene: ...

    def reset(self, seed: int) -> None:
        """Restore the ID appearance, and the physical state that `seed` alone decides."""

    def step(self, action: np.ndarray) -> bool:
        """Act, and say whether the task is now done."""

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Fresh arrays, each (cameras, H, W, ...)."""

    def proprioception(self) -> dict[str, np.ndarray]:
        """The observation without its images, as float32: the entries that `config.proprio` asks for.

        `state` has eight values an arm: position, quaternion (xyzw), and the gripper's opening in metres.
        """

    def stage(self) -> Stage:
        """The stage at this instant, short of `DONE`."""

    def progress(self) -> float:
        """From 0 to 1, rising towards success."""

    def expert(self) -> np.ndarray:
        """The scripted expert's action, from the true state. Only for a task that has one."""

    def snapshot(self) -> np.ndarray:
        """The physical state, as a row of a dataset's `states`."""

    def layout(self) -> np.ndarray:
        """What the seed decided that a snapshot leaves out, such as sizes."""

    def dataset_arguments(self) -> dict[str, Any]:
        """robomimic's `env_args`."""

    def close(self) -> None: ...


class EnvInfo(NamedTuple):
    """What only the built env can tell. The names are those of `Task`."""

    cameras: tuple[str, ...]
    carried: tuple[str, ...]
    horizon: int | None
    unsupported: tuple[str, ...]
    env_info: dict[str, Any]
    controller: Mapping[str, Any] | None = None


@runtime_checkable
class Inspectable(Protocol):
    """A simulator that `register` can ask for what a spec leaves out."""

    def inspect(self) -> EnvInfo: ...


@runtime_checkable
class Controllable(Protocol):
    """A simulator that takes `controller=`. Its expert keeps to the controller that the env was built with."""

    expert_bounds: tuple[np.ndarray, np.ndarray]

    def from_expert(self, action: np.ndarray) -> np.ndarray:
        """The action that does, from the present state, what this one would under the expert's controller."""

    def fits(self, action: np.ndarray) -> bool:
        """Whether, in the present state, this action could be meant for the controller in use."""


@runtime_checkable
class Restorable(Protocol):
    """A simulator that can store an episode in a dataset, and take it up again."""

    def model_file(self) -> str:
        """This episode's scene."""

    def load(self, model_file: str, state: np.ndarray) -> None:
        """Like `reset`, into a stored episode's scene and first `snapshot`. A scene that is not this one is refused."""

    def restore(self, state: np.ndarray, action: np.ndarray | None = None) -> bool:
        """Take on a `snapshot`, and say whether the task is done in it. Give the action that led there if a step is to
        follow: a snapshot leaves out what the grippers were told."""

    def object_observation(self) -> dict[str, np.ndarray]:
        """robomimic's `object`, if the task has one. It is for datasets, and in no live observation."""


@runtime_checkable
class Naming(Protocol):
    """A simulator that serves a task's `episode_target`."""

    episode_target: str | None
    """Such as "the cube on the left". None if the task has one name for its target."""


@runtime_checkable
class Unrounded(Protocol):
    """A simulator whose `proprioception` is not all float32."""

    proprio_dtypes: dict[str, Any]


@runtime_checkable
class Replaying(Protocol):
    """A simulator that also has stored demonstrations in a format of its own."""

    def recordings(self, root: Path) -> list[Path]:
        """This task's episodes under a dataset's root, in order."""

    def reset_to(self, recording: Path) -> None:
        """Like `reset`, into the recording's scene. The expert then follows the recording."""

"""RLBench behind the `Simulator` interface. An action is a tick of RLBench's joint-position mode."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from canon_gym.config import EnvConfig
from canon_gym.envs.rlbench import stored
from canon_gym.envs.rlbench.expert import Target, planned, with_pauses
from canon_gym.envs.rlbench.hinge import HingeTask
from canon_gym.envs.rlbench.library import coppelia_qt_plugins, load_library
from canon_gym.envs.rlbench.scene import SENSORS, CoppeliaScene
from canon_gym.envs.simulator import GYM_ENV_TYPE, Stage
from canon_gym.envs.task import Task
from canon_gym.errors import SetupError, one_of
from canon_gym.frames import Frame
from canon_gym.seeding import Stream, global_streams_kept, stream

JOINT_STEP = 0.1
"""Radians for an action of 1."""
FINGER_TRAVEL = 0.04
APPROACH_DISTANCE = 0.05
TOUCH_ANGLE = math.radians(2)
_PLACEMENTS = 3
"""Resets to try, each of RLBench's 40 attempts."""
REACH_CHECKS = 10
"""Failures in a row of RLBench's reachability check, before a placement counts as out of reach."""
_PROPRIO = {
    "state": {"state": 8},
    "robomimic": {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2},
    "joints": {"joint_positions": 7},
}

_launched: set["RLBenchAdapter"] = set()


class RLBenchAdapter:
    """CoppeliaSim starts at the first reset, so that an env that is only asked for its spaces costs nothing."""

    robots = ("Panda",)
    cameras = tuple(SENSORS)
    colour_samples = ((0.5, 0.5),)
    control_rate = 20

    def __init__(self, task: Task, config: EnvConfig) -> None:
        self._spec: HingeTask = task.function("make")()
        self._env_id = task.env_id("ID")
        groups = [_PROPRIO[one_of("proprio on RLBench", group, _PROPRIO)] for group in config.proprio]
        self.proprio_shapes = {key: (size,) for group in groups for key, size in group.items()}
        self._library = load_library(self._spec.name)
        self.action_space = Box(-1, 1, (8,), np.float32)

    def _launch(self) -> None:
        if _launched:
            raise SetupError(
                "CoppeliaSim allows one simulator per process, and another RLBench env is open. Close it first, or "
                "use gym.make_vec, which gives each env a process."
            )
        library = self._library
        config = library.rlbench.ObservationConfig(joint_forces=False)
        mode = library.action_modes.JointPositionActionMode()
        self._environment = library.rlbench.Environment(mode, obs_config=config, headless=True)
        with coppelia_qt_plugins():
            self._environment.launch()
        _launched.add(self)
        # Launching deletes the cameras that are off. Turned off now, they stay, and no step renders them.
        config.set_all_high_dim(False)
        self._env = self._environment.get_task(getattr(library.tasks, self._spec.name))
        self._robot, self._task = self._env._robot, self._env._task
        self._task.validate = partial(self._check_reach, self._task.validate)
        # The action mode does this at its first step, which would set the first episode apart.
        self._robot.gripper.set_control_loop_enabled(True)
        self._hinge = library.objects.Joint(self._spec.joint)
        self.scene = CoppeliaScene(library, self._env._pyrep, self._robot, self._task)

    def _check_reach(self, validate: Callable[[], None]) -> None:
        """RLBench samples another placement if its check fails. But the check's inverse kinematics is randomized, by a
        generator that no seed reaches, so one failure would let chance decide which scene a seed gives."""
        for _ in range(REACH_CHECKS - 1):
            with suppress(self._library.exceptions.WaypointError):
                return validate()
        return validate()

    def reset(self, seed: int) -> None:
        self._reset(np.random.RandomState(stream(seed, Stream.SCENE).integers(2**32, size=4)).get_state(), None)
        self._follow(planned(self._task, self._robot.arm, self._library.errors.ConfigurationPathError))

    def recordings(self, root: Path) -> list[Path]:
        return stored.find(root, self._spec.folder)

    def reset_to(self, recording: Path) -> None:
        demo = stored.read(recording)
        self._reset(demo.random_state, demo)
        self._follow(iter(demo.targets))

    def _reset(self, random_state: Any, demo: stored.Recording | None) -> None:
        with global_streams_kept():
            if self not in _launched:
                self._launch()
            self.scene.restore()
            np.random.set_state(random_state)  # noqa: NPY002  RLBench places the task with the global stream.
            for attempt in range(1, _PLACEMENTS + 1):
                try:
                    self._env.reset(demo)
                    break
                except self._library.exceptions.TaskEnvironmentError:
                    if attempt == _PLACEMENTS or demo is not None:
                        raise
        self._first_angle = self._hinge.get_joint_position()

    def _follow(self, targets: Iterator[Target]) -> None:
        self._targets, self._target, self._advance = with_pauses(targets), (self._joints(), 1.0), True

    def _joints(self) -> np.ndarray:
        return np.array(self._robot.arm.get_joint_positions())

    def step(self, action: np.ndarray) -> bool:
        """Seven joint steps and the gripper, each from -1 to 1. As on the other tasks, 1 closes the gripper."""
        action, self._advance = action.clip(-1, 1), True
        _, reward, _ = self._env.step(np.append(JOINT_STEP * action[:7], FINGER_TRAVEL * (1 - action[7]) / 2))
        return bool(reward > 0)

    def expert(self) -> np.ndarray:
        if self._advance:
            self._target, self._advance = next(self._targets, self._target), False
        joints, opening = self._target
        return np.append((joints - self._joints()) / JOINT_STEP, 1 - 2 * opening).clip(-1, 1)

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self.scene.capture(cameras, shape, channels)

    def proprioception(self) -> dict[str, np.ndarray]:
        first, second = self._robot.gripper.get_joint_positions()
        pose = self._robot.arm.get_tip().get_pose()
        # In robosuite, the second finger's joint counts the other way.
        values = [[*pose, first + second], pose[:3], pose[3:], [first, -second], self._joints()]
        found = dict(zip((key for group in _PROPRIO.values() for key in group), values, strict=True))
        return {key: np.array(found[key], np.float32) for key in self.proprio_shapes}

    def _turned(self) -> float:
        return abs(self._hinge.get_joint_position() - self._first_angle)

    def _distance(self) -> float:
        tip = self._robot.arm.get_tip()
        return min(tip.check_distance(shape) for shape in self.scene.target)

    def stage(self) -> Stage:
        if self._turned() > TOUCH_ANGLE:
            return Stage.TOUCHED
        return Stage.APPROACHED if self._distance() < APPROACH_DISTANCE else Stage.NONE

    def progress(self) -> float:
        return 0.25 * (1 - math.tanh(5 * self._distance())) + 0.75 * min(self._turned() / self._spec.travel, 1)

    def snapshot(self) -> np.ndarray:
        """Rounded, since the ticks that settle a scene need not repeat to the last digit. Adding 0 turns -0 into 0."""
        return np.append(self._joints(), self._hinge.get_joint_position()).round(2) + 0.0

    def layout(self) -> np.ndarray:
        return np.round(self._task.boundary_root().get_pose(), 3) + 0.0

    def dataset_arguments(self) -> dict[str, Any]:
        return {"env_name": self._env_id, "type": GYM_ENV_TYPE, "env_kwargs": {}}

    def close(self) -> None:
        if self in _launched:
            _launched.remove(self)
            self._environment.shutdown()

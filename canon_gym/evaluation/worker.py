"""A process that steps simulators for the evaluator. It loads no policy and no torch of its own accord.

Commands come as `(slot, Job)` or `(slot, actions)` on standard input, and each gets one `(slot, Report)` or
`(slot, error)` on standard output.
"""

import logging
import os
import pickle
import queue
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.envs.mujoco.release import release_scenes
from canon_gym.envs.simulator import Stage
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import CanonError, InputError
from canon_gym.frames import Frame
from canon_gym.ood_variants import Shift
from canon_gym.ood_variants.shift import shift_sha256


@dataclass(frozen=True)
class Job:
    """An episode, as its simulator needs to know it."""

    task: Task
    shifts: tuple[Shift, ...]
    seed: int
    horizon: int
    config: EnvConfig
    channels: tuple[str, ...]
    """What to render at the last `observed_frames` steps before the actions at hand run out. No other frame is."""
    expert: bool
    observed_frames: int = 1
    code: tuple[str | None, ...] = field(init=False)
    """The hash of each shift's code, in the evaluator. A worker imports the user's module for itself."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", tuple(map(shift_sha256, self.shifts)))

    def check_code(self) -> None:
        for shift, sha256 in zip(self.shifts, self.code, strict=True):
            if shift_sha256(shift) != sha256:
                raise InputError(
                    f"The code of {type(shift).__name__} was edited after it was imported, so the run would not be of "
                    f"the shift that it records. Restart Python, or reload {type(shift).__module__}, and run again."
                )

    def make_env(self) -> TaskEnv:
        return TaskEnv(self.task, self.config)


class Observation(NamedTuple):
    robot: dict[str, np.ndarray]
    """The observation without its images."""
    frame: Frame


class Report(NamedTuple):
    init_hash: str
    steps: int
    stage: Stage
    over: bool
    action_size: int
    observations: list[Observation]
    """Of consecutive steps, up to the present one, unless the episode is over."""
    actions: np.ndarray | None
    """All of the episode's, once it is over."""
    instruction: str
    target_text: str


class _Slot:
    def __init__(self) -> None:
        self._built_for: tuple = ()

    def close(self) -> None:
        if self._built_for:
            self._env.close()
            self._built_for = ()
            del self._env

    def start(self, job: Job) -> Report:
        job.check_code()
        wanted = (job.task.name, job.config)
        if wanted != self._built_for:
            self.close()
            self._env: TaskEnv = job.make_env()
            self._built_for = wanted
        observation, info = self._env.reset(seed=job.seed, options={"shifts": job.shifts})
        self._job, self._hash, self._stage = job, info["init_hash"], Stage.NONE
        self._actions: list[np.ndarray] = []
        if job.expert:
            return self.act((self._env.expert_action() for _ in range(job.horizon)), job.horizon)
        return self._report([Observation(observation, self._env.capture(job.channels))], over=False)

    def act(self, actions: Iterable[np.ndarray], count: int) -> Report:
        observations = []
        for index, action in enumerate(actions):
            observation, _, success, _, _ = self._env.step(action)
            self._actions.append(action)
            self._stage = Stage.DONE if success else max(self._stage, self._env.simulator.stage())
            if success or len(self._actions) == self._job.horizon:
                return self._report([], over=True)
            if count - index <= self._job.observed_frames:
                observations.append(Observation(observation, self._env.capture(self._job.channels)))
        return self._report(observations, over=False)

    def _report(self, observations: list[Observation], over: bool) -> Report:
        (size,), executed = self._env.action_space.shape, np.array(self._actions) if over else None
        return Report(
            self._hash,
            len(self._actions),
            self._stage,
            over,
            size,
            observations,
            executed,
            self._env.instruction,
            self._env.target_text,
        )


class _Slots:
    """Tasks run one after another, so the first job of another task ends all that was kept of the last."""

    def __init__(self) -> None:
        self._slots: dict[int, _Slot] = defaultdict(_Slot)
        self._task: str | None = None

    def run(self, index: int, command: Job | np.ndarray) -> Report:
        if not isinstance(command, Job):
            return self._slots[index].act(command, len(command))
        if self._task not in (None, command.task.name):
            for slot in self._slots.values():
                slot.close()
            release_scenes()
        self._task = command.task.name
        return self._slots[index].start(command)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land among the replies.
    # A user's task imports robosuite as it is unpickled, and each worker would repeat robosuite's advice.
    logging.getLogger("robosuite_logs").disabled = True
    commands: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                commands.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The evaluator has gone, perhaps killed. Follow at once, even from a hung step.

    threading.Thread(target=listen, daemon=True).start()
    slots = _Slots()
    while True:
        index = -1
        reply: Report | CanonError | str
        try:
            index, command = pickle.loads(commands.get())
            reply = slots.run(index, command)
        except CanonError as error:
            reply = error
        except Exception as error:
            reply = traceback.format_exception_only(error)[-1].strip()
        try:
            pickle.dump((index, reply), replies)
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

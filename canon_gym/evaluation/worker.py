"""A process that steps simulators for the evaluator. It loads no policy and no torch of its own accord.

Commands come as `(slot, Job)` or `(slot, actions)` on standard input, and each gets one `(slot, Report)` or
`(slot, error)` on standard output.
"""

import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from canon_gym.envs.simulator import Stage
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import CanonError
from canon_gym.frames import Frame
from canon_gym.ood_variants import Shift


@dataclass(frozen=True)
class Job:
    """An episode, as its simulator needs to know it."""

    task: Task
    shifts: tuple[Shift, ...]
    seed: int
    horizon: int
    renderer: str
    cameras: tuple[str, ...]
    image_size: int
    channels: tuple[str, ...]
    """What to draw whenever the actions at hand run out. No other frame is drawn."""
    expert: bool

    def make_env(self) -> TaskEnv:
        return TaskEnv(self.task, channels=(), renderer=self.renderer, cameras=self.cameras, image_size=self.image_size)


class Report(NamedTuple):
    init_hash: str
    steps: int
    stage: Stage
    over: bool
    action_size: int
    state: np.ndarray
    frame: Frame
    actions: np.ndarray | None
    """All of the episode's, once it is over."""


class _Slot:
    def __init__(self) -> None:
        self._built_for: tuple = ()

    def start(self, job: Job) -> Report:
        wanted = (job.task.scene, job.renderer, job.cameras, job.image_size)
        if wanted != self._built_for:
            if self._built_for:
                self._env.close()
            self._env: TaskEnv = job.make_env()
            self._built_for = wanted
        observation, info = self._env.reset(seed=job.seed, options={"shifts": job.shifts})
        self._job, self._hash, self._state, self._stage = job, info["init_hash"], observation["state"], Stage.NONE
        self._actions: list[np.ndarray] = []
        return self.act(self._env.expert_action() for _ in range(job.horizon * job.expert))

    def act(self, actions: Iterable[np.ndarray]) -> Report:
        over = False
        for action in actions:
            observation, _, success, _, _ = self._env.step(action)
            self._actions.append(action)
            self._state = observation["state"]
            self._stage = Stage.DONE if success else max(self._stage, self._env.simulator.stage())
            if over := success or len(self._actions) == self._job.horizon:
                break
        frame, played = ({}, np.array(self._actions)) if over else (self._env.capture(self._job.channels), None)
        (size,) = self._env.action_space.shape
        return Report(self._hash, len(self._actions), self._stage, over, size, self._state, frame, played)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land among the replies.
    commands: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                commands.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The evaluator has gone, perhaps killed. Follow at once, even from a hung step.

    threading.Thread(target=listen, daemon=True).start()
    slots: dict[int, _Slot] = {}
    while True:
        index = -1
        reply: Report | CanonError | str
        try:
            index, command = pickle.loads(commands.get())
            slot = slots.setdefault(index, _Slot())
            reply = slot.start(command) if isinstance(command, Job) else slot.act(command)
        except CanonError as error:
            reply = error
        except Exception as error:
            reply = traceback.format_exception_only(error)[-1].strip()
        try:
            pickle.dump((index, reply), replies)
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

"""The evaluator's side of its worker processes: starting them, hearing them, and replacing them."""

import atexit
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import BUILT_IN
from canon_gym.errors import CanonError, SetupError
from canon_gym.evaluation.worker import Report
from canon_gym.ood_variants import OWN_FACTORS

START_UP_SECONDS = 120
"""Added to the time-out until a worker's first reply: on a fresh machine it compiles the renderer."""
SIMULATOR_FAILED = "The simulator's process failed"
_FAILED_STARTS = 8
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LP_NUM_THREADS"), "1")
_parked: list[tuple[tuple, "Workers"]] = []


class Loss(NamedTuple):
    """A worker is gone, and with it the episodes in its slots."""

    slots: range
    culprit: int | None
    """The slot whose command it was running."""
    reason: str


class _Worker:
    """A fresh interpreter. Unlike multiprocessing's spawn, it does not run the user's script again."""

    def __init__(self, inbox: queue.SimpleQueue) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", "from canon_gym.evaluation.worker import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the evaluator, which then ends its workers.
        )
        self.owed: deque[int] = deque()
        self.heard_at, self.started = time.monotonic(), False
        self.outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Each pipe has a thread, so that a frozen worker can never block the evaluator.
        threading.Thread(target=self._listen, args=(self.process.stdout, inbox), daemon=True).start()
        threading.Thread(target=self._speak, args=(self.process.stdin,), daemon=True).start()

    def _listen(self, pipe: Any, inbox: queue.SimpleQueue) -> None:
        with suppress(Exception), pipe:
            while True:
                inbox.put((self, *pickle.load(pipe)))
                self.heard_at = time.monotonic()
        inbox.put((self, None, None))

    def _speak(self, pipe: Any) -> None:
        with suppress(OSError), pipe:
            while message := self.outbox.get():
                pickle.dump(message, pipe)
                pipe.flush()

    def kill(self) -> int:
        self.outbox.put(None)
        self.process.kill()
        return self.process.wait()


class Workers:
    """Slot i lives in worker i modulo `count`. A worker starts when a slot of its own is first used."""

    def __init__(self, count: int, slots: int, timeout: float) -> None:
        self._count, self._slots, self._timeout = count, slots, timeout
        self._inbox: queue.SimpleQueue = queue.SimpleQueue()
        self._running: dict[int, _Worker] = {}
        self._failed_starts = 0

    def send(self, slot: int, command: Any) -> None:
        if slot % self._count not in self._running:
            self._running[slot % self._count] = _Worker(self._inbox)
        worker = self._running[slot % self._count]
        worker.heard_at = time.monotonic()  # The time that a slow policy took is not the worker's silence.
        worker.owed.append(slot)
        worker.outbox.put(cloudpickle.dumps((slot, command)))

    def wake(self) -> None:
        """End the wait of `receive`, from any thread."""
        self._inbox.put((None, -1, None))

    def receive(self) -> tuple[dict[int, Report], list[Loss]]:
        """All that has come, after waiting a moment for the first."""
        messages = []
        with suppress(queue.Empty):
            messages.append(self._inbox.get(timeout=0.5))
            while True:
                messages.append(self._inbox.get_nowait())

        reports, failed = {}, dict[_Worker, str | None]()
        for worker, slot, reply in messages:
            if worker in failed or worker not in self._running.values():
                continue
            if isinstance(reply, CanonError):
                raise reply
            if isinstance(reply, Report):
                reports[slot], worker.started, self._failed_starts = reply, True, 0
                worker.owed.popleft()
            else:
                failed[worker] = reply
        for worker in self._running.values():
            limit = self._timeout + START_UP_SECONDS * (not worker.started)
            if worker.owed and time.monotonic() - worker.heard_at > limit:
                failed.setdefault(worker, f"no reply within the time-out of {limit:g} s")

        losses = [
            self._remove(index, failed[worker]) for index, worker in list(self._running.items()) if worker in failed
        ]
        return reports, losses

    def _remove(self, index: int, reason: str | None) -> Loss:
        worker = self._running.pop(index)
        status = worker.kill()
        reason = f"{SIMULATOR_FAILED}: {reason or f'exit status {status}'}"
        self._failed_starts += not worker.started
        if self._failed_starts > _FAILED_STARTS + self._count:
            raise SetupError(f"No worker gets as far as a first frame. {reason}. `canon-gym doctor` may tell why.")
        return Loss(range(index, self._slots, self._count), worker.owed[0] if worker.owed else None, reason)

    def park(self, tasks: Iterable[Task]) -> None:
        """Leave the idle workers, with their simulators, for the next run. They end with this process."""
        Workers.end_parked()
        parked = Workers(self._count, self._slots, self._timeout)
        parked._inbox, parked._running, self._running = self._inbox, self._running, {}
        _parked.append((self._conditions(tasks), parked))

    def adopt(self, tasks: Iterable[Task]) -> None:
        """Before the first command: take the parked workers, if they are as new ones would be."""
        for conditions, parked in _parked:
            alive = all(worker.process.poll() is None for worker in parked._running.values())
            if conditions == self._conditions(tasks) and alive and not self._running:
                self._inbox, self._running, parked._running = parked._inbox, parked._running, {}
        Workers.end_parked()

    def _conditions(self, tasks: Iterable[Task]) -> tuple:
        """A worker knows a task by its name, and the user may register another under it. Likewise a factor."""
        custom = [*(task for task in tasks if task.name not in BUILT_IN), *OWN_FACTORS.values()]
        return self._count, self._slots, custom, Path.cwd(), list(sys.path), dict(os.environ)

    @staticmethod
    def end_parked() -> None:
        while _parked:
            _parked.pop()[1].close()

    def close(self) -> None:
        for worker in self._running.values():
            worker.kill()
        self._running.clear()


atexit.register(Workers.end_parked)
# A forked child, such as a data loader's, must neither use nor end its parent's.
os.register_at_fork(after_in_child=_parked.clear)

"""Clocks, for calls and for whole commands."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil

from canon_gym.cores import usable_cores

CORES = usable_cores()


class Cost(NamedTuple):
    """In ms."""

    wall: float
    cpu: float

    def on(self, all_cores):
        """With `all_cores`, as if copies of the work ran on every core and lost nothing by it."""
        return self.cpu / CORES if all_cores else self.wall


def timed(work, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return Cost(1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu))


def mean(costs):
    return Cost(*np.mean(costs, axis=0).tolist())


def command(*words, watch=None):
    """Seconds that `canon-gym` takes. `watch(process)` is called ten times a second meanwhile."""
    return python("-m", "canon_gym.cli", *words, watch=watch)


def python(*words, watch=None):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    while watch and process.poll() is None:
        watch(process)
        time.sleep(0.1)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start


def megabytes(pid=None):
    """Of a process and its children. Pages that they share count once (PSS)."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid or os.getpid())
        for each in (process, *process.children()):
            total += each.memory_full_info().pss
    return total / 1e6

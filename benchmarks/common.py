"""What the benchmarks share."""

import argparse
import os
import platform
import time
from pathlib import Path

import numpy as np

from canon_gym.envs.tasks import lookup


def arguments(description, **defaults):
    """A task, and an option per default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("task", nargs="?", default="CanonLift", type=lambda name: lookup(name)[0])
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", default=default, type=type(default))
    return parser.parse_args()


def machine(task):
    cpus = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(": ")[2] for line in cpus if line.startswith("model name")), platform.machine())
    versions = ", ".join(f"{package} {version}" for package, version in task.versions().items())
    return f"{name}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, {versions}"


def milliseconds(work, repeats):
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[1:]))


def table(header, rows):
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in [header, ["---"] * len(header), *rows])


def print_table(header, rows):
    print(table(header, rows), flush=True)

"""What a new process takes: time to its first frame, and memory."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

import gymnasium as gym
from figures import Figure
from timing import command, megabytes, python

from canon_gym.datasets import robomimic
from canon_gym.datasets.collect import collect
from canon_gym.envs.tasks import TASKS

_OURS = "import os, gymnasium, canon_gym; gymnasium.make('CanonLift-ID', view={!r}).reset(seed=0); os._exit(0)"
_STOCK = f"""
import logging, os
logging.disable()
import robosuite
cameras = dict(camera_names={list(TASKS["CanonLift"].cameras)}, camera_heights=84, camera_widths=84)
robosuite.make("Lift", robots="Panda", hard_reset={{}}, **cameras).reset()
os._exit(0)
"""


def start_up(scratch, quick):
    def seconds(repeats, *words):
        return median(python(*words) for _ in range(1 if quick else repeats))

    yield Figure("`import canon_gym`, with Python's own start", seconds(7, "-c", "import canon_gym"), "s", at_most=0.3)
    yield Figure("`canon-gym --help`", seconds(5, "-m", "canon_gym.cli", "--help"), "s", at_most=0.5)
    if not quick:
        python("-c", _OURS.format("l0"))  # Fills the caches of Numba and of the disk.
    stock, soft = (seconds(1, "-c", _STOCK.format(hard)) for hard in (True, False))
    for name, view in (("rgb", "rgb"), ("default", "l0")):
        ours = seconds(1, "-c", _OURS.format(view))
        yield Figure(f"`gym.make` to its first frame, {name}", ours, "s", stock, soft, "soft resets", times_stock=1)


def memory(scratch, quick):
    resets, sizes = 21 if quick else 300, []
    with closing(gym.make("CanonLift-OOD2")) as env:
        for seed in range(1, resets + 1):
            env.reset(seed=seed)
            env.step(env.action_space.sample())
            if seed in (20, resets):
                sizes.append(megabytes())
    yield from (Figure(f"`gym.make`, after {n} resets", mb, "MB") for n, mb in zip((20, resets), sizes, strict=True))
    with closing(gym.make_vec("CanonLift-OOD2", 64)) as envs:
        envs.reset(seed=0)
        for _ in range(2):
            envs.step(envs.action_space.sample())
        yield Figure("`gym.make_vec` of 64", megabytes(), "MB", at_most=6000)

    collect("CanonLift-ID", scratch / "demos.hdf5", 2, image_size=16)
    source = robomimic.Dataset(scratch / "demos.hdf5")
    demonstrations = list(source.demonstrations(["states", "actions"]))
    for count in (4,) if quick else (50, 500):
        chosen = itertools.islice(itertools.cycle(demonstrations), count)
        cut = (replace(d, arrays={key: values[:2] for key, values in d.arrays.items()}, name=None) for d in chosen)
        robomimic.write(data := scratch / f"{count}.hdf5", cut, source.settings("env_args"), source.about)
        yield Figure(
            f"`convert`, {count} demonstrations of 2 steps: peak", _peak(data, scratch / f"out-{count}.hdf5"), "MB"
        )


def _peak(data, out):
    peaks = [0]

    def watch(process):
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peaks.extend(int(line.split()[1]) / 1000 for line in status if line.startswith("VmHWM"))

    command("convert", data, "--image-size", 84, "--device", "cpu", "--out", out, watch=watch)
    return max(peaks)

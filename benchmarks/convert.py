"""`canon-gym convert` against stock robosuite drawing the same states, and its memory as the file grows."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from common import arguments, machine, print_table, stock_env

from canon_gym.datasets import robomimic
from canon_gym.datasets.collect import collect

# The process reads its own peak. The one in its parent's resource usage would start from the parent's.
COMMAND = "from canon_gym.cli import app; app(standalone_mode=False); print(open('/proc/self/status').read())"


def convert(data, *flags):
    """Seconds, CPU seconds and peak MB of the whole command, start-up included."""
    out, start, cpu = data.with_name("out.hdf5"), time.perf_counter(), sum(os.times()[2:4])
    words = [sys.executable, "-c", COMMAND, "convert", data, "--image-size", "84", "--device", "cpu", *flags]
    status = subprocess.check_output([*words, "--out", out], text=True)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - cpu
    out.unlink()
    return seconds, cpu, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def stock(task, demonstrations):
    """Seconds and CPU seconds a step: load each scene, set each state and draw rgb. Nothing is stored."""
    env, steps = stock_env(task, hard_reset=False), 0
    env.reset()
    start, cpu = time.perf_counter(), time.process_time()
    for demonstration in demonstrations:
        env.reset_from_xml_string(demonstration.attributes["model_file"])
        for state in demonstration.arrays["states"]:
            env.sim.set_state_from_flattened(state)
            env.sim.forward()
            env._get_observations(force_update=True)
            steps += 1
    return (time.perf_counter() - start) / steps, (time.process_time() - cpu) / steps


def main(folder):
    options = arguments(__doc__, demonstrations=200, stock=4, many=2000)
    task, data, count = options.task, folder / "demos.hdf5", options.demonstrations
    print(machine(task), end="\n\n")
    collect(task.env_id("ID"), data, count, image_size=16)
    source = robomimic.Dataset(data)
    demonstrations = list(source.demonstrations(["states", "actions"]))

    rows = []
    for number in (count, options.many):
        chosen = itertools.islice(itertools.cycle(demonstrations), number)
        cut = (replace(d, arrays={key: values[:2] for key, values in d.arrays.items()}, name=None) for d in chosen)
        robomimic.write(short := folder / f"{number}.hdf5", cut, source.settings("env_args"), source.about)
        rows.append([number, f"{convert(short)[2]:.0f}"])
    print_table(["Demonstrations of 2 steps", "Peak memory, MB"], rows)

    ours = {view: convert(data, "--view", view) for view in ("rgb", "l0")}
    seconds, cpu = (source.steps * each for each in stock(task, demonstrations[: options.stock]))
    rows = [[f"stock robosuite, scaled from {options.stock}", f"{seconds:.0f}", f"{cpu:.0f}", "", ""]]
    for view, (wall, used, _) in ours.items():
        rows.append([f"--view {view}", f"{wall:.0f}", f"{used:.0f}", f"{seconds / wall:.1f}x", f"{cpu / used:.1f}x"])
    print_table([f"{count} demonstrations, {source.steps} steps", "s", "CPU s", "Faster", "By CPU time"], rows)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))

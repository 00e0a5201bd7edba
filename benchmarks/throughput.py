"""Whole evaluations, start-up and report included, beside a plain loop over stock robosuite."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import arguments, machine, print_table, stock_env

from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import Turn


def plain_loop(task, episodes):
    """Episodes a second and their mean length, with the same rgb policy. Building the env is not counted."""
    env, policy = stock_env(task), load_policy("bundled:fmp-rgb", task)
    env.reset()
    env.step(np.zeros(env.action_dim))
    start, steps = time.perf_counter(), 0
    for episode in range(episodes):
        seen, queue = env.reset(), []
        for step in range(task.horizon):
            if not queue:
                state = [*seen["robot0_eef_pos"], *seen["robot0_eef_quat"], np.subtract(*seen["robot0_gripper_qpos"])]
                batch = {f"{camera}_image": seen[f"{camera}_image"][None, ::-1] for camera in task.cameras}
                queue = list(policy.predict({**batch, "state": np.array([state])}, [Turn(0, episode, step, "")])[0])
            seen = env.step(queue.pop(0))[0]
            steps += 1
            if env._check_success():
                break
    return episodes / (time.perf_counter() - start), steps / episodes


def command(task, policy, episodes, cores):
    """Episodes a second, their mean length, and the peak memory of all processes in MB."""
    with tempfile.TemporaryDirectory() as out:
        words = ["eval", task.env_id("ID"), "--policy", policy, "--episodes", str(episodes), "--out", out]
        pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([*pinned, sys.executable, "-m", "canon_gym.cli", *words], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
                process.wait(0.5)
            except (psutil.NoSuchProcess, psutil.TimeoutExpired):
                continue
        seconds = time.perf_counter() - start
        steps = [json.loads(line)["steps"] for line in Path(out, "episodes.jsonl").read_text().splitlines()]
    assert len(steps) == episodes
    return episodes / seconds, np.mean(steps), peak // 10**6


if __name__ == "__main__":
    options = arguments(__doc__, episodes=2000)
    print(machine(options.task))
    stock, length = plain_loop(options.task, 3)
    rows = [["plain loop, stock robosuite, fmp-rgb", 3, "all", f"{stock:.3f}", "1x", f"{length:.0f}", ""]]
    many, few = options.episodes, options.episodes // 10
    for policy, episodes, cores in [
        ("fmp-rgb", few, 2),
        ("fmp-rgb", many, 2),
        ("fmp-rgb", many, 1),
        ("fmp-l0", few, 2),
    ]:
        rate, length, memory = command(options.task, f"bundled:{policy}", episodes, cores)
        rows.append(
            [
                f"`canon-gym eval`, {policy}",
                episodes,
                cores,
                f"{rate:.1f}",
                f"{rate / stock:.0f}x",
                f"{length:.0f}",
                memory,
            ]
        )
    print_table(["", "episodes", "cores", "episodes a second", "ratio", "steps an episode", "peak MB"], rows)

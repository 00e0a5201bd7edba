"""`canon-gym eval` of fmp-l0, beside loops that run the same policy through the same segmenter."""

import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from figures import Figure
from timing import CORES, command, megabytes

from canon_gym.envs.tasks import TASKS
from canon_gym.frames import to_observation
from canon_gym.policies.policy import StepContext

POLICY, LIFT = "bundled:fmp-l0", TASKS["CanonLift"]
RATE = "episodes a second"


class Run(NamedTuple):
    episodes: int
    seconds: float
    rolling_out: float
    """Episodes a second, between the ends of the first and the third quarter of them."""
    length: float
    megabytes: float


def evaluate(env_id, out, episodes, num_envs=8):
    lines, seen, sizes = out / "episodes.jsonl", [], []

    def watch(process):
        seen.append((lines.read_bytes().count(b"\n") if lines.exists() else 0, time.perf_counter()))
        # Reading the memory takes time from the run, so it is done twice: with all slots full, and near the end.
        if len(sizes) < 2 and seen[-1][0] >= (0.8 + 0.15 * len(sizes)) * episodes:
            sizes.append(megabytes(process.pid))

    words = ["--policy", POLICY, "--episodes", episodes, "--num-envs", num_envs, "--out", out]
    seconds = command("eval", env_id, *words, watch=watch)
    first, last = (next(moment for count, moment in seen if count >= share * episodes) for share in (0.25, 0.75))
    steps = [json.loads(line)["steps"] for line in lines.read_text().splitlines()]
    return Run(episodes, seconds, episodes / 2 / max(last - first, 0.1), float(np.mean(steps)), max(sizes))


class Player:
    """The loop of a user who has fmp-l0 and its segmenter, and no evaluator."""

    def __init__(self, task):
        from canon_gym import Canonicalizer
        from canon_gym.policies.load import load_policy

        self._task, self._policy, self._eyes = task, load_policy(POLICY, task), Canonicalizer(task=task)

    def steps_a_second(self, reset, step, observe, seconds):
        """Roll out whole episodes for at least so long. `step` tells success, and `observe` gives images and state."""
        start, steps, episode = time.perf_counter(), 0, 0
        while not steps or time.perf_counter() - start < seconds:
            reset(episode := episode + 1)
            queue = []
            for index in range(self._task.horizon):
                if not queue:
                    images, state = observe()
                    batch = to_observation({"image": self._eyes({"image": images[None]})}, self._task.cameras, 1)
                    turn = StepContext(0, episode, index, "")
                    queue = list(self._policy.predict({**batch, "state": np.array([state])}, [turn])[0])
                steps += 1
                if step(queue.pop(0)):
                    break
        return steps / (time.perf_counter() - start)


def on_every_core(work, *arguments):
    """`work(barrier, *arguments)` in a new process of one thread on each core. Return their results."""
    before, spawn = dict(os.environ), multiprocessing.get_context("spawn")
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LP_NUM_THREADS"), "1"))
    try:
        with spawn.Manager() as manager, ProcessPoolExecutor(CORES, spawn) as pool:
            barrier = manager.Barrier(CORES, timeout=600)
            return [job.result() for job in [pool.submit(work, barrier, *arguments) for _ in range(CORES)]]
    finally:
        os.environ.clear()
        os.environ.update(before)


class Loop(NamedTuple):
    """A peer. Its episodes are counted at the length of ours, since it rolls out other scenes."""

    start_up: float
    steps_a_second: float

    def rolling_out(self, run):
        return self.steps_a_second / run.length

    def whole(self, run):
        return run.episodes / (self.start_up + run.episodes / self.rolling_out(run))


def figures(what, run, stock, tuned, floor=None, **targets):
    """`tuned` has a `Loop` by name, and `floor` is in steps a second."""
    for words, ours, rate in [
        (f"{run.episodes} episodes, start to end", run.episodes / run.seconds, Loop.whole),
        ("while rolling out", run.rolling_out, Loop.rolling_out),
    ]:
        by = max(tuned, key=lambda name, rate=rate: rate(tuned[name], run))
        peers = rate(stock, run), rate(tuned[by], run), by, floor and floor / run.length
        yield Figure(f"{what}, {words}", ours, RATE, *peers, **targets)


def _robosuite_loops(barrier, seconds, kinds, started):
    """A `Loop` for each kind. Start-up leaves out what only this benchmark needs, and warp's own."""
    from peers import RGB, Episode, Robosuite

    player, pause = Player(LIFT), time.time()
    episode = Episode(LIFT)
    pause = time.time() - pause
    robosuite, loops = Robosuite(episode), {"floor": 1000 / episode.floor.cpu}
    env, start_up, seen = robosuite.env, time.time() - started - pause, {}

    def step(action):
        seen.update(env.step(action)[0])
        return env._check_success()

    def stock_images():
        return np.stack([seen[f"{camera}_image"][::-1] for camera in LIFT.cameras])

    for kind in kinds:
        robosuite.as_stock(84, False)
        render = stock_images if kind == "stock" else robosuite.as_tuned(kind, 84, RGB)

        def observe(render=render):
            return render(), [
                *seen["robot0_eef_pos"],
                *seen["robot0_eef_quat"],
                np.subtract(*seen["robot0_gripper_qpos"]),
            ]

        seen.update(env._get_observations(force_update=True))
        observe()
        if barrier:
            barrier.wait()
        loops[kind] = Loop(start_up, player.steps_a_second(lambda _: seen.update(env.reset()), step, observe, seconds))
    return loops


def together(loops):
    return Loop(max(loop.start_up for loop in loops), sum(loop.steps_a_second for loop in loops))


def lift(scratch, quick):
    each = on_every_core(_robosuite_loops, 0 if quick else 4, ("GL", "warp"), time.time())
    tuned = {kind: together([loops[kind] for loops in each]) for kind in ("GL", "warp")}
    stock = _robosuite_loops(None, 0 if quick else 12, ["stock"], time.time())["stock"]
    floor, runs = sum(loops["floor"] for loops in each), {}
    for count, episodes in [(8, 16)] if quick else [(1, 100), (8, 600), (64, 600)]:
        runs[count] = run = evaluate(LIFT.env_id("ID"), scratch / str(count), episodes, count)
        targets = {"times_stock": 40, "times_tuned": 8} if count == 8 else {}
        yield from figures(f"`--num-envs {count}`", run, stock, tuned, floor, **targets)
    if 64 in runs:
        yield Figure(
            "throughput of 64 over that of 8, start to end", runs[8].seconds / runs[64].seconds, "", at_least=1
        )
    for count, run in runs.items():
        yield Figure(f"memory, `--num-envs {count}`", run.megabytes, "MB", at_most=6000 if count == 64 else None)

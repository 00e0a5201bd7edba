"""Steps and resets of `gym.make` and `gym.make_vec`, on the expert's actions."""

import itertools
from contextlib import closing, nullcontext

import gymnasium as gym
import numpy as np
from figures import Figure
from peers import LABELS, RGB, Episode, Robosuite, best
from timing import mean, timed

from canon_gym import Canonicalizer
from canon_gym.cores import crowded
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.ood_variants import Distractors

SIZES = {84: 8, 224: 8, 512: 4}
"""In px, and how many times faster than stock a step must be."""
VIEWS = {"rgb": {"view": "rgb"}, "default": {}, "sim": {"masks": "sim"}}
LIFT_TARGETS = {"rgb": (18, 4), "default": (14, 3), "sim": (40, 5)}
"""At 84 px: against stock, and against the best tuned peer."""
CLUTTER = [Distractors(1.0)]


def _step(episode, size, moments, view, clutter=False, num_envs=None, repeats=1):
    """ms a step and env. Between the moments that are timed, only the physics runs."""
    name, keywords = episode.task.env_id("ID"), {"image_size": size, "shifts": CLUTTER * clutter, **VIEWS[view]}
    with closing(gym.make_vec(name, num_envs, **keywords) if num_envs else gym.make(name, **keywords)) as env:
        simulators = [each.unwrapped.simulator for each in (env.unwrapped.envs if num_envs else [env])]
        chosen, times = [0, *episode.moments(moments)], []
        for _ in range(repeats):
            env.reset(seed=[0] * num_envs if num_envs else 0)
            costs = []
            for step, action in enumerate(episode.actions[: chosen[-1] + 1]):
                if step in chosen:
                    costs.append(timed(env.step, np.tile(action, (num_envs, 1)) if num_envs else action))
                else:
                    for simulator in simulators:
                        simulator.step(action.astype(float))
            times.append(mean(costs[1:]).wall)
    return float(np.median(times)) / len(simulators)


class _Peers:
    """What robosuite takes to give what each view gives, at one size."""

    def __init__(self, robosuite, size, moments):
        self._floor, task = robosuite.episode.floor, robosuite.episode.task
        self._stock = {truth: robosuite.stock(size, truth, moments) for truth in (False, True)}
        self._tuned = {channels: robosuite.tuned(size, channels, moments) for channels in (RGB, LABELS)}
        self._frame = {"image": robosuite.episode.env.capture(RGB, size=size)["image"][None]}
        self._task, self._moments = task, moments

    def segmenter(self, all_cores=False):
        canonicalizer = Canonicalizer(task=self._task)
        with crowded() if all_cores else nullcontext():
            return mean([timed(canonicalizer, self._frame) for _ in range(self._moments + 2)][2:]).on(all_cores)

    def of(self, view, all_cores=False):
        segmenter = self.segmenter(all_cores) if view == "default" else 0
        tuned = best(self._tuned[LABELS if view == "sim" else RGB], all_cores, segmenter)
        return {"stock": self._stock[view != "rgb"].on(all_cores), "floor": self._floor.on(all_cores), **tuned}


def _reset(robosuite, peers, repeats):
    """The default env at 84 px. It comes last, since a stock reset builds the peer anew."""
    with closing(gym.make(robosuite.episode.task.env_id("ID"))) as env:
        ours = mean([timed(lambda seed=seed: env.reset(seed=seed)) for seed in range(repeats + 1)][1:])
    tuned = best(robosuite.tuned_reset(84, RGB), plus=peers.segmenter())
    return {"value": ours.wall, "unit": "ms", **tuned, "stock": robosuite.stock_reset(84, True).wall}


def lift(scratch, quick):
    episode = Episode(TASKS["CanonLift"])
    robosuite, peers = Robosuite(episode), {}
    for size, times in SIZES.items():
        headline = size == 84 and not quick
        peers[size] = _Peers(robosuite, size, 1 if quick else 12 if headline else 4)
        moments, repeats = (len(episode.actions), 5) if headline else (2 if quick else 12, 1)
        for clutter, view in [*itertools.product([False], VIEWS), (True, "rgb"), (True, "default")]:
            stock, tuned = LIFT_TARGETS[view] if size == 84 and not clutter else (times, None)
            ours = _step(episode, size, moments, view, clutter, repeats=repeats)
            what = f"{size} px, {view}{', clutter' * clutter}"
            yield Figure(what, ours, "ms", **peers[size].of(view), times_stock=stock, times_tuned=tuned)
        each = {}
        for count in (1, 8) if quick and size > 84 else (1, 8, 64):
            each[count] = _step(episode, size, 12 if headline else 1 if quick else 3, "default", num_envs=count)
            what = f"{size} px, default, `make_vec` of {count}, per env"
            yield Figure(what, each[count], "ms", **peers[size].of("default", count > 1), times_stock=times)
        if 64 in each:
            yield Figure(f"{size} px, throughput of 64 over that of 8", each[8] / each[64], "", at_least=1)
    yield Figure("84 px, default, reset", **_reset(robosuite, peers[84], 2 if quick else 20))


def tasks(scratch, quick):
    distinct = {
        (task.scene, str(task.make)): task
        for task in reversed(TASKS.values())
        if task.simulator == "robosuite" and task.has_expert
    }
    others = [task for task in TASKS.values() if task in distinct.values() and task.name != "CanonLift"]
    for task in others[-1:] if quick else others:
        episode = Episode(task)
        robosuite = Robosuite(episode)
        for size, times in SIZES.items():
            peers = _Peers(robosuite, size, 1 if quick else 3)
            columns = {view: {"view": view} for view in VIEWS}
            columns["default, clutter"] = {"view": "default", "clutter": True}
            if size < 512:
                columns["default, 8 envs"] = {"view": "default", "num_envs": 8}
            for column, keywords in columns.items():
                batch = "num_envs" in keywords
                try:
                    moments = 1 if quick else 4 if batch or size == 512 else 8
                    ours = _step(episode, size, moments, repeats=1 if quick or size == 512 else 3, **keywords)
                except InputError as error:  # The task has no bundled segmenter, or takes no clutter.
                    print(f"No figure for {task.name}, {column}: {error}")
                    continue
                against = peers.of(keywords["view"], batch)
                yield Figure(f"`{task.name}`, {size} px", ours, "ms", **against, times_stock=times, column=column)

"""The segmenter's training frames: the ID scene among distractors, under expert, clumsy and aimless motion."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import count

import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.envs.pool import map_episodes
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import Frame
from canon_gym.ood_variants import Distractors
from canon_gym.ood_variants.props import Furnishable
from canon_gym.perception.augment import REGIONS
from canon_gym.perception.distractors import rearrange
from canon_gym.progress import track
from canon_gym.seeding import Stream, stream, training_seed

_PER_EPISODE = 24
_FINE = 4
"""Colour samples lie on a grid this many times finer than the pixels."""


def gather(
    task: Task, cameras: Sequence[str], size: int, renderer: str | None, frames: int, seed: int, clutter: float = 0
) -> Frame:
    """At least `frames` images: "image", "labels", "depth", and "coverage" (regions, H, W) of 255.

    The share `clutter` of them has distractors, if the simulator can show any.
    """

    if Distractors.name in task.unsupported:
        clutter = 0

    def make() -> TaskEnv:
        return TaskEnv(task, EnvConfig(cameras=cameras, image_size=size, renderer=renderer))

    batch = _PER_EPISODE * len(cameras)
    episodes = -(-frames // batch)
    data: Frame = {}
    seeds = (training_seed(seed, index) for index in count())
    with closing(map_episodes(task, make, partial(_episode, clutter=clutter), seeds)) as results:
        for index in track(range(episodes), "Rendering ID frames"):
            for channel, values in next(results).items():
                if channel not in data:
                    data[channel] = np.empty((episodes * batch, *values.shape[1:]), values.dtype)
                data[channel][index * batch : (index + 1) * batch] = values
    return data


def _episode(env: TaskEnv, seed: int, clutter: float) -> Frame:
    """Success does not end it, so that the target is also seen carried, dropped and pushed about."""
    rng = stream(seed, Stream.EXPLORATION)
    env.reset(seed=seed)
    clumsiness, drift = rng.choice([0.05, 0.15, 0.3]), np.zeros(env.action_space.shape)
    steps = env.task.practice or env.task.horizon * 2 // 5
    wander_from = rng.integers(steps) if rng.random() < 0.4 else steps
    chosen = set(rng.choice(steps, _PER_EPISODE, replace=False).tolist())
    frames, done = [], False
    for step in range(steps):
        if step in chosen:
            if clutter and isinstance(env.simulator.scene, Furnishable):
                rearrange(env.simulator.scene, clutter, stream(seed, Stream.SHIFT, step))
            frames.append(_frame(env))
        drift = 0.9 * drift + np.sqrt(1 - 0.9**2) * rng.standard_normal(drift.shape)
        aimless = done or not env.task.has_expert or wander_from <= step < wander_from + steps // 2
        done |= env.step(env.from_delta(0.6 * drift if aimless else env.expert_delta() + clumsiness * drift))[2]
    return {channel: np.concatenate([frame[channel] for frame in frames]) for channel in frames[0]}


def _frame(env: TaskEnv) -> Frame:
    places = env.simulator.colour_samples
    frame = env.capture(["image", "labels", "depth", "parts"])
    parts, fine = frame.pop("parts"), _FINE if len(places) > 1 else 1
    if fine > 1:
        parts = env.capture(["parts"], size=env.config.image_size * fine)["parts"]
    samples = np.stack([parts[:, int(y * fine) :: fine, int(x * fine) :: fine] for x, y in places])
    counts = np.stack([np.sum([samples == part for part in region], axis=(0, 1)) for region in REGIONS], axis=1)
    return {**frame, "coverage": (counts * 255 // len(samples)).astype(np.uint8)}

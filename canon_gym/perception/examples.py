"""Perception's training frames: a scene in random appearances, under expert, noisy and random actions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.envs.motion import RANDOM_SCALE, RANDOM_STEPS, StoredEpisode, drifted
from canon_gym.envs.pool import map_episodes
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import Frame, Label
from canon_gym.ood_variants import Distractors
from canon_gym.ood_variants.appearance import Appearance
from canon_gym.ood_variants.props import Furnishable
from canon_gym.perception.augment import regions
from canon_gym.perception.distractors import rearrange
from canon_gym.perception.randomize import random_appearance, restored_appearance
from canon_gym.progress import track
from canon_gym.seeding import Stream, stream, training_seed

GATHERED = ("image", "labels", "depth", "coverage", "restored")
_PER_EPISODE, _PER_RANDOM_EPISODE = 24, 4
"""Frames of each camera."""
_WANDERING = 0.4
"""The share of the episodes that leave the expert's or the demonstration's path for random actions."""
_UNSHIFTED = 0.25
"""The share of the frames that keep the ID appearance."""
_FINE = 4
"""Colour samples lie on a grid this many times finer than the pixels."""


def gather(
    task: Task,
    cameras: Sequence[str],
    size: int,
    renderer: str | None,
    frames: int,
    seed: int,
    clutter: float = 0,
    *,
    roles: Sequence[Label] = (),
    stored: Sequence[StoredEpisode] = (),
) -> Frame:
    """At least `frames` images: "image", "labels", "depth", "coverage" (regions, H, W) of 255, and "restored".

    "restored" is the image of the same state and camera in the ID appearance, without distractors.
    The share `clutter` has distractors, if the simulator can show any. The coverage has the regions of `roles`,
    by default the task's. The scene follows the `stored` episodes, or else the expert, or else random actions.
    """
    if Distractors.name in task.unsupported:
        clutter = 0

    def make() -> TaskEnv:
        return TaskEnv(task, EnvConfig(cameras=cameras, image_size=size, renderer=renderer))

    each = _PER_EPISODE if task.has_expert else _PER_RANDOM_EPISODE
    if stored:  # As many different demonstrations as the frames allow.
        each = int(np.clip(frames // (len(cameras) * len(stored)), _PER_RANDOM_EPISODE, _PER_EPISODE))
    order = stream(training_seed(seed, 0), Stream.EXPLORATION, 1).permutation(len(stored))

    def episode(env: TaskEnv, index: int) -> Frame:
        scene_seed = training_seed(seed, index)
        motion: Callable = partial(_replayed, stored[order[index % len(stored)]]) if stored else _rolled_out
        found = []
        for step in motion(env, scene_seed, each):
            rng, scene = stream(scene_seed, Stream.SHIFT, step), env.simulator.scene
            shifted = Appearance() if rng.random() < _UNSHIFTED else random_appearance(rng, task.unsupported)
            scene.appearance = restored_appearance(shifted)
            if isinstance(scene, Furnishable):
                scene.props = []
            restored = env.capture(["image"])["image"]
            scene.appearance = shifted
            if clutter and isinstance(scene, Furnishable):
                rearrange(scene, clutter, rng)
            found.append(_frame(env, roles or task.roles) | {"restored": restored})
        return {channel: np.concatenate([frame[channel] for frame in found]) for channel in found[0]}

    batch = each * len(cameras)
    episodes = -(-frames // batch)
    data: Frame = {}
    with closing(map_episodes(task, make, episode, range(episodes))) as results:
        for index in track(range(episodes), f"Rendering {task.name}"):
            for channel, values in next(results).items():
                if channel not in data:
                    data[channel] = np.empty((episodes * batch, *values.shape[1:]), values.dtype)
                data[channel][index * batch : (index + 1) * batch] = values
    return data


def _rolled_out(env: TaskEnv, seed: int, frames: int) -> Iterator[int]:
    """Yield at `frames` random steps. Success ends nothing, so the target is also seen dropped and pushed about."""
    rng, task = stream(seed, Stream.EXPLORATION), env.task
    env.reset(seed=seed)
    deviation, noise = rng.choice([0.05, 0.15, 0.3]), np.zeros(env.action_space.shape)
    steps = max(task.practice or (task.horizon * 2 // 5 if task.has_expert else RANDOM_STEPS), frames)
    wander_from = rng.integers(steps) if rng.random() < _WANDERING else steps
    chosen, done = set(rng.choice(steps, frames, replace=False).tolist()), False
    for step in range(max(chosen) + 1):
        if step in chosen:
            yield step
        noise = drifted(noise, rng)
        wanders = done or not task.has_expert or wander_from <= step < wander_from + steps // 2
        done |= env.step(env.from_delta(RANDOM_SCALE * noise if wanders else env.expert_delta() + deviation * noise))[2]


def _replayed(stored: StoredEpisode, env: TaskEnv, seed: int, frames: int) -> Iterator[int]:
    """The same along a demonstration. Some end in random actions, since a policy also leaves the demonstrated path."""
    rng, noise = stream(seed, Stream.EXPLORATION), np.zeros(env.action_space.shape)
    env.reset_to_stored(stored, seed)
    wandering = frames // 2 if rng.random() < _WANDERING else 0
    for index, row in enumerate(rng.choice(len(stored.states), frames - wandering, len(stored.states) < frames)):
        env.restore(stored.states[row])
        yield index
    for index in range(frames - wandering, frames):
        for _ in range(RANDOM_STEPS // 2 // wandering):
            noise = drifted(noise, rng)
            env.step(env.from_delta(RANDOM_SCALE * noise))
        yield index


def _frame(env: TaskEnv, roles: Sequence[Label]) -> Frame:
    places = env.simulator.colour_samples
    frame = env.capture(["image", "labels", "depth", "parts"])
    parts, fine = frame.pop("parts"), _FINE if len(places) > 1 else 1
    if fine > 1:
        parts = env.capture(["parts"], size=env.config.image_size * fine)["parts"]
    samples = np.stack([parts[:, int(y * fine) :: fine, int(x * fine) :: fine] for x, y in places])
    counts = np.stack([np.sum([samples == part for part in parts], axis=(0, 1)) for parts in regions(roles)], axis=1)
    return {**frame, "coverage": (counts * 255 // len(samples)).astype(np.uint8)}

"""Score a segmenter or a depth model against the simulator (Table VI), on episodes of the task."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from canon_gym.config import EnvConfig, ImageSize
from canon_gym.datasets.states import read_states
from canon_gym.envs.motion import RANDOM_SCALE, RANDOM_STEPS, StoredEpisode, drifted
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, whole_number
from canon_gym.files import StrPath
from canon_gym.frames import Frame, Label, is_object, stack
from canon_gym.ood_variants import Shift, as_shifts
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.scores import WITH_GRIPPER, iou, overlaps, with_roles
from canon_gym.perception.source import ORACLE
from canon_gym.progress import track
from canon_gym.seeding import EVALUATION_SEEDS, Stream, stream
from canon_gym.views import target_depth

FORMAT = 1
ALL = "all"
"""In place of a camera's name: the cameras' pixels pooled."""


def score_perception(
    name: str,
    masks: Any = None,
    depth: Any = None,
    *,
    prompts: Any = None,
    episodes: int = 10,
    seed: int = 0,
    data: StrPath | None = None,
    variants: Mapping[str, Shift | Sequence[Shift]] | None = None,
    device: str = "cpu",
    cameras: str | Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    renderer: str | None = None,
) -> dict[str, Any]:
    """The set-up, and under "rows" the scores of each variant: with all cameras pooled, then of each.

    Args:
        name: A task for its ID and OOD1-3, or a full id for that one.
        masks, depth, prompts, device: As in `gym.make`. With neither `masks` nor `depth`, both are "learned".
        data: Demonstrations to follow, from the one numbered `seed` on, in place of the expert or random actions.
        variants: Further ones, by name.
        cameras, image_size, renderer: As in `gym.make`.
    """
    task, presets = lookup(name)
    whole_number("episodes", episodes, 1, 10**4)
    whole_number("seed", seed, 0, EVALUATION_SEEDS - episodes)
    if ORACLE in (masks, depth):
        raise InputError('"sim" is the truth that others are scored against. Leave it out.')
    if taken := [variant for variant in variants or {} if variant in task.presets]:
        raise InputError(f"The variant names {taken} belong to the presets. Choose others.")
    shifts = {each: task.presets[each] for each in presets} | {k: as_shifts(v) for k, v in (variants or {}).items()}
    if masks is None and depth is None:
        masks = depth = "learned"
    stored = None if data is None else read_states(data, task)
    if stored and seed + episodes > len(stored.episodes):
        raise InputError(f"{data} has {len(stored.episodes)} demonstrations, so seed + episodes may be at most that.")
    with closing(TaskEnv(task, EnvConfig(cameras=cameras, image_size=image_size, renderer=renderer))) as env:
        choices = [ORACLE if choice is None else choice for choice in (masks, depth)]
        view = "l0" if depth is None else "l1"
        canonicalizer = Canonicalizer(view, *choices, prompts=prompts, cameras=env.cameras, task=task, device=device)
        rows = []
        for variant, appearance in shifts.items():
            tally = _Tally(canonicalizer, task.roles, masks is not None, depth is not None)
            for episode in track(range(seed, seed + episodes), variant):
                tally.add(env, _frames(env, episode, appearance, stored.episodes[episode] if stored else None))
            rows += [{"variant": variant, **row} for row in tally.rows()]
        seen = canonicalizer.describe(env.config.image_shape) | {"oracle": prompts == ORACLE}
        del seen["view"]
        seen |= {key: None for key, choice in (("masks", masks), ("depth", depth)) if choice is None}
        setup = env.config.simulator_record() | {"device": device}
    run = {"task": task.name, "episodes": episodes, "seed": seed, "versions": task.versions()}
    run |= (
        {"motion": "data", "data": stored.record} if stored else {"motion": "expert" if task.has_expert else "random"}
    )
    return {"format": FORMAT, **run, **seen, **setup, "rows": rows}


def _frames(env: TaskEnv, seed: int, shifts: Sequence[Shift], stored: StoredEpisode | None) -> Iterator[Frame]:
    def frame() -> Frame:
        return stack([env.capture(["image", "labels", "depth"])])

    if stored:
        env.reset_to_stored(stored, seed, shifts)
        for state in stored.states:
            env.restore(state)
            yield frame()
        return
    env.reset(seed=seed, options={"shifts": shifts})
    task, rng, noise = env.task, stream(seed, Stream.EXPLORATION), np.zeros(env.action_space.shape)
    for _ in range(task.horizon if task.has_expert else min(task.horizon, RANDOM_STEPS)):
        yield frame()
        noise = drifted(noise, rng)
        if env.step(env.expert_action() if task.has_expert else env.from_delta(RANDOM_SCALE * noise))[2]:
            return


class _Tally:
    """An episode's first frame is left out, since a tracker is told what is in it."""

    def __init__(self, canonicalizer: Canonicalizer, roles: Sequence[Label], masks: bool, depth: bool) -> None:
        self._canonicalizer, self._masks, self._depth = canonicalizer, masks, depth
        self._scored = with_roles(WITH_GRIPPER, roles)
        self._overlaps = np.zeros((len(canonicalizer.cameras), len(self._scored), 2), int)
        self._errors: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(canonicalizer.cameras), 2)))
        """Each camera's sum, and its count of pixels."""
        self._seconds: list[float] = []
        self._frames = self._lost = 0

    def add(self, env: TaskEnv, frames: Iterator[Frame]) -> None:
        """An episode. If a tracker finds nothing to start from, all its masks count as empty."""
        opening, lost = next(frames), False
        perceive = partial(self._canonicalizer.perceive, target_texts=[env.target_text])
        try:
            if self._canonicalizer.tracks:
                perceive(opening, first=[True])
        except NothingFound:
            lost = True
        self._lost += lost
        for truth in frames:
            start = time.perf_counter()
            seen = {"labels": np.zeros_like(truth["labels"])} if lost else perceive(truth)
            self._seconds += [] if lost else [time.perf_counter() - start]
            self._frames += 1
            for camera in range(len(self._canonicalizer.cameras)):
                labels = truth["labels"][0, camera]
                if self._masks:
                    self._overlaps[camera] += overlaps(seen["labels"][0, camera], labels, self._scored)
                if self._depth and not lost:
                    for key, errors in depth_errors(
                        seen["depth"][0, camera], truth["depth"][0, camera], labels
                    ).items():
                        self._errors[key][camera] += errors.sum(), errors.size

    def rows(self) -> Iterator[dict[str, Any]]:
        cameras = self._canonicalizer.cameras
        cost = 1000 * float(np.median(self._seconds)) / len(cameras) if self._seconds else None
        for name, chosen in [(ALL, slice(None)), *((name, slice(i, i + 1)) for i, name in enumerate(cameras))]:
            row: dict[str, Any] = {"camera": name, "frames": self._frames * len(cameras[chosen])}
            if self._masks:
                row |= {f"iou_{k}": value for k, value in iou(self._overlaps[chosen].sum(axis=0), self._scored).items()}
            for key in ("depth_error", "relief_error") if self._depth else ():
                total, pixels = self._errors[key][chosen].sum(axis=0).tolist()
                row[key] = total / pixels if pixels else None
            yield row | {"ms_per_frame": cost, "episodes_not_started": self._lost}


def depth_errors(predicted: np.ndarray, truth: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Per pixel of one image: the relative error once the medians agree, and on the true objects, that of Eq. 5."""
    scaled = predicted * np.median(truth) / (np.median(predicted) or 1)
    relief = target_depth(labels, predicted) / 255 - target_depth(labels, truth) / 255
    return {"depth_error": np.abs(scaled / truth - 1), "relief_error": np.abs(relief[is_object(labels)])}

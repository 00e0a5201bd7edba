"""A run's images and videos. They are rendered after it, from recorded actions, so the run renders no more."""

import hashlib
import json
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.datasets.video.media import FOR_BROWSERS, encode
from canon_gym.envs.mujoco.release import release_scenes
from canon_gym.evaluation.contact_sheet import contact_sheet, displayable
from canon_gym.evaluation.plan import Episode, Plan
from canon_gym.evaluation.rollout import PERCEPTION_FAILED, Outcome, episode_job
from canon_gym.evaluation.store import Run, episode_of
from canon_gym.evaluation.workers import SIMULATOR_FAILED
from canon_gym.files import staged
from canon_gym.frames import stack
from canon_gym.perception.canonicalizer import Canonicalizer

_FRAMES = 40
"""A longer episode is shown faster."""
_FPS, _HEIGHT = 10, 168


def _path(folder: Path, key: Any, suffix: str) -> Path:
    """Named by a hash, since a policy's name may be any text."""
    return folder / "media" / (hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16] + suffix)


def sheet_path(folder: Path, run: Run, task: str) -> Path:
    return _path(folder, [task, run.setup["tasks"][task], *_broken_variants(run, task)], ".png")


def _broken_variants(run: Run, task: str) -> list[str]:
    """Those whose shifts or perception failed in an episode, and so could take this process down."""
    causes = (PERCEPTION_FAILED, SIMULATOR_FAILED)
    return sorted({e.variant for e, r in run.records.items() if e.task == task and str(r["error"]).startswith(causes)})


def video_path(folder: Path, episode: Episode) -> Path:
    return _path(folder, episode, ".mp4")


class Replays:
    """Keeps the actions of each cell's first failure and first success."""

    def __init__(self, folder: Path, run: Run) -> None:
        self._folder, self._run = folder, run
        self._kept = {(*e[:3], r["success"]): e for e, r in run.records.items() if _path(folder, e, ".npy").exists()}

    def offer(self, outcome: Outcome) -> None:
        episode = episode_of(outcome.record)
        if outcome.actions is not None and (kind := (*episode[:3], outcome.record["success"])) not in self._kept:
            with staged(_path(self._folder, episode, ".npy")) as scratch:
                np.save(scratch, outcome.actions)
            self._kept[kind] = episode

    def render(self, plan: Plan, videos: int) -> None:
        """The contact sheets, and up to `videos` videos: failures first, with the policies taking turns."""
        for task in plan.tasks:
            broken = _broken_variants(self._run, task)
            variants = {variant: shifts for variant, shifts in plan.shifts[task].items() if variant not in broken}
            if variants and not (path := sheet_path(self._folder, self._run, task)).exists():
                with staged(path) as scratch:
                    _sheet(plan, task, variants).save(scratch)
                if len(plan.tasks) > 1:
                    release_scenes()
        chosen: list[Episode] = []
        for success in (False, True):
            each = [
                sorted((e for k, e in self._kept.items() if k[:2] == row and k[3] == success), reverse=True)
                for row in plan.policy_configs
            ]
            chosen += [episode for turn in zip_longest(*each) for episode in turn if episode]
        for episode in chosen[:videos]:
            if not (path := video_path(self._folder, episode)).exists():
                frames, success = _replay(plan, episode, np.load(_path(self._folder, episode, ".npy")))
                if len(plan.tasks) > 1:
                    release_scenes()
                # Where a simulator does not repeat itself, a video could show another ending than its caption.
                if success == self._run.records[episode]["success"]:
                    with staged(path) as scratch:
                        encode(scratch, frames, _FPS, FOR_BROWSERS)


def _sheet(plan: Plan, task: str, variants: dict[str, Any]) -> Any:
    policies = list(plan.request.policies)
    canonicalizers = [plan.policy_configs[task, policy].canonicalizer for policy in policies]
    raw = Canonicalizer("rgb", cameras=canonicalizers[0].cameras)
    views = {json.dumps(canonicalizer.describe()): canonicalizer for canonicalizer in [raw, *canonicalizers]}
    with closing(episode_job(plan, Episode(task, policies[0], next(iter(plan.shifts[task])), 0)).make_env()) as env:
        return contact_sheet(env, variants, list(views.values()), plan.request.seed)


def _replay(plan: Plan, episode: Episode, actions: np.ndarray) -> tuple[list[Any], bool]:
    """Raw images on the left. On the right the policy's view or, if that is raw too, the simulator's L0."""
    job, canonicalizer = episode_job(plan, episode), plan.policy_configs[episode[:2]].canonicalizer
    if canonicalizer.view_name == "rgb":
        canonicalizer = Canonicalizer("l0", "sim", cameras=canonicalizer.cameras)
    every, zoom = -(-len(actions) // _FRAMES), max(_HEIGHT // job.config.image_shape[0], 1)
    frames, success = [], False
    with closing(job.make_env()) as env:
        env.reset(seed=job.seed, options={"shifts": job.shifts})
        for step in range(len(actions) + 1):
            shown = step % every == 0 or step == len(actions)
            if shown or canonicalizer.tracks:
                frame = stack([env.capture({"image", *canonicalizer.reads})])
                view = displayable(canonicalizer(frame, first=[step == 0], target_texts=[env.target_text])[0])
            if shown:
                frames.append(np.concatenate([*frame["image"][0], *view], axis=1).repeat(zoom, 0).repeat(zoom, 1))
            if step < len(actions):
                success = env.step(actions[step])[2]
    return frames, success

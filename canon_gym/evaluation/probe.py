"""User code is identified by what it does: a policy by its actions on fixed observations, a segmenter, depth model or
view by its output for fixed images, and a shift by how it renders fixed scenes.

A probe is a JSON value, or None where the code does not repeat itself, and so has no identity.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.evaluation.plan import Plan, PolicyConfig
from canon_gym.evaluation.rollout import ask, batch_of, job_for
from canon_gym.evaluation.worker import Job, Report
from canon_gym.evaluation.workers import Workers
from canon_gym.frames import Frame, stack, to_observation
from canon_gym.ood_variants import Shift
from canon_gym.ood_variants.photos import is_bundled
from canon_gym.ood_variants.shift import shift_sha256
from canon_gym.policies.policy import Expert, StepContext, Unreachable
from canon_gym.seeding import EVALUATION_SEEDS, global_streams_kept

VARIES = "varies"
"""Among a policy's probes: its actions did not repeat, so it has state or a random generator of its own."""
_SEED = EVALUATION_SEEDS - 1
_FRAMES = 7
"""Odd and prime, so that an action queue of a usual length is out of step on the second pass."""
_STEPS = 60
_TINT = np.array([0.5, 0.9, 0.7])


def agree(first: Any, second: Any) -> bool:
    """Whether two probes, or dicts of them, show the same code. Numbers may differ by rounding."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(agree(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second) <= 1e-6 + 1e-5 * abs(second)
    return first is not None and first == second


class _Lost(Exception):
    """The worker died."""


class Prober:
    def __init__(self, plan: Plan, workers: Workers) -> None:
        self._plan, self._workers = plan, workers

    def before_run(self) -> dict[str, Any]:
        """By task, the probes of its "variants" and "policies".

        A policy that may carry state must reach its first episode untouched, so its "actions" are None until then.
        """
        probes: dict[str, Any] = {}
        for task, variants in self._plan.shifts.items():
            custom = {name: shifts for name, shifts in variants.items() if any(map(_is_custom, shifts))}
            renders = {name: _repeatable(self._rendered, task, shifts) for name, shifts in custom.items()}
            probes[task] = {"variants": renders, "policies": {}}
        for (task, name), config in self._plan.policy_configs.items():
            found = {key: _repeatable(self._perceived, config, key) for key in config.user_models}
            if not config.identified:
                found |= {"actions": None} if config.may_carry_state else self.policy(config)
            probes[task]["policies"][name] = found
        return probes

    def policy(self, config: PolicyConfig) -> dict[str, Any]:
        first, second = _twice(self._actions, config)
        if first is None or second is None:
            return {"actions": None}
        return {"actions": first} if agree(first, second) else {"actions": None, VARIES: None}

    def _actions(self, config: PolicyConfig) -> list[Any] | None:
        if isinstance(config.policy, Expert):
            return self._demonstration(job_for(config, (), _SEED, _STEPS)).tolist()
        reports = self._reports(config)
        observations = [dict(report.observations[-1].robot) for report in reports]
        if not config.policy.blind:
            for observation, seen in zip(observations, self._perceive(config, reports), strict=True):
                shown = {channel: values[0] for channel, values in config.canonicalizer.outputs(seen).items()}
                observation |= to_observation(shown, config.canonicalizer.cameras)
        answers, frames = [], config.policy.observed_frames
        for step, report in enumerate(reports):
            history = [observations[max(step - back, 0)] for back in reversed(range(frames))]
            context = StepContext(0, _SEED, step, report.instruction)
            (answer,) = ask(config.policy, batch_of([history]), [context], report.action_size)
            if isinstance(answer, Unreachable):
                return None
            answers.append(answer.tolist() if isinstance(answer, np.ndarray) else type(answer).__name__)
        return answers if any(isinstance(answer, list) for answer in answers) else None

    def _perceived(self, config: PolicyConfig, key: str) -> list[Any]:
        seen = self._perceive(config, self._reports(config))
        if key == "view":
            return [_digest(config.canonicalizer.render(frame)) for frame in seen]
        if key == "masks":
            return [_digest(frame["labels"]) for frame in seen]
        depths = [np.nan_to_num(frame["depth"]).ravel() for frame in seen]
        return [[float(part.mean(dtype=np.float64)) for part in np.array_split(depth, 8)] for depth in depths]

    def _perceive(self, config: PolicyConfig, reports: list[Report]) -> list[Frame]:
        """The later frames are tinted, since code that agrees in ID may differ under a shift."""
        seen = []
        for step, report in enumerate(reports):
            frame = stack([report.observations[-1].frame])
            if "image" in frame and step > _FRAMES // 2:
                frame["image"] = (frame["image"] * _TINT).astype(np.uint8)
            seen.append(config.canonicalizer.perceive(frame, [0], [step == 0], [report.target_text]))
        return seen

    def _reports(self, config: PolicyConfig) -> list[Report]:
        """Spread over the start of one ID episode."""
        job = replace(job_for(config, (), _SEED, _STEPS + 1), observed_frames=1, expert=False)
        actions = self._demonstration(job)[:-1]
        reports = [self._call(job)]
        for chunk in np.array_split(actions, _FRAMES - 1):
            report = self._call(chunk) if len(chunk) and not reports[-1].over else reports[-1]
            reports.append(report)
        return [reports[0] if report.over else report for report in reports]

    def _demonstration(self, job: Job) -> Any:
        """The expert's actions or, on a task without one, small random ones."""
        if job.task.has_expert:
            return self._call(replace(job, expert=True, horizon=_STEPS)).actions
        return np.random.default_rng(0).uniform(-0.3, 0.3, (_FRAMES, self._call(job).action_size))

    def _rendered(self, name: str, shifts: tuple[Shift, ...]) -> list[str]:
        task = self._plan.tasks[name]
        config = task.resolve(EnvConfig()).for_simulator()
        jobs = [Job(task, shifts, _SEED - index, 1, config, ("image",), expert=False) for index in range(_FRAMES)]
        return [_digest(self._call(job).observations[0].frame["image"]) for job in jobs]

    def _call(self, command: Any) -> Report:
        self._workers.send(0, command)
        while True:
            reports, losses = self._workers.receive()
            if any(0 in loss.slots for loss in losses):
                raise _Lost
            if reports:
                return reports[0]


def _twice(probe: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """A failure is left for the episodes to meet, and to record."""
    try:
        with global_streams_kept():
            return probe(*arguments), probe(*arguments)
    except Exception:
        return None, None


def _repeatable(probe: Callable[..., Any], *arguments: Any) -> Any:
    first, second = _twice(probe, *arguments)
    return first if agree(first, second) else None


def _is_custom(shift: Shift) -> bool:
    """Whether its name and values leave open how it looks: it is the user's code, or reads the user's files."""
    if shift_sha256(shift):
        return True
    pictures = getattr(shift, "pictures", None) or ()
    return bool(getattr(shift, "ycb_dir", None)) or not all(map(is_bundled, pictures))


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]

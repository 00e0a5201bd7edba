"""Play episodes: simulators in worker processes; perception and policies here, batched over the slots that wait."""

import sys
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canon_gym.envs.simulator import Stage
from canon_gym.errors import CanonError, InputError, whole_number
from canon_gym.evaluation.plan import Episode, Plan, PolicyConfig
from canon_gym.evaluation.worker import Job, Report
from canon_gym.evaluation.workers import Loss, Workers
from canon_gym.frames import stack, to_observation
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.scores import MASKS, iou, overlaps
from canon_gym.policies.policy import MAX_OBSERVED_FRAMES, Expert, StepContext

ATTEMPTS = 3
"""An episode that takes its worker down this many times is recorded as an error."""


class Outcome(NamedTuple):
    record: dict[str, Any]
    """A line of episodes.jsonl."""
    actions: np.ndarray | None


@dataclass
class _Running:
    episode: Episode
    policy_config: PolicyConfig
    report: Report | None = None
    queued: np.ndarray = field(default_factory=lambda: np.empty(0))
    overlaps: np.ndarray = field(default_factory=lambda: np.zeros((len(MASKS), 2), int))
    history: list[dict[str, np.ndarray]] = field(default_factory=list)
    """The last `observed_frames` observations."""

    def remember(self, observation: dict[str, np.ndarray]) -> None:
        earlier = self.history or [observation] * self.policy_config.policy.observed_frames
        self.history = [*earlier[1:], observation]

    def check_sizes(self, report: Report) -> None:
        found = {"state": len(report.sights[0].robot["state"]), "action": report.action_size}
        for name, size in (self.policy_config.policy.sizes or {}).items():
            if size != found[name]:
                raise InputError(
                    f"The {name} of {self.episode.policy} has {size} values, and that of {self.episode.task} has "
                    f"{found[name]}. Train it on demonstrations of this task."
                )

    def outcome(self, error: str | None = None, **more: str) -> Outcome:
        report, episode, task = self.report, self.episode, self.policy_config.task
        record = {
            "env_id": task.env_id(episode.variant if episode.variant in task.presets else "ID"),
            **episode._asdict(),
            "success": report is not None and report.stage == Stage.DONE,
            "steps": report.steps if report else 0,
            "init_hash": report.init_hash if report else None,
            "error": error,
            "stage": (report.stage if report else Stage.NONE).name.lower(),
            **{f"iou_{mask}": value for mask, value in iou(self.overlaps).items()},
            "oracle": self.policy_config.oracle,
            **more,
        }
        if report and report.instruction != task.instruction:
            record["instruction"] = report.instruction
        return Outcome(record, report.actions if report else None)


def job_for(plan: Plan, episode: Episode) -> Job:
    policy_config = plan.policy_configs[episode.task, episode.policy]
    canonicalizer = policy_config.canonicalizer
    # Beside predicted masks the true ones are drawn too, to score them. The policy never gets those.
    channels = () if policy_config.policy.blind else canonicalizer.reads + ("labels",) * canonicalizer.predicts_masks
    return Job(
        policy_config.task, plan.shifts[episode.task][episode.variant], episode.seed, plan.horizon(episode.task),
        policy_config.env.for_simulator(), channels,
        isinstance(policy_config.policy, Expert),
        whole_number("observed_frames", policy_config.policy.observed_frames, 1, MAX_OBSERVED_FRAMES),
    )  # fmt: skip


def play(plan: Plan, episodes: Iterable[Episode], slots: int, cores: int) -> Generator[Outcome, None, None]:
    """Yield each episode's outcome once, as it ends."""
    processes = slots if any(task.exclusive for task in plan.tasks.values()) else min(slots, cores)
    with closing(Workers(processes, slots, plan.request.timeout)) as workers:
        yield from _Table(plan, episodes, slots, workers, spare_cores=cores - processes).run()


class _Table:
    """Which episode is in which slot."""

    def __init__(self, plan: Plan, episodes: Iterable[Episode], slots: int, workers: Workers, spare_cores: int) -> None:
        self._plan, self._slots, self._workers, self._spare_cores = plan, slots, workers, spare_cores
        self._waiting = deque(episodes)
        self._running: dict[int, _Running] = {}
        self._crashes: Counter[Episode] = Counter()

    def run(self) -> Iterator[Outcome]:
        while self._waiting or self._running:
            self._fill()
            reports, losses = self._workers.receive()
            for slot, report in reports.items():
                self._running[slot].report = report
                if report.over:
                    yield self._running.pop(slot).outcome()
                elif report.steps == 0:
                    self._running[slot].check_sizes(report)
            for loss in losses:
                yield from self._retry(loss)
            batches: dict[PolicyConfig, dict[int, Report]] = defaultdict(dict)
            for slot, report in reports.items():
                if slot in self._running:
                    batches[self._running[slot].policy_config][slot] = report
            self._fill()
            for policy_config, batch in batches.items():
                yield from self._decide(policy_config, batch)

    def _fill(self) -> None:
        for slot in range(self._slots):
            if self._waiting and slot not in self._running:
                policy_config = self._plan.policy_configs[self._waiting[0][:2]]
                if (
                    sum(r.policy_config.policy is policy_config.policy for r in self._running.values())
                    == policy_config.policy.max_slots
                ):
                    return
                episode = self._waiting.popleft()
                self._running[slot] = _Running(episode, policy_config)
                self._workers.send(slot, job_for(self._plan, episode))

    def _retry(self, loss: Loss) -> Iterator[Outcome]:
        for slot in loss.slots:
            if running := self._running.pop(slot, None):
                self._crashes[running.episode] += slot == loss.culprit
                if self._crashes[running.episode] < ATTEMPTS:
                    self._waiting.appendleft(running.episode)
                else:
                    yield running.outcome(f"{loss.reason} ({ATTEMPTS} attempts)")

    def _decide(self, policy_config: PolicyConfig, reports: dict[int, Report]) -> Iterator[Outcome]:
        """Send these slots their next actions. A tracker must see every frame, so it gets them one by one."""
        asking = [slot for slot in reports if not len(self._running[slot].queued)]
        try:
            self._observe(policy_config, reports)
        except NothingFound as error:
            # The method failed, not the run. Left out as errors, its hardest scenes would raise its score.
            for slot in (blind := {slot for slot, _ in error.streams}):
                yield self._running.pop(slot).outcome(not_found=str(error))
            if others := {slot: report for slot, report in reports.items() if slot not in blind}:
                yield from self._decide(policy_config, others)
            return
        except Exception as error:
            yield from (self._running.pop(slot).outcome(f"Perception failed: {_words(error)}") for slot in reports)
            return
        for slot, answer in zip(asking, self._ask(policy_config, asking, reports), strict=True):
            try:
                self._running[slot].queued = _chunk(answer, reports[slot].action_size)
            except CanonError as error:
                yield self._running.pop(slot).outcome(str(error))
        for slot in reports.keys() & self._running.keys():
            running = self._running[slot]
            now, running.queued = np.split(
                running.queued, [1 if policy_config.canonicalizer.tracks else len(running.queued)]
            )
            self._workers.send(slot, now)

    def _observe(self, policy_config: PolicyConfig, reports: dict[int, Report]) -> None:
        """Add what these reports bring to their slots' histories."""
        rows = [(slot, sight) for slot, report in reports.items() for sight in report.sights]
        observations = [dict(sight.robot) for _, sight in rows]
        if not policy_config.policy.blind:
            canonicalizer, frame, slots = (
                policy_config.canonicalizer,
                stack([sight.frame for _, sight in rows]),
                [slot for slot, _ in rows],
            )
            with nullcontext() if canonicalizer.large else self._beside_workers():
                seen = canonicalizer.perceive(frame, slots, [reports[slot].steps == 0 for slot in slots])
            for row, (slot, images) in enumerate(zip(slots, canonicalizer.draw(seen), strict=True)):
                observations[row] |= to_observation({"image": images}, canonicalizer.cameras)
                if canonicalizer.predicts_masks:
                    self._running[slot].overlaps += overlaps(seen["labels"][row], frame["labels"][row])
        for (slot, _), observation in zip(rows, observations, strict=True):
            self._running[slot].remember(observation)

    def _ask(self, policy_config: PolicyConfig, slots: list[int], reports: dict[int, Report]) -> list[Any]:
        if not slots:
            return []
        contexts = [
            StepContext(slot, self._running[slot].episode.seed, reports[slot].steps, reports[slot].instruction)
            for slot in slots
        ]
        histories = [self._running[slot].history for slot in slots]
        try:
            batch = stack([stack(history) if len(history) > 1 else history[0] for history in histories])
            answers = list(policy_config.policy.predict(batch, contexts))
            if len(answers) != len(slots):
                raise InputError(f"It gave {len(answers)} answers for a batch of {len(slots)}.")
        except Exception as error:
            return [error] * len(slots)
        return answers

    def _beside_workers(self) -> Any:
        if "torch" not in sys.modules:
            return nullcontext()
        from canon_gym.learning.runtime import at_most_threads

        return at_most_threads(self._spare_cores)


def _chunk(answer: Any, size: int) -> np.ndarray:
    """A policy's answer as (steps, action size)."""
    if isinstance(answer, BaseException):
        raise CanonError(f"The policy failed: {_words(answer)}{_place(answer)}")
    try:
        chunk = np.array(answer, np.float64, ndmin=2)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CanonError(f"The policy returned something other than numbers: {_words(error)}") from error
    if chunk.ndim != 2 or chunk.shape[1] != size or not len(chunk):
        raise CanonError(f"The policy returned shape {np.shape(answer)}. Valid: ({size},) or (steps, {size}).")
    if not np.isfinite(chunk).all():
        raise CanonError("The policy returned NaN or inf.")
    return chunk


def _place(error: BaseException) -> str:
    """The last line that is neither ours nor a library's, since an episode's record holds no traceback."""
    ours = Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not (path := Path(frame.filename)).is_relative_to(ours) and "site-packages" not in path.parts:
            return f" (at {path.name}:{frame.lineno})"
    return ""


def _words(error: BaseException) -> str:
    return (str(error) if isinstance(error, CanonError) else f"{type(error).__name__}: {error}")[:1000]

"""Roll out episodes: simulators in worker processes; perception and policies here, batched where that is safe."""

import hashlib
import sys
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canon_gym.envs.simulator import Stage
from canon_gym.errors import CanonError, InputError
from canon_gym.evaluation.plan import Episode, Plan, PolicyConfig
from canon_gym.evaluation.worker import Job, Report
from canon_gym.evaluation.workers import SIMULATOR_FAILED, Loss, Workers
from canon_gym.frames import stack, to_observation
from canon_gym.ood_variants import Shift
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.scores import MASKS, iou, overlaps, with_roles
from canon_gym.policies.policy import (
    BadAction,
    Expert,
    Misconfigured,
    Policy,
    StepContext,
    Unreachable,
    as_actions,
    seed_step,
)
from canon_gym.policies.remote import RemotePolicy

ATTEMPTS = 3
"""An episode that takes its worker down this many times is lost."""
PERCEPTION_FAILED = "Perception failed"

History = list[dict[str, np.ndarray]]
"""A slot's last `observed_frames` observations."""


class Outcome(NamedTuple):
    record: dict[str, Any]
    """A line of episodes.jsonl."""
    actions: np.ndarray | None


class _Decision(NamedTuple):
    state: np.ndarray
    chunk: np.ndarray


class BatchFailed(Exception):
    """A whole batch failed, and any of its episodes may be the cause."""


@dataclass
class _Running:
    episode: Episode
    config: PolicyConfig
    decisions: list[_Decision]
    """Of a policy that may carry state. They outlive a worker, so that no step is asked of it twice."""
    decided: int = 0
    report: Report | None = None
    queued: np.ndarray = field(default_factory=lambda: np.empty(0))
    history: History = field(default_factory=list)
    awaited: Future | None = None
    """A server's answer that is under way."""

    def __post_init__(self) -> None:
        self.masks = with_roles(MASKS, self.config.task.roles)
        self.overlaps = np.zeros((len(self.masks), 2), int)

    def remember(self, observation: dict[str, np.ndarray]) -> None:
        earlier = self.history or [observation] * self.config.policy.observed_frames
        self.history = [*earlier[1:], observation]

    def check_sizes(self, report: Report) -> None:
        found = {"state": len(report.observations[0].robot["state"]), "action": report.action_size}
        for name, size in (self.config.policy.sizes or {}).items():
            if size != found[name]:
                raise InputError(
                    f"The {name} of {self.episode.policy} has {size} values, and that of {self.episode.task} has "
                    f"{found[name]}. Train it on demonstrations of this task."
                )

    def outcome(self, error: str | None = None, lost: bool = False, **more: str) -> Outcome:
        report, episode, task = self.report, self.episode, self.config.task
        record = {
            "env_id": task.env_id(episode.variant if episode.variant in task.presets else "ID"),
            **episode._asdict(),
            "success": report is not None and report.stage == Stage.DONE,
            "steps": report.steps if report else 0,
            "init_hash": report.init_hash if report else None,
            "error": error,
            "lost": lost,
            "stage": (report.stage if report else Stage.NONE).name.lower(),
            **{f"iou_{mask}": value for mask, value in iou(self.overlaps, self.masks).items()},
            "oracle": self.config.oracle,
            **more,
        }
        if self.config.may_carry_state:
            chunks = b"".join(decision.chunk.tobytes() for decision in self.decisions)
            record["actions_hash"] = hashlib.sha256(chunks).hexdigest()[:16] if chunks else None
        if report and report.instruction != task.instruction:
            record["instruction"] = report.instruction
        return Outcome(record, report.actions if report else None)


def job_for(config: PolicyConfig, shifts: tuple[Shift, ...], seed: int, horizon: int) -> Job:
    # Beside predicted masks the true ones are rendered too, to score them. The policy does not get those.
    truth = ("labels",) if config.canonicalizer.predicts_masks else ()
    return Job(
        config.task, shifts, seed, horizon, config.env.for_simulator(),
        () if config.policy.blind else config.canonicalizer.reads + truth,
        isinstance(config.policy, Expert), int(config.policy.observed_frames),
    )  # fmt: skip


def episode_job(plan: Plan, episode: Episode) -> Job:
    shifts = plan.shifts[episode.task][episode.variant]
    return job_for(plan.policy_configs[episode[:2]], shifts, episode.seed, plan.horizon(episode.task))


class Rollouts:
    """Which episode is in which slot. Of the policies without `parallel_episodes`, one episode runs at a time."""

    def __init__(self, plan: Plan, slots: int, cores: int) -> None:
        processes = slots if any(task.adapter.exclusive for task in plan.tasks.values()) else min(slots, cores)
        self._plan, self._slots, self._spare_cores = plan, slots, cores - processes
        self.workers = Workers(processes, slots, plan.request.timeout)
        self._waiting: deque[Episode] = deque()
        self._running: dict[int, _Running] = {}
        self._crashes: Counter[Episode] = Counter()
        self._decisions: dict[Episode, list[_Decision]] = {}
        self._unbatched: set[Episode] = set()

    def close(self) -> None:
        self.workers.close()

    def run(self, episodes: Iterable[Episode]) -> Generator[Outcome, None, None]:
        """Start them in this order, and yield each one's outcome once, as it ends."""
        self._waiting.extend(episodes)
        while self._waiting or self._running:
            self._fill()
            reports, losses = self.workers.receive()
            for slot, report in reports.items():
                self._running[slot].report = report
                if report.over:
                    if isinstance(policy := self._running[slot].config.policy, RemotePolicy):
                        policy.end_episode(slot, report.stage == Stage.DONE, report.steps)
                    yield self._running.pop(slot).outcome()
                elif report.steps == 0:
                    self._running[slot].check_sizes(report)
            for loss in losses:
                yield from self._retry(loss)
            for slot, running in list(self._running.items()):
                if running.report and running.awaited and running.awaited.done():
                    answer, running.awaited = running.awaited.result(), None
                    yield from self._execute(slot, _chunk(answer, running.report.action_size))
            batches: dict[tuple[PolicyConfig, int | None], dict[int, Report]] = defaultdict(dict)
            for slot, report in reports.items():
                if slot in self._running:
                    running = self._running[slot]
                    batches[running.config, slot if running.episode in self._unbatched else None][slot] = report
            self._fill()
            for (config, _), batch in batches.items():
                try:
                    yield from self._decide(config, batch)
                except BatchFailed:
                    self._restart_unbatched(batch)

    def _fill(self) -> None:
        for slot in range(self._slots):
            if self._waiting and slot not in self._running:
                config = self._plan.policy_configs[self._waiting[0][:2]]
                # One task's models are in memory at a time.
                if any(running.config.task is not config.task for running in self._running.values()):
                    return
                # Whatever their names, two such policies may share state.
                if not config.policy.parallel_episodes and any(
                    not running.config.policy.parallel_episodes for running in self._running.values()
                ):
                    return
                episode = self._waiting.popleft()
                self._running[slot] = _Running(episode, config, self._decisions.pop(episode, []))
                self.workers.send(slot, episode_job(self._plan, episode))

    def _retry(self, loss: Loss) -> Iterator[Outcome]:
        for slot in loss.slots:
            if running := self._running.pop(slot, None):
                self._crashes[running.episode] += slot == loss.culprit
                if self._crashes[running.episode] < ATTEMPTS:
                    self._decisions[running.episode] = running.decisions
                    self._waiting.appendleft(running.episode)
                else:
                    yield running.outcome(f"{loss.reason} ({ATTEMPTS} attempts)", lost=True)

    def _restart_unbatched(self, slots: Iterable[int]) -> None:
        """So that an error fails only the episode that causes it."""
        for slot in slots:
            if running := self._running.pop(slot, None):
                self._unbatched.add(running.episode)
                self._waiting.appendleft(running.episode)

    def _decide(self, config: PolicyConfig, reports: dict[int, Report]) -> Iterator[Outcome]:
        """Send these slots their next actions. A tracker must see every frame, so it gets them one by one."""
        try:
            self._observe(config, reports)
        except NothingFound as error:
            # The method failed, not the run.
            for slot in (failed := {slot for slot, _ in error.streams}):
                yield self._running.pop(slot).outcome(not_found=str(error))
            if others := {slot: report for slot, report in reports.items() if slot not in failed}:
                yield from self._decide(config, others)
            return
        except Exception as error:
            if len(reports) > 1:
                raise BatchFailed from error
            # The user's own model is part of the method under test. Ours is part of the infrastructure.
            message = f"{PERCEPTION_FAILED}: {_words(error)}{_place(error)}"
            yield self._running.pop(next(iter(reports))).outcome(message, lost=not config.user_models)
            return
        asking = {slot: report for slot, report in reports.items() if not len(self._running[slot].queued)}
        if asking and isinstance(config.policy, RemotePolicy) and config.policy.parallel_episodes:
            # The other episodes go on meanwhile, and so come to share the server's next batch.
            for slot, future in zip(asking, config.policy.submit(*self._question(asking)), strict=True):
                self._running[slot].awaited = future
                future.add_done_callback(lambda _: self.workers.wake())
        else:
            for slot, answer in zip(asking, self._answers(config, asking), strict=True):
                yield from self._execute(slot, answer)
        for slot in reports.keys() - asking.keys():
            self._send_queued(slot)

    def _execute(self, slot: int, answer: np.ndarray | BaseException) -> Iterator[Outcome]:
        running = self._running[slot]
        if isinstance(answer, Misconfigured):
            raise answer
        if isinstance(answer, BaseException):
            yield self._running.pop(slot).outcome(_message(answer, running), isinstance(answer, Unreachable))
            return
        if running.config.may_carry_state and running.decided == len(running.decisions):
            running.decisions.append(_Decision(running.history[-1]["state"], answer))
        running.queued, running.decided = answer, running.decided + 1
        self._send_queued(slot)

    def _send_queued(self, slot: int) -> None:
        running = self._running[slot]
        count = 1 if running.config.canonicalizer.tracks else len(running.queued)
        now, running.queued = np.split(running.queued, [count])
        self.workers.send(slot, now)

    def _observe(self, config: PolicyConfig, reports: dict[int, Report]) -> None:
        """Add what these reports bring to their slots' histories."""
        rows = [(slot, raw) for slot, report in reports.items() for raw in report.observations]
        slots, observations = [slot for slot, _ in rows], [dict(raw.robot) for _, raw in rows]
        if not config.policy.blind:
            canonicalizer, frame = config.canonicalizer, stack([raw.frame for _, raw in rows])
            first, texts = [reports[slot].steps == 0 for slot in slots], [reports[slot].target_text for slot in slots]
            with nullcontext() if canonicalizer.large else self._beside_workers():
                seen = canonicalizer.perceive(frame, slots, first, texts)
            shown = to_observation(canonicalizer.outputs(seen), canonicalizer.cameras, axis=1)
            for row, running in enumerate(self._running[slot] for slot in slots):
                observations[row] |= {key: values[row] for key, values in shown.items()}
                if canonicalizer.predicts_masks:
                    running.overlaps += overlaps(seen["labels"][row], frame["labels"][row], running.masks)
        for slot, observation in zip(slots, observations, strict=True):
            self._running[slot].remember(observation)

    def _answers(self, config: PolicyConfig, reports: dict[int, Report]) -> list[np.ndarray | BaseException]:
        if not reports:
            return []
        first = self._running[slot := next(iter(reports))]
        if first.decided < len(first.decisions):
            state, chunk = first.decisions[first.decided]
            if np.array_equal(state, first.history[-1]["state"]):
                return [chunk]
            return [Unreachable(f"{SIMULATOR_FAILED}, and the episode did not repeat in the next one.")]
        return ask(config.policy, *self._question(reports), reports[slot].action_size)

    def _question(self, reports: dict[int, Report]) -> tuple[dict[str, np.ndarray], list[StepContext]]:
        contexts = [
            StepContext(slot, self._running[slot].episode.seed, report.steps, report.instruction)
            for slot, report in reports.items()
        ]
        return batch_of([self._running[slot].history for slot in reports]), contexts

    def _beside_workers(self) -> Any:
        if "torch" not in sys.modules:
            return nullcontext()
        from canon_gym.learning.runtime import at_most_threads

        return at_most_threads(self._spare_cores)


def batch_of(histories: Sequence[History]) -> dict[str, np.ndarray]:
    return stack([stack(history) if len(history) > 1 else history[0] for history in histories])


def ask(
    policy: Policy, batch: dict[str, np.ndarray], contexts: list[StepContext], size: int
) -> list[np.ndarray | BaseException]:
    """For each row a chunk (steps, action size), or what went wrong."""
    if not policy.parallel_episodes:
        seed_step(contexts[0])
    try:
        answers = policy.predict(batch, contexts)
        if isinstance(answers, tuple) or len(answers) != len(contexts):
            raise BadAction(
                f"predict returned a {type(answers).__name__} of {len(answers)} for a batch of {len(contexts)}. "
                "Return the actions alone: a list, array or tensor with an entry for each row."
            )
        return [_chunk(answer, size) for answer in answers]
    except (Exception, SystemExit) as error:
        if len(contexts) > 1:
            raise BatchFailed from error
        return [error]


def _chunk(answer: Any, size: int) -> np.ndarray | BaseException:
    if isinstance(answer, BaseException):
        return answer
    try:
        actions = as_actions(answer)
    except BadAction as error:
        return error
    chunk = np.atleast_2d(actions)
    if chunk.ndim != 2 or chunk.shape[1] != size or not len(chunk):
        cure = " Remove the batch axis." if chunk.ndim == 3 and len(chunk) == 1 else ""
        return BadAction(f"The policy returned shape {actions.shape}. Valid: ({size},) or (steps, {size}).{cure}")
    return chunk if np.isfinite(chunk).all() else BadAction("The policy returned NaN or inf.")


def _message(error: BaseException, running: _Running) -> str:
    if isinstance(error, BadAction | Unreachable):
        return str(error)
    message = f"The policy failed: {_words(error)}{_place(error)}"
    if not running.decided and isinstance(error, TypeError | KeyError | AttributeError | RuntimeError):
        given = ", ".join(
            f"{key} {value.dtype} {value.shape[1:]}" for key, value in batch_of([running.history]).items()
        )
        message += f". An observation is a dict of NumPy arrays: {given}."
        message += " If your network takes other input, wrap it in a function that converts them."
    return message


def _place(error: BaseException) -> str:
    """The last line that is neither ours nor a library's, since an episode's record holds no traceback."""
    ours = Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not (path := Path(frame.filename)).is_relative_to(ours) and "site-packages" not in path.parts:
            return f" (at {path.name}:{frame.lineno})"
    return ""


def _words(error: BaseException) -> str:
    text = str(error) if isinstance(error, CanonError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:1000]

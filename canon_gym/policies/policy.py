"""What the evaluator asks of a policy."""

import inspect
from collections.abc import Mapping, Sequence, Set
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from canon_gym.config import POLICY_KEYWORDS
from canon_gym.envs.task import Task
from canon_gym.errors import CanonError, InputError, one_of, whole_number
from canon_gym.seeding import Stream, seed_global_streams, stream

MAX_OBSERVED_FRAMES = 16
SETTINGS = ("observed_frames", "parallel_episodes")
"""What any policy may declare, besides `POLICY_KEYWORDS`."""


class BadAction(CanonError):
    """A policy returned something that is no action."""


class Unreachable(CanonError):
    """A policy could not be asked, which is no failure of its own."""


class Misconfigured(InputError):
    """An answer shows that a policy's options are wrong. That ends the run, since no episode would mean anything."""


class StepContext(NamedTuple):
    """Whose observation a row of a batch is. `step == 0` starts an episode in that slot."""

    slot: int
    seed: int
    step: int
    instruction: str


class Policy:
    """Set its fields as keywords, or as attributes of a subclass. So may `POLICY_KEYWORDS` be, such as `view`."""

    inputs: Mapping[str, Any] = MappingProxyType({})
    """What it was trained on, where that is known, by `POLICY_KEYWORDS`."""
    about: Mapping[str, Any] = MappingProxyType({})
    """For the record. A checkpoint's has a "fingerprint": a hash of all that affects its actions."""
    blind: bool = False
    """It reads `state` alone, so nothing is rendered for it."""
    parallel_episodes: bool = False
    """No episode's actions depend on another episode, so several may run at once, in any order."""
    observed_frames: int = 1
    """Above 1, each entry of a batch is (N, observed_frames, ...): consecutive steps that end with the present one.
    Steps before an episode's start repeat its first."""
    sizes: Mapping[str, int] | None = None
    """The lengths of its "state" and its "action", where they are known. A task with others is refused."""

    def __init__(self, **fields: Any) -> None:
        self.inputs, self.about = dict(self.inputs), dict(self.about)
        for name, value in fields.items():
            setattr(self, one_of("field of a Policy", name, [*Policy.__annotations__, *POLICY_KEYWORDS]), value)

    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[Any]:
        """For each row, an action (A,), a chunk (T, A) to be executed whole, or the exception that it raised."""
        raise NotImplementedError

    def close(self) -> None:
        """Release connections."""

    def check(self) -> None:
        """Refuse settings that cannot be honoured."""
        whole_number("observed_frames", self.observed_frames, 1, MAX_OBSERVED_FRAMES)
        for name in ("blind", "parallel_episodes"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")


class Expert(Policy):
    """Stands for the task's scripted expert, which reads the true state and so runs beside the simulator."""

    blind = parallel_episodes = True


def declared_inputs(owner: Any) -> dict[str, Any]:
    """Its attributes that are named as `POLICY_KEYWORDS`, of whatever type. None declares nothing."""
    found = {key: value for key in POLICY_KEYWORDS if (value := getattr(owner, key, None)) is not None}
    if not _has_names(found.get("channels")):
        found.pop("channels", None)  # Such as a network's widths.
    for key, value in found.items():
        # `masks = segment` in a class body makes a method of a function that has no `self`.
        if inspect.ismethod(value) and not inspect.signature(value).parameters:
            found[key] = value.__func__
    return found


def _has_names(value: Any) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list | tuple | Set) and any(isinstance(each, str) for each in value)
    )


def as_actions(answer: Any) -> np.ndarray:
    """A float64 copy of a policy's answer for one observation."""
    # Taken as rows, (mean, log_std) would pass for a chunk of two actions.
    several = isinstance(answer, tuple) and not all(isinstance(p, tuple | list) or _is_number(p) for p in answer)
    if several or answer is None or isinstance(answer, Mapping):
        raise BadAction(
            f"The policy returned {_kind(answer)}. Return the action alone, such as the first part of a tuple: "
            "an array, tensor or list of shape (A,), or (steps, A) for a chunk."
        )
    try:
        return np.array(_untracked(answer), np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadAction(f"The policy returned {_kind(answer)}, which is no array of numbers: {error}") from error


def _is_number(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "ndim", None) == 0


def _kind(answer: Any) -> str:
    if isinstance(answer, tuple):
        return f"a tuple ({', '.join(type(part).__name__ for part in answer[:4])}{', ...' if answer[4:] else ''})"
    return "None" if answer is None else f"a {type(answer).__name__}"


def _untracked(value: Any) -> Any:
    """Tensors may need gradients, lie on a GPU, or be of a type that NumPy lacks."""
    if isinstance(value, list | tuple):
        return [_untracked(part) for part in value]
    return value.detach().cpu().double().numpy() if hasattr(value, "detach") else value


def seed_step(context: StepContext) -> None:
    """Seed the global streams from the episode and the step."""
    seed_global_streams(int(stream(context.seed, Stream.POLICY, context.step).integers(2**32)))


def noise_for(contexts: Sequence[StepContext], shape: tuple[int, ...]) -> np.ndarray:
    """Gaussian noise, (N, *shape), that depends on each row's episode and step and not on the batch."""
    return np.stack(
        [stream(context.seed, Stream.POLICY, context.step).standard_normal(shape, np.float32) for context in contexts]
    )


def check_batch(batch: Mapping[str, np.ndarray], wanted: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse observations of another shape than the policy was trained on, which a network might take in silence."""
    for key, shape in wanted.items():
        values = batch.get(key)
        if values is None or values.shape[1:] != shape or (key != "state" and values.dtype != np.uint8):
            found = "nothing" if values is None else f"{values.dtype} {values.shape[1:]}"
            raise InputError(f"This policy reads {key} of shape {shape}, images as uint8, and was given {found}.")


def check_scene(name: str, scene: str, task: Task | None) -> None:
    if task is not None and scene != task.scene:
        raise InputError(
            f"{name} was trained on the scene {scene!r}, and {task.name} is {task.scene!r}. "
            f"Train a policy on demonstrations of {task.env_id('ID')}."
        )

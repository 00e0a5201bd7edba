"""The user's own policy: a function of one observation, or an object with `predict_action_chunk`."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.errors import InputError
from canon_gym.policies.policy import INPUTS, Policy, StepContext
from canon_gym.seeding import Stream, seed_global_streams, stream


class UserPolicy(Policy):
    """An object with `reset` has a memory, so no two running episodes share one.

    With a `factory`, each slot gets its own. Without, the one object plays one episode at a time.
    """

    def __init__(self, first: Any, factory: Callable[[], Any] | None = None) -> None:
        if not (callable(first) or hasattr(first, "predict_action_chunk")) or isinstance(first, type):
            raise InputError(
                f"{first!r} is not a policy. Valid: a function from an observation to an action, an object with "
                "predict_action_chunk(observation), or an instance of canon_gym.policies.policy.Policy."
            )
        declared = {key: value for key, kind in INPUTS.items() if isinstance(value := getattr(first, key, None), kind)}
        super().__init__(inputs=declared, observed_frames=getattr(first, "observed_frames", 1))
        self._remembers, self._factory = hasattr(first, "reset"), factory
        self._first, self._spare = first, [first]
        self._players: dict[int, Any] = {}
        if self._remembers:
            second = factory() if factory else first
            self._spare.append(second)
            self.max_slots = 1 if second is first else None

    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[Any]:
        answers = []
        for row, context in enumerate(contexts):
            try:
                answers.append(self._act({key: values[row] for key, values in batch.items()}, context))
            except (Exception, SystemExit) as error:
                answers.append(error)
        return answers

    def _act(self, observation: dict[str, np.ndarray], context: StepContext) -> Any:
        player = self._first
        if self._factory and self._remembers and self.max_slots is None:
            if context.slot not in self._players:
                self._players[context.slot] = self._spare.pop() if self._spare else self._factory()
            player = self._players[context.slot]
        seed_global_streams(int(stream(context.seed, Stream.POLICY, context.step).integers(2**32)))
        if self._remembers and context.step == 0:
            wanted = inspect.signature(player.reset).parameters
            player.reset(**{key: getattr(context, key) for key in ("seed", "instruction") if key in wanted})
        action = getattr(player, "predict_action_chunk", player)(observation)
        # Copied, since a shared player may write its next answer into the same array.
        return np.array(action.detach().cpu() if hasattr(action, "detach") else action)


def from_factory(spec: str) -> Policy:
    """`module:factory`, where `factory()` returns the policy."""
    try:
        factory = pkgutil.resolve_name(spec)
        made = factory()
    except Exception as error:
        raise InputError(
            f"The policy {spec!r} does not load: {type(error).__name__}: {error}. It must name an importable "
            "module and, in it, a function without arguments that returns the policy."
        ) from error
    policy = made if isinstance(made, Policy) else UserPolicy(made, factory)
    if source := getattr(sys.modules[spec.partition(":")[0]], "__file__", None):
        policy.about = {**policy.about, "module_sha256": hashlib.sha256(Path(source).read_bytes()).hexdigest()}
    return policy

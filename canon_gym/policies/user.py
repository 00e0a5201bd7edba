"""The user's own policy: a function of one observation, or an object with `predict_action_chunk`."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.config import POLICY_KEYWORDS
from canon_gym.errors import InputError, one_of
from canon_gym.policies.policy import SETTINGS, Policy, StepContext, as_actions, declared_inputs, seed_step
from canon_gym.policies.sb3 import adapted

_RESET_ARGUMENTS = ("seed", "instruction")


class UserPolicy(Policy):
    """One object runs every episode, one after another, unless it declares `parallel_episodes`.

    If it does, and has a memory that `reset` clears, `factory` builds one for each slot.
    """

    def __init__(self, first: Any, factory: Callable[[], Any] | None = None) -> None:
        first = adapted(first)
        if isinstance(first, type):
            raise InputError(f"{first.__name__} is a class, not a policy. Pass an instance: {first.__name__}().")
        if not (callable(first) or hasattr(first, "predict_action_chunk")):
            raise InputError(
                f"This {type(first).__name__} is not a policy. Valid: a function or method from an observation to an "
                "action, such as model.act; an object with __call__ or predict_action_chunk(observation); or an "
                "instance of canon_gym.policies.policy.Policy."
            )
        super().__init__(
            inputs={key: value for owner in [*_owners(first)][::-1] for key, value in declared_inputs(owner).items()},
            observed_frames=_attribute(first, "observed_frames", 1),
            parallel_episodes=_attribute(first, "parallel_episodes", False),
        )
        self._factory, self._instances = factory, {0: first}
        _check_call(first)
        _check_eval_mode(first)
        if (reset := _attribute(first, "reset")) is not None:
            _check_reset(reset)
        self._remembers = reset is not None

    def check(self) -> None:
        super().check()
        if self.parallel_episodes and self._remembers:
            first = self._instances[0]
            second = self._instance(1) if self._factory else first
            if _attribute(second, "reset") == _attribute(first, "reset"):
                raise InputError(
                    "It has reset() and parallel_episodes, so each running episode needs an object of its own. Pass "
                    'it as "module:factory", where factory() builds a new one, or leave parallel_episodes out.'
                )

    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[Any]:
        answers: list[Any] = []
        for row, context in enumerate(contexts):
            try:
                answers.append(self._act({key: values[row] for key, values in batch.items()}, context))
            except (Exception, SystemExit) as error:
                answers.append(error)
        return answers

    def _instance(self, slot: int) -> Any:
        if not (self._factory and self._remembers and self.parallel_episodes):
            return self._instances[0]
        if slot not in self._instances:
            self._instances[slot] = adapted(self._factory())
        return self._instances[slot]

    def _act(self, observation: dict[str, np.ndarray], context: StepContext) -> np.ndarray:
        instance = self._instance(context.slot)
        seed_step(context)
        if self._remembers and context.step == 0:
            reset = _attribute(instance, "reset")
            reset(**_reset_arguments(reset, context))
        # Copied at once, since it may write its next answer into the same array.
        return as_actions(getattr(instance, "predict_action_chunk", instance)(observation))


def _owners(policy: Any) -> Iterator[Any]:
    """The policy and what it wraps, outermost first: a method's object, or a partial's or decorator's function."""
    yield policy
    if inspect.ismethod(policy):
        yield policy.__self__
    elif isinstance(policy, partial):
        yield from _owners(policy.func)
        if policy.args and any(m is policy.func for _, m in inspect.getmembers_static(type(policy.args[0]))):
            yield policy.args[0]
    elif inspect.isfunction(policy) and hasattr(policy, "__wrapped__"):
        yield from _owners(policy.__wrapped__)


def _attribute(policy: Any, name: str, default: Any = None) -> Any:
    return next((value for owner in _owners(policy) if (value := getattr(owner, name, None)) is not None), default)


def _reset_arguments(reset: Callable[..., Any], context: StepContext) -> dict[str, Any]:
    return {key: getattr(context, key) for key in _RESET_ARGUMENTS if key in inspect.signature(reset).parameters}


def _check_call(policy: Any) -> None:
    call = getattr(policy, "predict_action_chunk", policy)
    if (torch := sys.modules.get("torch")) and type(call).__call__ is torch.nn.Module.__call__:
        call = call.forward
    try:
        inspect.signature(call, follow_wrapped=False).bind({})
    except ValueError:
        pass  # Compiled code has no signature.
    except TypeError as error:
        raise InputError(
            f"A policy is called with one observation, a dict of NumPy arrays, and this one cannot be: {error}. "
            'Wrap it in a function that picks its arguments, such as observation["agentview_image"] and '
            'observation["state"].'
        ) from error


def _check_reset(reset: Any) -> None:
    try:
        inspect.signature(reset).bind(**_reset_arguments(reset, StepContext(0, 0, 0, "")))
    except TypeError as error:
        raise InputError(
            f"A policy's reset must be a method that takes seed, instruction, both or neither: {error}."
        ) from error


def _check_eval_mode(policy: Any) -> None:
    """A network in training mode acts otherwise than it was trained to, and its batch norms learn from the test."""
    if (torch := sys.modules.get("torch")) is None:
        return
    for network in (owner for owner in _owners(policy) if isinstance(owner, torch.nn.Module)):
        for name, layer in network.named_modules():
            drops = isinstance(layer, torch.nn.modules.dropout._DropoutNd) and layer.p > 0
            if layer.training and (drops or getattr(layer, "track_running_stats", False)):
                raise InputError(
                    f"The {type(layer).__name__} {name!r} of {type(network).__name__} is in training mode. Call "
                    ".eval() on the network. If that mode is meant, call the network from a class of your own."
                )


def from_factory(spec: str, options: Mapping[str, Any]) -> tuple[Policy, dict[str, Any]]:
    """`module:factory`, where `factory(**arguments)` returns the policy; and the options that are left to declare.

    An option is an argument if the factory takes it. One that is also a declaration, such as `view`, is both.
    """
    with _loading(spec):
        factory = pkgutil.resolve_name(spec)
        parameters = inspect.signature(factory).parameters.values() if options else ()
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    declared = {key: value for key, value in options.items() if key in (*POLICY_KEYWORDS, *SETTINGS)}
    arguments = {key: value for key, value in options.items() if key in named or key not in declared}
    if not any(each.kind == each.VAR_KEYWORD for each in parameters):
        for key in arguments:
            one_of(f"option of {spec}", key, dict.fromkeys([*named, *POLICY_KEYWORDS, *SETTINGS]))
    build = partial(factory, **arguments)
    with _loading(spec):
        made = build()
    policy = made if isinstance(made, Policy) else UserPolicy(made, build)
    # What a factory function declares holds for what it makes.
    if inspect.isfunction(factory):
        policy.inputs = {**declared_inputs(factory), **policy.inputs}
        vars(policy).update({key: vars(factory)[key] for key in SETTINGS if key in vars(factory)})
    if source := getattr(sys.modules[spec.partition(":")[0]], "__file__", None):
        policy.about = {**policy.about, "module_sha256": hashlib.sha256(Path(source).read_bytes()).hexdigest()}
    if arguments:
        policy.about = {**policy.about, "arguments": arguments}
    known = {**policy.inputs, **declared_inputs(policy), **{key: getattr(policy, key) for key in SETTINGS}}
    return policy, {key: value for key, value in declared.items() if key not in arguments or known.get(key) != value}


@contextmanager
def _loading(spec: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"The policy {spec!r} does not load: {type(error).__name__}: {error}. It must name an importable "
            "module and, in it, a function that returns the policy: mine:make for make() in mine.py, or "
            "'mine:make?path=a.pt' for make(path=\"a.pt\")."
        ) from error

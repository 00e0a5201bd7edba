"""LIBERO's reset without its rebuilding of the model, and the random stream that each evaluation loop has for it.

An initial state holds joints alone. The reset before it places the fixtures, such as cabinets and stoves, from NumPy's
global stream. So the scene of an episode depends on the loop's seed, and on the resets before it.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from canon_gym.config import EVAL_PROTOCOLS
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.errors import InputError

_ATTEMPTS = 100
_NO_CONTACTS = int(mujoco.mjtDisableBit.mjDSBL_CONTACT)


class _Before(NamedTuple):
    """What a reset takes over from those before it."""

    stream: Any
    builds: int
    """Of the model. Each leaves the env another sampler for every drawer and knob, and all of them sample."""


_sequences: dict[tuple[str, int], list[_Before]] = {}
"""By BDDL file and seed, for each episode so far. It is used within `global_streams_seeded`, which holds a lock."""


class Resets:
    def __init__(self, env: Any, compiled: mujoco.MjModel) -> None:
        self._env, self._model, self._compiled = env, env.sim.model._model, compiled
        self._joint_samplers = list(env.object_property_initializers)
        with contained_robosuite() as robosuite:
            self._crowded = robosuite.utils.errors.RandomizationError

    def at_random(self) -> None:
        """From the global stream as it is."""
        self._reset(_Before(np.random.get_state(), 0))  # noqa: NPY002

    def as_in(self, protocol: str, episode: int) -> None:
        """The reset that this project's loop makes for this episode."""
        seed, each_episode = EVAL_PROTOCOLS[protocol]
        if each_episode:
            self._reset(_Before(np.random.RandomState(seed + episode).get_state(), builds=2))
            return
        first = _Before(np.random.RandomState(seed).get_state(), builds=1)
        sequence = _sequences.setdefault((str(self._env.bddl_file_name), seed), [first])
        options, flags = self._model.opt, self._model.opt.disableflags
        options.disableflags = flags | _NO_CONTACTS  # They take most of a reset's time, and no sampler reads them.
        try:
            while len(sequence) <= episode:
                sequence.append(self._reset(sequence[-1]))
        finally:
            options.disableflags = flags
        after = self._reset(sequence[episode])
        if len(sequence) == episode + 1:
            sequence.append(after)

    def _reset(self, before: _Before) -> _Before:
        env = self._env
        np.random.set_state(before.stream)  # noqa: NPY002
        for builds in range(before.builds + 1, before.builds + 1 + _ATTEMPTS):
            for name in ("body_pos", "body_quat", "site_rgba"):
                getattr(self._model, name)[:] = getattr(self._compiled, name)
            env.object_property_initializers = self._joint_samplers * builds
            env.sim.reset()
            env.sim.forward()  # For the new simulation, and for its renderer. Each leaves the solver a warm start.
            env.sim.forward()
            try:
                env._reset_internal()
            except self._crowded:
                continue
            env.sim.forward()
            env.visualize(dict.fromkeys(env._visualizations, False))
            return _Before(np.random.get_state(), builds)  # noqa: NPY002
        raise InputError(f"LIBERO found no room for the objects of {env.bddl_file_name} in {_ATTEMPTS} attempts.")

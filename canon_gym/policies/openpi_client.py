"""The client of openpi's `WebsocketPolicyServer`, and of `canon-gym serve`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from canon_gym.policies import libero_inputs, wire
from canon_gym.policies.policy import Misconfigured, StepContext
from canon_gym.policies.remote import RemotePolicy, Session

METADATA_KEY = "canon_gym"
SHARED = ("inputs", "about", "blind", "observed_frames", "sizes", "parallel_episodes")
"""The fields of `Policy` that a server may give in its metadata, under `METADATA_KEY`."""
REPLAN_STEPS = 5


class OpenpiPolicy(RemotePolicy):
    """One connection serves all episodes, since the server answers one request at a time."""

    key_variable = "OPENPI_API_KEY"
    silence_hint = ", as a vla-eval server would not: that needs protocol=vla-eval or protocol=vla-eval-libero"

    def _handshake(self, session: Session) -> Any:
        metadata = self._receive(session)
        if not isinstance(metadata, bytes) or not isinstance(wire.unpack(metadata), dict):
            raise self._wrong_protocol("Check its address.")
        return metadata  # Unlike a dict of arrays, bytes can be compared.

    def _describe(self, metadata: Any) -> dict[str, Any]:
        if ours := metadata and wire.unpack(metadata).get(METADATA_KEY):
            if self._libero:
                raise self._wrong_protocol("It is canon-gym's, which prepares the inputs. Leave the option out.")
            vars(self).update({key: ours[key] for key in SHARED if key in ours})
            return {}
        if metadata or self._protocol.convention:  # A server that is down may be ours, which needs no convention.
            self.about = {"protocol": str(self._protocol)}
        if not self._libero:
            return {}
        self._executed = self._executed or REPLAN_STEPS
        self.parallel_episodes = True  # openpi's policies keep nothing between requests.
        return libero_inputs.inputs("openpi")

    def _request(self, observation: Mapping[str, np.ndarray], context: StepContext) -> dict[str, Any]:
        if self._libero:
            return libero_inputs.for_openpi(observation, context.instruction)
        return {**observation, "prompt": context.instruction, "seed": context.seed, "step": context.step}

    def _exchange(self, session: Session, request: dict[str, Any], context: StepContext) -> Any:
        self._send(session, wire.pack(request))
        if isinstance(reply := self._receive(session), str):  # The server sends its error as text, and hangs up.
            raise self._failure(reply)
        return wire.unpack(reply)

    def _to_execute(self, actions: Any) -> Any:
        if self._libero and (given := len(np.atleast_2d(actions))) < self._executed:
            raise Misconfigured(
                f"protocol={self._protocol} executes {self._executed} actions of each reply, and {self._address} gives "
                f"{given}. Set the option n_action_steps to at most {given}."
            )
        return super()._to_execute(actions)

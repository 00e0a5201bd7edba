"""The client of vla-eval's model servers. They keep an episode's state, and the rest of its chunk, by connection."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from websockets.exceptions import ConnectionClosed

from canon_gym.errors import InputError
from canon_gym.policies import libero_inputs, settings, wire
from canon_gym.policies.policy import Misconfigured, StepContext, as_actions
from canon_gym.policies.protocols import LIBERO, Protocol
from canon_gym.policies.remote import RemotePolicy, Session

PROTOCOL_VERSION = 1
LIBERO_PARAMS = dict.fromkeys(("send_wrist_image", "send_state", "quat_no_antipodal", "absolute_action"), False)
"""The keywords of vla-eval's `LIBEROBenchmark` that a server or an option may set, with their defaults."""
_EVAL_PROTOCOLS = {None: "openpi", 7: "openpi", 0: "openvla"}
"""By the `env_seed` that a server asks for. Its `seed` does not count, since vla-eval's configs override that."""
_LIBERO_ACTIONS: dict[str, tuple[str, ...]] = {
    "position": ("delta_xyz",),
    # GR00T's server says euler_xyz of LIBERO's own rotations.
    "rotation": ("axis_angle", "euler_xyz"),
    "gripper": ("binary_close_positive",),
}


class VlaEvalPolicy(RemotePolicy):
    """Each episode in flight has a connection of its own, so that the server can batch them."""

    def __init__(self, address: str, protocol: Protocol, timeout: float, options: dict[str, Any]) -> None:
        own = {key: options.pop(key) for key in LIBERO_PARAMS if key in options and protocol.convention == LIBERO}
        self._params, self._controller_chosen = settings.checked(own, LIBERO_PARAMS), "controller" in options
        super().__init__(address, protocol, timeout, options)

    def _handshake(self, session: Session) -> Any:
        self._say(session, "hello", {"harness_version": "canon_gym", "protocol_version": PROTOCOL_VERSION})
        reply = self._receive(session)
        message = wire.unpack(reply) if isinstance(reply, bytes) else None
        if not isinstance(message, dict) or message.get("type") != "hello":
            raise self._wrong_protocol("An openpi server needs protocol=openpi or protocol=openpi-libero.")
        if (version := message["payload"].get("protocol_version")) != PROTOCOL_VERSION:
            raise self._wrong_protocol(f"It speaks version {version}, not {PROTOCOL_VERSION}. Use vla-eval 0.8.")
        return message["payload"]

    def _describe(self, metadata: Any) -> dict[str, Any]:
        hello = metadata or {}
        asked = hello.get("observation_params", {})
        self.about = {"protocol": str(self._protocol), "server": hello}
        # Without batching there is little to gain, and some servers then keep one model state for all connections.
        self.parallel_episodes = bool(hello) and self._max_batch_size() > 1
        if not self._libero:
            if asked.get("absolute_action") and not self._controller_chosen:
                raise InputError(f"The actions of {self._address} are poses. Give the option controller=JSON for them.")
            return {}
        self._params = {key: asked.get(key, default) for key, default in LIBERO_PARAMS.items()} | self._params
        self.about["params"] = self._params
        self._check_libero(hello)
        cameras = [libero_inputs.SCENE, *([libero_inputs.WRIST] if self._params["send_wrist_image"] else [])]
        eval_protocol = _EVAL_PROTOCOLS[asked.get("env_seed")]
        return libero_inputs.inputs(eval_protocol, cameras=cameras, absolute=self._params["absolute_action"])

    def _check_libero(self, hello: Mapping[str, Any]) -> None:
        """Refuse what vla-eval only warns of."""
        valid, asked = dict(_LIBERO_ACTIONS), hello.get("observation_params", {})
        if self._params["absolute_action"]:
            valid["position"] = ("absolute_xyz", "delta_xyz")  # X-VLA's server says delta_xyz of its poses.
        for part, spec in hello.get("action_spec", {}).items():
            if spec["format"] not in (*valid.get(part, ()), "raw"):
                raise InputError(
                    f"{self._address} gives its {part} as {spec['format']}, and LIBERO takes "
                    f"{', '.join(forms[0] for forms in valid.values())}. Start the server with its LIBERO config."
                )
        if (seed := asked.get("env_seed")) not in _EVAL_PROTOCOLS:
            raise InputError(f"{self._address} asks for env_seed={seed}. Set it to 7 or 0 in its observation_params.")
        if steps := asked.get("max_steps"):
            raise InputError(
                f"{self._address} asks for max_steps={steps}, and a run has one limit for all policies. Remove that "
                "from the server's observation_params, and pass --max-steps."
            )

    def _max_batch_size(self) -> int:
        """From the server's HTTP route, which a proxy may not pass on."""
        url = urlsplit(self._address)
        kind = HTTPSConnection if url.scheme == "wss" else HTTPConnection
        with (
            suppress(OSError, HTTPException, ValueError, LookupError, TypeError),
            closing(kind(url.hostname or "", url.port, timeout=self._timeout)) as http,
        ):
            http.request("GET", f"{url.path.rstrip('/')}/config", headers=self._key.headers)
            return int(json.loads(http.getresponse().read(2**16))["config"]["max_batch_size"])
        return 1

    def _session(self, slot: int) -> Session:
        return self._sessions[slot if self.parallel_episodes else 0]

    def _request(self, observation: Mapping[str, np.ndarray], context: StepContext) -> dict[str, Any]:
        if self._libero:
            return libero_inputs.for_vla_eval(observation, context.instruction, self._params)
        request = {
            f"images[{key.removesuffix('_image')}]" if key.endswith("_image") else key: values
            for key, values in observation.items()
        }
        return {**request, "task_description": context.instruction}

    def _exchange(self, session: Session, request: dict[str, Any], context: StepContext) -> Any:
        if context.step == 0:
            self._end(session, {})
            self._say(session, "episode_start", {"task": self._task_info(context)})
            session.episode_began = time.monotonic()
        elif session.episode_began is None:
            raise ConnectionError("it no longer has this episode's state")
        self._say(session, "observation", request)
        reply = wire.unpack(self._receive(session))
        if reply["type"] == "error":
            raise self._failure(str(reply["payload"].get("error")))
        if (reply["type"], reply["seq"]) != ("action", session.messages):
            raise self._wrong_protocol("It does not answer each observation once. Turn continuous_inference off.")
        payload = reply["payload"]
        return {"actions": payload["action"], **payload} if "action" in payload else payload

    def _task_info(self, context: StepContext) -> dict[str, Any]:
        """Some servers choose their chunk size by the suite."""
        info: dict[str, Any] = {"name": context.instruction}
        if self.task and (found := re.fullmatch(r"CanonLibero/(\w+)-(\d+)", self.task.name)):
            info |= {"suite": f"libero_{found[1]}", "task_id": int(found[2])}
        return info | {"episode_idx": context.seed}

    def _to_execute(self, actions: Any) -> Any:
        if self._executed and np.ndim(actions) == 1:
            raise Misconfigured(
                f"{self._address} keeps its chunks and gives one action at a time, so n_action_steps would do "
                f"nothing. Leave it out, and start the server with chunk_size {self._executed}."
            )
        actions = as_actions(super()._to_execute(actions))
        if self._libero and actions.ndim and np.isfinite(actions).all():
            actions[..., -1:] = np.where(actions[..., -1:] < 0, -1, 1)
        return actions

    def end_episode(self, slot: int, success: bool, steps: int) -> None:
        # No request of this slot is under way, since the episode's last answer has been executed.
        session = self._session(slot)
        if session.episode_began is not None:
            elapsed = round(time.monotonic() - session.episode_began, 3)
            try:
                self._end(session, {"metrics": {"success": success}, "steps": steps, "elapsed_sec": elapsed})
            except (ConnectionClosed, OSError):
                session.hang_up()

    def _end(self, session: Session, result: dict[str, Any]) -> None:
        if session.episode_began is not None:
            session.episode_began = None
            self._say(session, "episode_end", result)

    def _say(self, session: Session, kind: str, payload: dict[str, Any]) -> None:
        session.messages += 1
        message = {"type": kind, "payload": payload, "seq": session.messages, "timestamp": time.time()}
        self._send(session, wire.pack(message, text_tags=True))

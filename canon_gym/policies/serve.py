"""Serve a checkpoint over openpi's websocket protocol."""

import threading
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.server import Server, ServerConnection, serve

from canon_gym.errors import InputError, SetupError
from canon_gym.policies import wire
from canon_gym.policies.openpi_client import METADATA_KEY, SHARED
from canon_gym.policies.policy import Policy, StepContext, as_actions, declared_inputs
from canon_gym.policies.remote import MAX_MESSAGE_BYTES


def policy_server(policy: Policy, host: str = "127.0.0.1", port: int = 8000) -> Server:
    """Bound and ready for `serve_forever`. Requests hold observations in the policy's own view.

    Their `seed` and `step` decide the policy's noise; without them, the count of requests does.
    """
    shared = {key: getattr(policy, key) for key in SHARED}
    shared |= {"inputs": {**policy.inputs, **declared_inputs(policy)}, "about": dict(policy.about)}
    metadata, busy = wire.pack({METADATA_KEY: shared}), threading.Lock()
    latest: ServerConnection | None = None

    def answer(connection: ServerConnection, request: dict[str, Any], number: int) -> dict[str, np.ndarray]:
        nonlocal latest
        context = StepContext(
            0, int(request.get("seed", 0)), int(request.get("step", number)), request.get("prompt", "")
        )
        with busy:
            if context.step and latest not in (None, connection) and not policy.parallel_episodes:
                raise InputError("This policy has a memory, and another client used it. Start a server for each.")
            latest = connection
            (actions,) = policy.predict({key: np.asarray(v)[None] for key, v in request.items()}, [context])
            if isinstance(actions, BaseException):
                raise actions
            return {"actions": actions if isinstance(actions, np.ndarray) else as_actions(actions)}

    def talk(connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            connection.send(metadata)
            for number in count():
                message = connection.recv(decode=False)
                try:
                    reply = wire.pack(answer(connection, wire.unpack(message), number))
                except Exception as error:
                    connection.send(f"{type(error).__name__}: {error}")
                    return connection.close(CloseCode.INTERNAL_ERROR)
                connection.send(reply)
        return None

    try:
        # A browser names its page in Origin. Refusing those keeps web pages off a server on loopback.
        return serve(talk, host, port, origins=[None], compression=None, max_size=MAX_MESSAGE_BYTES)
    except OverflowError as error:
        raise InputError(f"A port is a number from 0 to 65535, not {port}.") from error
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host.") from error

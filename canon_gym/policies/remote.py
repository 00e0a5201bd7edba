"""A policy in another process or on another machine, over openpi's websocket protocol."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidURI, WebSocketException
from websockets.sync.client import ClientConnection, connect

from canon_gym.errors import CanonError, InputError, whole_number
from canon_gym.policies import wire
from canon_gym.policies.policy import Policy, StepContext, Unreachable

METADATA_KEY = "canon_gym"
SHARED = ("inputs", "about", "blind", "observed_frames", "sizes", "parallel_episodes")
"""The fields of `Policy` that a server may give in its metadata, under `METADATA_KEY`."""
MAX_MESSAGE_BYTES = 2**27

_QUIET = logging.Logger("canon_gym.remote", logging.CRITICAL)


class RemotePolicy(Policy):
    """A server that cannot be reached, or is silent for `timeout` seconds, is given up for the rest of the run."""

    def __init__(self, address: str, timeout: float, n_action_steps: int | None = None) -> None:
        """Of each chunk, only the first `n_action_steps` are executed."""
        super().__init__()
        self._executed = None if n_action_steps is None else whole_number("n_action_steps", n_action_steps, 1, 10**6)
        self._address, self._timeout, self._open = address, timeout, ExitStack()
        self._connection: ClientConnection | None = None
        self._metadata: bytes | str | None = None
        self._lost: Unreachable | None = None
        try:
            self._connect()
            ours = wire.unpack(self._metadata).get(METADATA_KEY)  # type: ignore[arg-type]
        except InvalidURI as error:
            raise InputError(f"{address!r} is not a server's address. Valid: ws://host:port.") from error
        except Exception as error:
            self.about = {"unreachable": str(self._give_up(error))}
            return
        vars(self).update({key: ours[key] for key in SHARED if key in (ours or {})})
        self.about = {**self.about, **({"n_action_steps": self._executed} if self._executed else {})}

    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[Any]:
        requests = (
            {**{key: rows[row] for key, rows in batch.items()}, "prompt": c.instruction, "seed": c.seed, "step": c.step}
            for row, c in enumerate(contexts)
        )
        return [self._lost or self._ask(request) for request in requests]

    def _ask(self, request: dict[str, Any]) -> Any:
        try:
            connection = self._connection or self._connect()
        except (OSError, WebSocketException) as error:
            return self._give_up(error)
        try:
            connection.send(wire.pack(request))
            reply = connection.recv(self._timeout)
            if isinstance(reply, str):  # The server sends its error as text, and hangs up.
                raise CanonError(f"The server's policy failed: {reply.strip().rpartition(chr(10))[2]}")
            actions = wire.unpack(reply)["actions"]
            return actions[: self._executed] if np.ndim(actions) == 2 else actions
        except TimeoutError as error:
            return self._give_up(error)
        except (ConnectionClosed, OSError) as error:
            self.close()
            return Unreachable(f"No answer from {self._address}, which hung up ({error}).")
        except KeyError:
            return CanonError(f'The reply of {self._address} lacks "actions".')
        except Exception as error:
            self.close()
            return error

    def _connect(self) -> ClientConnection:
        # No pings: a server that is busy with a large model does not answer them.
        connection = self._open.enter_context(
            connect(
                self._address, compression=None, max_size=MAX_MESSAGE_BYTES, proxy=None, logger=_QUIET,
                open_timeout=self._timeout, close_timeout=1, ping_interval=None,
            )
        )  # fmt: skip
        metadata = connection.recv(self._timeout)
        if self._metadata not in (None, metadata):
            raise ConnectionError("another policy now answers there")
        self._metadata, self._connection = metadata, connection
        return connection

    def _give_up(self, error: Exception) -> Unreachable:
        self.close()
        self._lost = Unreachable(
            f"No answer from {self._address} ({type(error).__name__}: {error}). Start the server, or raise "
            f"--timeout from {self._timeout:g} s, and run the same command again."
        )
        return self._lost

    def close(self) -> None:
        self._open.close()
        self._connection = None

"""A policy in another process or on another machine: what the clients of every protocol share."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, ClassVar

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI
from websockets.sync.client import ClientConnection, connect

from canon_gym.config import POLICY_KEYWORDS
from canon_gym.envs.task import Task
from canon_gym.errors import CanonError, InputError, SetupError, one_of, whole_number
from canon_gym.policies.api_key import take_api_key
from canon_gym.policies.policy import SETTINGS, Misconfigured, Policy, StepContext, Unreachable
from canon_gym.policies.protocols import LIBERO, Protocol
from canon_gym.policies.renames import PREFIX, nested, take_renames

MAX_MESSAGE_BYTES = 2**27
_OPTIONS = ("protocol", "n_action_steps", "api_key_env", f"{PREFIX}KEY", *POLICY_KEYWORDS, *SETTINGS)
_FIXED_BY_LIBERO = ("cameras", "channels", "proprio", "observed_frames")
_QUIET = logging.Logger("canon_gym.remote", logging.CRITICAL)


class Session:
    """A connection, and the thread that sends its requests in order."""

    def __init__(self) -> None:
        self.thread, self.open = ThreadPoolExecutor(1), ExitStack()
        self.connection: ClientConnection | None = None
        self.messages = 0
        self.episode_began: float | None = None

    def hang_up(self) -> None:
        self.open.close()
        self.connection, self.messages, self.episode_began = None, 0, None


class RemotePolicy(Policy):
    """A server that cannot be reached, or is silent for `timeout` seconds, is given up for the rest of the run."""

    key_variable: ClassVar[str | None] = None
    """The environment variable that holds the API key, unless an option names another."""
    silence_hint: ClassVar[str] = ""
    """What else it may mean that a server accepts a connection and does not answer."""

    def __init__(self, address: str, protocol: Protocol, timeout: float, options: dict[str, Any]) -> None:
        """Takes its own options out of `options`. Those that it leaves are for the policy to declare."""
        super().__init__()
        self.task: Task | None = None
        """That of the episodes at hand."""
        self._address, self._protocol, self._timeout = address, protocol, timeout
        self._libero = protocol.convention == LIBERO
        self._key, self._renames = take_api_key(options, self.key_variable), take_renames(options)
        self._executed = options.pop("n_action_steps", None)
        if self._executed is not None:
            whole_number("n_action_steps", self._executed, 1, 10**6)
        for key in options:
            one_of(f"option of {address}", key, _OPTIONS)
            if self._libero and key in _FIXED_BY_LIBERO:
                raise InputError(f"protocol={protocol} decides {key}. Leave that option out.")
        self._sessions: dict[int, Session] = defaultdict(Session)
        self._metadata: Any = None
        self._lost: Unreachable | None = None
        try:
            self._connect(self._sessions[0])
        except InvalidURI as error:
            raise InputError(f"{address!r} is not a server's address. Valid: ws://host:port.") from error
        except CanonError:
            self.close()
            raise
        except Exception as error:
            self._give_up(error)
            self.close()
        try:
            defaults = self._describe(self._metadata)
        except CanonError:
            self.close()
            raise
        self.inputs = {**{key: value for key, value in defaults.items() if key not in options}, **self.inputs}
        recorded = {"n_action_steps": self._executed, "renames": self._renames, "unreachable": str(self._lost or "")}
        self.about = {**self.about, **{key: value for key, value in recorded.items() if value}}
        self._reply_key = self._renames.get("actions", "actions")
        self._renames = {ours: theirs for ours, theirs in self._renames.items() if ours != "actions"}

    def _handshake(self, session: Session) -> Any:
        """Return the server's metadata."""
        raise NotImplementedError

    def _describe(self, metadata: Any) -> dict[str, Any]:
        """Set the fields of `Policy`, and return the inputs that an option may replace. None is no answer."""
        raise NotImplementedError

    def _request(self, observation: Mapping[str, np.ndarray], context: StepContext) -> dict[str, Any]:
        raise NotImplementedError

    def _exchange(self, session: Session, request: dict[str, Any], context: StepContext) -> Any:
        """Return the server's reply."""
        raise NotImplementedError

    def _to_execute(self, actions: Any) -> Any:
        return actions[: self._executed] if np.ndim(actions) == 2 else actions

    def _session(self, slot: int) -> Session:
        return self._sessions[0]

    def end_episode(self, slot: int, success: bool, steps: int) -> None:
        """Tell the server, if its protocol has a message for that."""

    def submit(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> list[Future]:
        """As `predict`, without waiting for the answers."""
        futures = []
        for row, context in enumerate(contexts):
            session, observation = self._session(context.slot), {key: rows[row] for key, rows in batch.items()}
            futures.append(session.thread.submit(self._ask, session, observation, context))
        return futures

    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[Any]:
        return [future.result() for future in self.submit(batch, contexts)]

    def _ask(self, session: Session, observation: Mapping[str, np.ndarray], context: StepContext) -> Any:
        if self._lost:
            return self._lost
        try:
            if not session.connection:
                self._connect(session)
        except Exception as error:
            session.hang_up()
            return self._give_up(error)
        try:
            reply = self._exchange(session, nested(self._request(observation, context), self._renames), context)
            if not isinstance(reply, dict) or self._reply_key not in reply:
                return CanonError(f'The reply of {self._address} lacks "{self._reply_key}".')
            return self._to_execute(reply[self._reply_key])
        except Exception as error:
            session.hang_up()
            if isinstance(error, TimeoutError):
                return self._give_up(error)
            if isinstance(error, ConnectionClosed | OSError):
                return Unreachable(self._key.hidden(f"No answer from {self._address}, which hung up ({error})."))
            return error

    def _connect(self, session: Session) -> None:
        try:
            # No pings: a server that is busy with a large model does not answer them.
            session.connection = session.open.enter_context(
                connect(
                    self._address, additional_headers=self._key.headers, compression=None, max_size=MAX_MESSAGE_BYTES,
                    proxy=None, logger=_QUIET, open_timeout=self._timeout, close_timeout=1, ping_interval=None,
                )
            )  # fmt: skip
        except InvalidStatus as error:
            if (status := error.response.status_code) not in (401, 403):
                raise
            default = f"in {self.key_variable}, or " if self.key_variable else ""
            raise SetupError(
                f"{self._address} refused {'the API key' if self._key.secret else 'a client without an API key'} "
                f"(HTTP {status}). Export its key {default}in a variable that the option api_key_env names."
            ) from None
        try:
            metadata = self._handshake(session)
        except TimeoutError as error:
            raise TimeoutError(f"it sent no metadata{self.silence_hint}") from error
        if self._metadata not in (None, metadata):
            raise ConnectionError("another policy now answers there")
        self._metadata = metadata

    def _send(self, session: Session, message: bytes) -> None:
        if not (connection := session.connection):
            raise ConnectionError("the connection was closed")
        connection.send(message)

    def _receive(self, session: Session) -> bytes | str:
        if not (connection := session.connection):
            raise ConnectionError("the connection was closed")
        return connection.recv(self._timeout)

    def _failure(self, text: str) -> CanonError:
        """The last line of the server's error."""
        return CanonError(f"The server's policy failed: {self._key.hidden(text).strip().rpartition(chr(10))[2]}")

    def _wrong_protocol(self, cure: str) -> Misconfigured:
        return Misconfigured(f"{self._address} is not a server for protocol={self._protocol}. {cure}")

    def _give_up(self, error: Exception) -> Unreachable:
        self._lost = self._lost or Unreachable(
            f"No answer from {self._address} ({type(error).__name__}: {self._key.hidden(str(error))}). Start the "
            f"server, or raise --timeout from {self._timeout:g} s, and run the same command again."
        )
        return self._lost

    def close(self) -> None:
        while self._sessions:
            _, session = self._sessions.popitem()
            session.thread.shutdown(wait=False, cancel_futures=True)
            session.hang_up()

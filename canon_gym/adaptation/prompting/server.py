"""The page's server. It listens on loopback alone, and answers only under a secret path."""

import json
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from canon_gym.adaptation.prompting.session import Session
from canon_gym.errors import CanonError, InputError

_HOST = "127.0.0.1"
_FILES = {"": ("page.html", "text/html"), "page.js": ("page.js", "text/javascript")}
_POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:"
_LONGEST_REQUEST = 2**22


class PageServer(ThreadingHTTPServer):
    def __init__(self, session: Session, port: int = 0) -> None:
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
        # Without the secret, other users of this machine, and other pages in the browser, could read the frames.
        self.session, self.secret, self.lock = session, secrets.token_urlsafe(16), threading.Lock()
        self.url = f"http://{_HOST}:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer

    def _name(self) -> str | None:
        secret, slash, name = self.path[1:].partition("/")
        return name if slash and secrets.compare_digest(secret.encode(), self.server.secret.encode()) else None

    def do_GET(self) -> None:
        if (name := self._name()) is None or name not in _FILES:
            return self._refuse("Open the whole address that canon-gym printed.", HTTPStatus.NOT_FOUND)
        file, kind = _FILES[name]
        return self._reply(Path(__file__).with_name(file).read_bytes(), f"{kind}; charset=utf-8")

    def do_POST(self) -> None:
        if (name := self._name()) not in ("state", "frame", "masks", "save"):
            return self._refuse("Open the whole address that canon-gym printed.", HTTPStatus.NOT_FOUND)
        try:
            if not 0 <= (length := int(self.headers.get("Content-Length", 0))) <= _LONGEST_REQUEST:
                raise InputError(f"A request may have {_LONGEST_REQUEST} bytes, not {length}.")
            arguments = json.loads(self.rfile.read(length))
            with self.server.lock:
                result = getattr(self.server.session, name)(**arguments)
        except (CanonError, OSError) as error:
            return self._refuse(str(error))
        except (ValueError, TypeError, LookupError) as error:
            return self._refuse(f"The request is not understood: {error!r}. Reload the page.")
        if name == "frame":
            return self._reply(result[0], "image/jpeg", Size=json.dumps(result[1]))
        if name == "masks":
            return self._reply(result, "image/png")
        return self._reply(json.dumps(result).encode(), "application/json")

    def _refuse(self, message: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        self._reply(message.encode(errors="replace"), "text/plain; charset=utf-8", status)

    def _reply(self, body: bytes, kind: str, status: int = HTTPStatus.OK, **further: str) -> None:
        headers = {"Content-Type": kind, "Content-Length": str(len(body)), "Content-Security-Policy": _POLICY}
        with suppress(ConnectionError):  # The page was closed.
            self.send_response(status)
            for key, value in {**headers, "Cache-Control": "no-store", **further}.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Each line would show the secret."""

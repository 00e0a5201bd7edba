"""A vision-language model behind an OpenAI-compatible endpoint."""

import base64
import io
import json
import os
import time
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from PIL import Image

from canon_gym.errors import CanonError, SetupError
from canon_gym.progress import announce

TIMEOUT = 120.0
PAUSES = (1.0, 4.0)
"""Seconds before each further try, when the server is busy."""
_BUSY = (429, 500, 502, 503, 504)
_INVALID = (400, 422)
_LONGEST_REPLY = 2**20


class Endpoint:
    """The address and the key come from the environment alone, so no file or checkpoint can send frames elsewhere."""

    def __init__(self, model: str) -> None:
        address, self._key = os.environ.get("OPENAI_BASE_URL", "").strip(), os.environ.get("OPENAI_API_KEY", "").strip()
        parts = urlsplit(address)
        if parts.scheme not in ("http", "https") or not parts.hostname or not model:
            raise SetupError(
                'For "endpoint:MODEL", name the model, and set OPENAI_BASE_URL to the server that may see your '
                "frames, such as http://localhost:8000/v1, and OPENAI_API_KEY if it wants one."
            )
        self._model, self._host, self._url = model, parts.hostname, address.rstrip("/") + "/chat/completions"
        self._sampling = {"temperature": 0}
        """Makes the answers repeat. Reasoning models reject it, and are then asked without."""

    def __call__(self, pil_image: Image.Image, question: str) -> str:
        pil_image.save(png := io.BytesIO(), "PNG")
        image = {"url": "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()}
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": question}]
        reply = self._send({"model": self._model, "messages": [{"role": "user", "content": content}]})
        try:
            text = json.loads(reply)["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError):
            text = None
        if not isinstance(text, str):
            raise self._failure(f"did not reply with a chat completion's text, but with {self._excerpt(reply)}")
        return text

    def _send(self, body: dict[str, Any]) -> bytes:
        pauses = list(PAUSES)
        while True:
            data = json.dumps(body | self._sampling).encode()
            request = urllib.request.Request(self._url, data, {"Content-Type": "application/json"})
            if self._key:
                request.add_unredirected_header("Authorization", f"Bearer {self._key}")
            try:
                with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
                    return response.read(_LONGEST_REPLY)
            except HTTPError as error:
                with error:
                    reply = error.read(4096)
                if self._sampling and error.code in _INVALID and b"temperature" in reply.lower():
                    self._sampling = {}
                    announce(f"{self._model} takes no temperature, so its answers may differ from run to run.")
                elif error.code in _BUSY and pauses:
                    time.sleep(pauses.pop(0))
                else:
                    raise self._failure(f"answered {error.code}: {self._excerpt(reply)}") from None
            except (OSError, HTTPException) as error:
                raise self._failure(f"gave no answer ({type(error).__name__}: {error})") from error

    def _excerpt(self, reply: bytes) -> str:
        """Errors end up in result files, and some servers quote the key."""
        text = reply.decode(errors="replace")
        return repr((text.replace(self._key, "***") if self._key else text)[:200])

    def _failure(self, what: str) -> CanonError:
        return CanonError(
            f"The endpoint at {self._host} {what}. Check OPENAI_BASE_URL, OPENAI_API_KEY, and that it serves "
            f"{self._model!r} with images."
        )

"""A server's API key. It comes from the environment, because a policy's name and options are recorded."""

import os
from dataclasses import dataclass, field
from typing import Any

from canon_gym.errors import InputError, SetupError


@dataclass(frozen=True)
class ApiKey:
    secret: str = field(default="", repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Api-Key {self.secret}"} if self.secret else {}

    def hidden(self, text: str) -> str:
        """A server's error may quote the request."""
        return text.replace(self.secret, "<API key>") if self.secret else text


def take_api_key(options: dict[str, Any], default: str | None) -> ApiKey:
    """From the variable that the option `api_key_env` names, or else from `default`, which need not be set."""
    if "api_key" in options:
        raise InputError(
            "Options are recorded with the results, so none holds a key. Put it in an environment variable, and name "
            "that with api_key_env=VARIABLE."
        )
    named = options.pop("api_key_env", None)
    if named == "none":
        return ApiKey()
    secret = os.environ.get(str(named or default or ""), "").strip()
    # Neither message quotes the option, which may be the key itself by mistake.
    if named and not secret:
        raise SetupError("The environment variable that api_key_env names is not set. Export the key in it.")
    if not (secret.isascii() and secret.isprintable()):
        raise SetupError("The API key has a line break, or a character that is not ASCII. Export it again.")
    return ApiKey(secret)

"""A server's own keys: the options `rename.OURS=THEIRS`."""

import re
from collections.abc import Mapping
from typing import Any

from canon_gym.errors import InputError
from canon_gym.policies.policy import Misconfigured

PREFIX, DROPPED = "rename.", "none"
_KEY = re.compile(r"[^\[\]]+(\[[^\[\]]+\])*")


def take_renames(options: dict[str, Any]) -> dict[str, str]:
    """Remove them from `options`."""
    renames = {key.removeprefix(PREFIX): options.pop(key) for key in list(options) if key.startswith(PREFIX)}
    for ours, theirs in renames.items():
        if not isinstance(theirs, str) or not _KEY.fullmatch(theirs):
            raise InputError(f"{PREFIX}{ours} takes a key, such as image, images[top] or {DROPPED}; not {theirs!r}.")
    return renames


def nested(request: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """`request` under the server's keys, in which `images[top]` is the entry "top" of a dict "images"."""
    if unknown := renames.keys() - request.keys():
        raise Misconfigured(f"{PREFIX}{min(unknown)} names no key of a request. Valid: {', '.join(request)}, actions.")
    result: dict[str, Any] = {}
    for ours, value in request.items():
        if (theirs := renames.get(ours, ours)) != DROPPED:
            *parents, last = re.findall(r"[^\[\]]+", theirs)
            into = result
            for parent in parents:
                into = into.setdefault(parent, {}) if isinstance(into, dict) else into
            if not isinstance(into, dict) or last in into:
                raise Misconfigured(f"Two entries of a request would be sent as {theirs}. Rename one, or drop it.")
            into[last] = value
    return result

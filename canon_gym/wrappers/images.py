"""The images in an observation: a Box itself, or entries of a Dict at any depth, named as in "pixels/top"."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.errors import one_of

_SMALLEST = 5
"""Pixels a side. Anything narrower is taken for channels."""


def entries(tree: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a space or an observation, by key. That of a bare array or Box is ""."""
    if isinstance(tree, Mapping):
        for name, entry in tree.items():
            yield from entries(entry, _below(key, name))
    else:
        yield key, tree


def rewritten(tree: Any, new: Mapping[str, Any], key: str = "", kind: Callable[[dict], Any] = dict) -> Any:
    """A copy with `new` leaves, where None drops one. For a space, `kind` is `spaces.Dict`."""
    if not isinstance(tree, Mapping):
        return new.get(key, tree)
    kept = {name: _below(key, name) for name in tree if new.get(_below(key, name), tree) is not None}
    return kind({name: rewritten(tree[name], new, below, kind) for name, below in kept.items()})


def image_shapes(space: gym.Space) -> dict[str, tuple[int, ...]]:
    """Of each uint8 Box that is (H, W), (H, W, 1) or (H, W, 3)."""
    shapes = {key: box.shape for key, box in entries(space) if isinstance(box, spaces.Box) and box.dtype == np.uint8}
    return {
        key: shape
        for key, shape in shapes.items()
        if len(shape) > 1 and min(shape[:2]) >= _SMALLEST and shape[2:] in ((), (1,), (3,))
    }


def chosen_keys(keys: str | Sequence[str], valid: Mapping[str, Any]) -> list[str]:
    return [one_of("image", key, valid) for key in dict.fromkeys([keys] if isinstance(keys, str) else keys)]


def find_wrapper(env: Any, kind: type) -> Any:
    """The outermost layer of the env that is of this kind, or None."""
    while env is not None and not isinstance(env, kind):
        env = env.env if isinstance(env, gym.Wrapper) else None
    return env


def _below(key: str, name: object) -> str:
    return f"{key}/{name}" if key else str(name)

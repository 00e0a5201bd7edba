"""The user's own augmentation of a policy's training images."""

import inspect
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from canon_gym.errors import InputError, import_user_module
from canon_gym.seeding import global_streams_seeded
from canon_gym.user_code import blaming, check_signature, code_sha256, name_of


class Augmentation:
    """`function`, or "module:function", maps a batch of images to another: see `train_policy`."""

    def __init__(self, function: Callable[..., Any] | str) -> None:
        self._function = function = _resolved(function) if isinstance(function, str) else function
        self.reads_labels = False
        with suppress(TypeError, ValueError):
            self.reads_labels = "labels" in inspect.signature(function).parameters
        check_signature("augment", function, "images", **({"labels": None} if self.reads_labels else {}))
        self.record = {"augment": name_of(function), "augment_sha256": code_sha256(function)}
        self._what = f"The augmentation {name_of(function)}"

    def __call__(self, images: torch.Tensor, labels: torch.Tensor | None) -> torch.Tensor:
        """(N, frames, cameras, H, W, C) uint8, and the labels (N, frames, cameras, H, W) if it `reads_labels`."""
        given = images.flatten(1, 2)
        more = {"labels": labels.flatten(1, 2).to(images.device)} if labels is not None and self.reads_labels else {}
        # A snapshot keeps torch's stream alone. Seeded from it, NumPy's and Python's resume as well.
        with global_streams_seeded(int(torch.randint(2**62, ()))), blaming(self._what), torch.no_grad():
            changed = self._function(given, **more)
        if isinstance(changed, np.ndarray):
            changed = torch.from_numpy(np.array(changed))
        if not isinstance(changed, torch.Tensor) or (changed.shape, changed.dtype) != (given.shape, given.dtype):
            is_tensor = isinstance(changed, torch.Tensor)
            fault = f"{changed.dtype} of shape {tuple(changed.shape)}" if is_tensor else type(changed).__name__
            raise InputError(
                f"{self._what} returned {fault}. It must return what it got: uint8 from 0 to 255, of shape "
                f"{tuple(given.shape)}, with the channels last."
            )
        return changed.to(images.device).reshape(images.shape)


def _resolved(name: str) -> Any:
    module, _, function = name.partition(":")
    if module and function:
        import_user_module("--augment", module)
        with suppress(AttributeError, ValueError):
            return pkgutil.resolve_name(name)
    raise InputError(
        f"Unknown augmentation {name!r}. For jitter() in mine.py, give mine:jitter, or `canon-gym --import mine train "
        "policy --augment jitter ...`."
    )

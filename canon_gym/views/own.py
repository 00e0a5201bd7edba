"""The user's own views."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_torch_array

from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.frames import Array
from canon_gym.user_code import blaming, check_signature, code_sha256
from canon_gym.views.registry import VIEWS, View


def register_view(
    name: str,
    function: Callable[..., Any],
    reads: str | Sequence[str] = ("image",),
    *,
    channels: int = 3,
    batched: bool = False,
    sha256: str | None = None,
) -> None:
    """Make `view=name` valid everywhere, in place of any view of yours by that name.

    Args:
        function: From one camera's NumPy arrays, in the order of `reads`, to its image: (H, W, channels) uint8.
        reads: Of "image", (H, W, 3) uint8; "labels", (H, W) uint8 of `frames.Label`; and "depth", (H, W) float32.
        batched: Call `function` with N cameras' arrays at once, (N, H, W, ...). In a GPU batch, they are tensors.
        sha256: Stands for the hash of the function's code, after an edit that changes none of its images.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise InputError(f'A view\'s name has letters, digits, "-" and "_", such as "edges"; not {name!r}.')
    if name == "blind" or (name in VIEWS and VIEWS[name].sha256 is None):
        raise InputError(f"The view {name!r} is built in. Choose another name.")
    readable = dict.fromkeys(channel for view in VIEWS.values() for channel in view.reads)
    listed = reads if isinstance(reads, list | tuple) else [reads]
    if not (reads := tuple(one_of("channel in reads", channel, readable) for channel in listed)):
        raise InputError(f"The view {name!r} must read at least one of: {', '.join(readable)}.")
    check_signature(f"The view {name!r}", function, *reads)
    if sha256 is not None and not re.fullmatch("[0-9a-f]{64}", str(sha256)):
        raise InputError(f"sha256 takes the 64 digits that a refusal of the view {name!r} names, not {sha256!r}.")
    checked = _Checked(name, function, reads, whole_number("channels", channels, 1, 16), batched)
    VIEWS[name] = View(checked, reads, channels=channels, sha256=sha256 or code_sha256(function, reads, channels))


def own_views(*names: str) -> dict[str, View]:
    """The user's among these, for another process to pass to `add_views`."""
    return {name: VIEWS[name] for name in names if VIEWS[name].sha256}


def add_views(views: dict[str, View]) -> None:
    VIEWS.update(views)


@dataclass(frozen=True)
class _Checked:
    """Takes any leading axes, as a built-in view does. The user's function gets copies, and may write into them."""

    name: str
    function: Callable[..., Any]
    reads: tuple[str, ...]
    channels: int
    batched: bool

    def __call__(self, *arrays: Array) -> Array:
        first, xp = arrays[0], array_namespace(*arrays)
        *leading, height, width = first.shape if self.reads[0] in ("labels", "depth") else first.shape[:-1]
        flat = [each.reshape(-1, *each.shape[len(leading) :]) for each in arrays]
        shape = (len(flat[0]), height, width, self.channels)
        if self.batched:
            shown = self._image([xp.asarray(each, copy=True) for each in flat], shape)
        else:
            shown = np.empty(shape, np.uint8)
            for index, row in enumerate(zip(*map(_numpy, flat), strict=True)):
                shown[index] = _numpy(self._image([each.copy() for each in row], shape[1:]))
        shown = xp.asarray(shown if is_torch_array(first) else _numpy(shown), device=device(first))
        return shown.reshape(*leading, *shape[1:])

    def _image(self, arguments: list[Array], shape: tuple[int, ...]) -> Array:
        with blaming(f"The view {self.name!r}"):
            image = self.function(*arguments)
        if not (isinstance(image, np.ndarray) or is_torch_array(image)):
            fault, cure = type(image).__name__, "Return an array"
        elif tuple(image.shape) != shape:
            fault = f"the shape {tuple(image.shape)}"
            cure = "Keep the size, put the channels last, and give register_view their number as channels="
        elif str(image.dtype).removeprefix("torch.") != "uint8":
            fault, cure = str(image.dtype), "Scale it to 0-255, and convert it with .astype(np.uint8)"
        else:
            return image
        raise InputError(f"The view {self.name!r} returned {fault}, and must return uint8 of shape {shape}. {cure}.")


def _numpy(array: Array) -> np.ndarray:
    return array.cpu().numpy() if is_torch_array(array) else array

"""The wire format of openpi and vla-eval: msgpack, with NumPy values as tagged maps. Nothing is ever unpickled."""

from functools import partial
from typing import Any

import msgpack
import numpy as np

_ARRAY, _SCALAR = "__ndarray__", "__npgeneric__"


def pack(message: Any, text_tags: bool = False) -> bytes:
    """The keys of a tagged map are bytes for openpi, and text for vla-eval, which sends scalars as plain numbers."""
    return msgpack.packb(message, default=partial(_encode, text_tags=text_tags))


def unpack(data: Any) -> Any:
    return msgpack.unpackb(data, object_hook=_decode)


def _encode(value: Any, text_tags: bool) -> Any:
    array = np.asarray(value)
    dtype = _plain(array.dtype).str
    if not isinstance(value, np.generic):
        entries = {_ARRAY: True, "data": array.tobytes(), "dtype": dtype, "shape": array.shape}
    elif text_tags:
        return value.item()
    else:
        entries = {_SCALAR: True, "data": value.item(), "dtype": dtype}
    return entries if text_tags else {key.encode(): each for key, each in entries.items()}


def _decode(entries: dict[Any, Any]) -> Any:
    tagged = {key.decode("latin-1") if isinstance(key, bytes) else key: each for key, each in entries.items()}
    if _ARRAY in tagged:
        return np.frombuffer(tagged["data"], _plain(tagged["dtype"])).reshape(tagged["shape"]).copy()
    return _plain(tagged["dtype"]).type(tagged["data"]) if _SCALAR in tagged else entries


def _plain(dtype: Any) -> np.dtype:
    if np.dtype(dtype).kind not in "biufSU":
        raise ValueError(f"Only arrays of numbers or text travel, not {dtype}.")
    return np.dtype(dtype)

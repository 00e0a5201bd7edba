"""openpi's wire format: msgpack, with NumPy values as tagged maps. Nothing is ever unpickled."""

from typing import Any

import msgpack
import numpy as np

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"


def pack(message: Any) -> bytes:
    return msgpack.packb(message, default=_encode)


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, object_hook=_decode)


def _encode(value: Any) -> dict[bytes, Any]:
    array = np.asarray(value)
    kind = {b"dtype": _plain(array.dtype).str}
    if isinstance(value, np.generic):
        return {_SCALAR: True, b"data": value.item(), **kind}
    return {_ARRAY: True, b"data": array.tobytes(), b"shape": array.shape, **kind}


def _decode(entries: dict[Any, Any]) -> Any:
    if _ARRAY in entries:
        return np.frombuffer(entries[b"data"], _plain(entries[b"dtype"])).reshape(entries[b"shape"]).copy()
    return _plain(entries[b"dtype"]).type(entries[b"data"]) if _SCALAR in entries else entries


def _plain(dtype: Any) -> np.dtype:
    if np.dtype(dtype).kind not in "biufSU":
        raise ValueError(f"Only arrays of numbers or text travel, not {dtype}.")
    return np.dtype(dtype)

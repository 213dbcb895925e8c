"""Arrays and levels in JSON. Short ones can be read by eye, and long ones are packed."""

import base64
import math
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.kernels.compiler import Array
from streamreg.terms.levels import Levels

_MOST_PLAIN = 1000
_MOST_BYTES = 1 << 34  # A damaged file must not make us allocate without bound.


def to_plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Levels):
        return list(value) if len(value) <= _MOST_PLAIN else _packed(value.packed())
    if value.size <= _MOST_PLAIN:
        return {"array": value.shape, "values": value.ravel().tolist()}
    return {"array": value.shape} | _packed(np.ascontiguousarray(value, "<f8").data.cast("B"))


def from_plain(kind: type, plain: Any) -> Array | Levels:
    if kind is Levels:
        return Levels(plain) if isinstance(plain, list) else Levels.unpack(_unpacked(plain))
    if "zstd" in plain:
        return np.frombuffer(_unpacked(plain), "<f8").reshape(plain["array"]).copy()
    flat = np.zeros(_bounded(8 * math.prod(plain["array"])) // 8)
    # Format 1 gave an array that is mostly zeros as the other values, and where they are.
    flat[np.array(plain["at"], int) if "at" in plain else ...] = np.array(plain["values"], float)
    return flat.reshape(plain["array"])


def _packed(content: bytes | memoryview) -> dict[str, Any]:
    return {"bytes": len(content), "zstd": pa.compress(content, "zstd", asbytes=True)}


def _unpacked(plain: dict[str, Any]) -> bytes:
    compressed, size = base64.b64decode(plain["zstd"]), _bounded(plain["bytes"])
    return bytes(pa.decompress(compressed, size, "zstd", asbytes=True))


def _bounded(size: int) -> int:
    if size > _MOST_BYTES:
        raise ValueError("an array is too large")
    return size

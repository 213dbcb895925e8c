"""Accumulators as bytes, for another process. Reading them runs no code."""

from typing import Any

import numpy as np
from msgspec import msgpack

from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.workers import Job

_ARRAY = 1


def pack(job: Job, total: Accumulator) -> bytes:
    levels = job.encoder.levels if job.encoder and job.encoder.discovering else []
    return msgpack.encode([levels, total.state()], enc_hook=_encode)


def unpack(job: Job, packed: bytes) -> Accumulator:
    levels, state = msgpack.decode(packed, ext_hook=_decode)
    total = job.start()
    total.restore(state)
    if job.encoder and levels:
        maps = job.encoder.adopt(levels)
        if any((mapping != np.arange(len(mapping))).any() for mapping in maps):
            total.recode(maps)
    return total


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgpack.Ext(_ARRAY, msgpack.encode([value.dtype.str, value.shape, value.tobytes()]))


def _decode(code: int, data: memoryview) -> Any:
    dtype, shape, content = msgpack.decode(data)
    return np.frombuffer(content, dtype).reshape(shape).copy()

"""Accumulators and sinks as bytes, for another process. Reading them runs no code."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from msgspec import msgpack

from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.workers import Job
from streamreg.terms.encoder import Encoder
from streamreg.terms.levels import Levels

_ARRAY = 1


@runtime_checkable
class Stateful(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def pack(job: Job, total: Stateful) -> bytes:
    """Its state, with the levels that its codes refer to if those are still being discovered."""
    levels = job.discoverer.levels if job.discoverer else []
    return to_bytes([[own.packed() for own in levels], total.state()])


def unpack(job: Job, packed: bytes) -> Any:
    """The inverse of `pack`. Its levels are numbered as the job's encoder numbers them."""
    levels, state = from_bytes(packed)
    return restored(job, list(map(Levels.unpack, levels)), state)


def restored(job: Job, levels: list[Levels], state: State) -> Any:
    """The job's total with this state, whose codes refer to these levels."""
    total = job.start()
    total.restore(state)
    if isinstance(job.encoder, Encoder) and levels and isinstance(total, Accumulator):
        maps = job.encoder.adopt(levels)
        if any((mapping != np.arange(len(mapping))).any() for mapping in maps):
            total.recode(maps)
    return total


def to_bytes(state: Any) -> bytes:
    """Plain values and arrays, as MessagePack."""
    return msgpack.encode(state, enc_hook=_encode)


def from_bytes(packed: bytes) -> Any:
    return msgpack.decode(packed, ext_hook=_decode)


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgpack.Ext(_ARRAY, msgpack.encode([value.dtype.str, value.shape, value.tobytes()]))


def _decode(code: int, data: memoryview) -> Any:
    dtype, shape, content = msgpack.decode(data)
    return np.frombuffer(content, dtype).reshape(shape).copy()

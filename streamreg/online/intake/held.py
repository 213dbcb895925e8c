"""The records that wait for their labels. `kernels.online.held` describes their queue.

A record is held as it was read, and is encoded again when its label comes. So a level joins the
model only once it is learned, and every kind of term can wait.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack

from streamreg.kernels.compiler import Array
from streamreg.kernels.online import held as at
from streamreg.passes.budget import Budget
from streamreg.settings import Settings
from streamreg.settings.durations import seconds_in

DEFAULT_WAIT = 1_000_000  # Records.

# The arrays have room for three times the records held, and a save makes copies of those.
_GROWTH, _SHARE_OF_MEMORY = 3, 1 / 8
_LEAST_ROOM = 1024
_PLACE_BYTES, _OBJECT_BYTES = 8 * (at.QUEUE_FIELDS + 5), 48

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder().decode


class Contents(NamedTuple):
    """The last axis of each array is the place."""

    queue: Array
    since: Array  # NaN until the place has a time.
    scores: Array  # As they were served. With several classes, there is a row for each.
    numbers: Array
    others: Array  # Of objects: each record's other values, as MessagePack.


class Held:
    contents: Contents
    _chains: Array
    _steps: Array

    def __init__(self, numbers: int, settings: Settings) -> None:
        wait = settings.label_wait or DEFAULT_WAIT
        limits = (math.inf, seconds_in(wait)) if isinstance(wait, str) else (wait, math.inf)
        self._limits = np.array([*limits, Budget(settings.memory).size * _SHARE_OF_MEMORY])
        self._bytes = _PLACE_BYTES + 8 * numbers  # Of a record with no other values.
        self._counts = np.zeros(at.COUNTS, np.int64)
        queue, others = np.empty((at.QUEUE_FIELDS, 0), np.int64), np.empty(0, object)
        empty = Contents(queue, np.empty(0), np.empty((1, 0)), np.empty((numbers, 0)), others)
        self._fill(empty, np.empty(0, int), 0)

    def __len__(self) -> int:
        return int(self._counts[at.HELD])

    def __getstate__(self) -> dict[str, Any]:
        return {"_limits": self._limits, "_bytes": self._bytes, "saved": self.snapshot()()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._limits, self._bytes = state["_limits"], state["_bytes"]
        self.restore(state["saved"])

    def stage(self, keys: Array, numbers: Sequence[Array], others: Sequence[Sequence[Any]]) -> None:
        """Put lines, given by their columns, in the places that `match` will take them from."""
        first = self._make_room(len(keys))
        places, held = slice(first, first + len(keys)), self.contents
        held.queue[at.KEY, places], held.queue[at.BYTES, places] = keys, self._bytes
        for row, column in zip(held.numbers, numbers, strict=True):
            row[places] = column
        if others:
            packed = list(map(_encode, zip(*others, strict=True)))
            held.others[places] = np.fromiter(packed, object)
            held.queue[at.BYTES, places] += np.fromiter(map(len, packed), int) + _OBJECT_BYTES

    def stage_one(self, key: int, numbers: Sequence[float], others: Sequence[Any]) -> None:
        place, held, size = self._make_room(1), self.contents, self._bytes
        if numbers:
            held.numbers[:, place] = numbers
        if others:
            held.others[place] = packed = _encode(others)
            size += len(packed) + _OBJECT_BYTES
        held.queue[at.KEY, place], held.queue[at.BYTES, place] = key, size

    def match(self, kinds: Array, times: Array) -> Array:
        """The steps for the staged lines. The next call overwrites them."""
        held, self._before = self.contents, self._counts.copy()
        state = held.queue, held.since, self._chains, self._counts
        self._taken = self._steps[: at.match(kinds, times, self._limits, *state, self._steps)]
        return self._taken

    def undo(self) -> None:
        """Take back the latest `match`. Its lines stay staged."""
        actions, places, _ = self._taken.T
        queue, served = self.contents.queue, places[actions == at.SERVE][::-1]
        queue[at.WAITING, places[actions != at.ANSWER]] = True  # Those past the tail do not count.
        self._chains[queue[at.KEY, served] & (len(self._chains) - 1)] = queue[at.EARLIER, served]
        self.contents.since[self._before[at.TIMED] : self._counts[at.TIMED]] = np.nan
        self._counts[:] = self._before

    def release(self, place: int) -> None:
        self.contents.queue[at.WAITING, place] = False
        self._counts[at.HELD] -= 1
        self._counts[at.HELD_BYTES] -= self.contents.queue[at.BYTES, place]

    def values(self, places: Array) -> tuple[Array, list[Sequence[Any]]]:
        """The columns of the records in these places."""
        packed = self.contents.others.take(places)
        others = zip(*map(_decode, packed), strict=True) if len(packed) and packed[0] else ()
        return self.contents.numbers.take(places, axis=1), list(others)

    def values_at(self, place: int) -> list[Any]:
        packed = self.contents.others[place]
        return [*self.contents.numbers[:, place].tolist(), *(_decode(packed) if packed else ())]

    def keep_scores(self, places: "Array | int", scores: Array) -> None:
        """`scores` has a row for each class so far. Earlier records have NaN for a new class."""
        if (more := len(scores) - len(self.contents.scores)) > 0:
            wider = np.pad(self.contents.scores, ((0, more), (0, 0)), constant_values=np.nan)
            self.contents = self.contents._replace(scores=wider)
        self.contents.scores[:, places] = scores

    def snapshot(self) -> Callable[[], dict[str, Any]]:
        """A function that gives the state as it is now, on any thread.

        The records need no copy now, as a place is written only once.
        """
        places, counts = self._waiting(), self._counts.copy()
        held = self.contents._replace(since=self.contents.since[: counts[at.TAIL]].copy())

        def state() -> dict[str, Any]:
            taken = Contents(*(array.take(places, axis=-1) for array in held))
            taken.queue[at.WAITING], taken.queue[at.EARLIER] = True, 0
            others = taken.others.tolist()
            return taken._asdict() | {"others": others, "records": int(counts[at.RECORDS])}

        return state

    def restore(self, state: dict[str, Any]) -> None:
        arrays = state | {"others": np.fromiter(state["others"], object)}
        held = Contents(*(arrays[name] for name in Contents._fields))
        self._counts = np.zeros(at.COUNTS, np.int64)
        self._counts[at.RECORDS] = state["records"]
        self._fill(held, np.arange(len(held.since)), 0)

    def _waiting(self) -> Array:
        head, tail = self._counts[[at.HEAD, at.TAIL]]
        return np.flatnonzero(self.contents.queue[at.WAITING, head:tail]) + int(head)

    def _make_room(self, lines: int) -> int:
        """Returns the first free place."""
        if self._counts[at.TAIL] + lines > len(self.contents.since):
            self._fill(self.contents, self._waiting(), lines)
        return int(self._counts[at.TAIL])

    def _fill(self, old: Contents, places: Array, lines: int) -> None:
        """Begin new arrays with the records in these places, and with room for more."""
        count, room = len(places), _GROWTH * (len(places) + lines) + _LEAST_ROOM
        self.contents = new = Contents(*(np.empty((*a.shape[:-1], room), a.dtype) for a in old))
        for source, target in zip(old, new, strict=True):
            for row, copy in zip(np.atleast_2d(source), np.atleast_2d(target), strict=True):
                row.take(places, out=copy[:count], mode="clip")
        new.since[count:] = np.nan
        self._counts[[at.HEAD, at.TAIL, at.HELD]] = 0, count, count
        self._counts[at.TIMED] = np.count_nonzero(~np.isnan(new.since[:count]))
        self._counts[at.HELD_BYTES] = new.queue[at.BYTES, :count].sum()
        self._chains = np.full(1 << (room // 2).bit_length(), -1, np.int32)
        at.chain_all(count, new.queue, self._chains)
        self._steps = np.empty((2 * room, at.STEP_FIELDS), np.int64)  # A place takes two at most.

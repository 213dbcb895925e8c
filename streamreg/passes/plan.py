"""What a computation asks of the driver.

A plan is a generator: it yields a request for each pass, receives the filled accumulator or sink,
and returns its result. It knows nothing of threads, clusters or checkpoints.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.budget import Need
from streamreg.passes.sink import Sink
from streamreg.passes.spool import Spool
from streamreg.sources.base import Chunk, Kind, Source
from streamreg.terms.encoder import Part
from streamreg.terms.rows import Rows

Result = TypeVar("Result")
Total = TypeVar("Total", bound=Accumulator)
Consumer = TypeVar("Consumer", bound=Sink[Any])

# A piece of a replay has several runs, as starting and merging its accumulators takes time.
_MOST_RUNS, _FEWEST_PIECES = 8, 16


@dataclass(frozen=True)
class Replay:
    """A spool as data: in the order of its runs, or shuffled by a seed and the draw's number."""

    spool: Spool
    shuffle: tuple[int, int] | None = None
    wanted: int | None = None  # With `shuffle`: stop after about this many rows.

    @property
    def estimated_rows(self) -> int:
        return self.spool.count(self.wanted)

    def pieces(self) -> Iterator["ReplayPiece"]:
        spool = self.spool
        if self.shuffle is None:
            step = min(_MOST_RUNS, len(spool.runs) // _FEWEST_PIECES + 1)
            pieces = (spool.runs[first : first + step] for first in range(0, len(spool.runs), step))
            return (ReplayPiece(spool.read_run, runs) for runs in pieces)
        ranges, draw = spool.ranges(self.wanted), self.shuffle[1]
        order = np.random.default_rng(self.shuffle).permutation(len(ranges))
        return (ReplayPiece(partial(spool.read_range, draw=draw), [ranges[at]]) for at in order)


@dataclass(frozen=True)
class ReplayPiece:
    read: Callable[[Any], Rows]
    parts: Sequence[Any]

    def chunks(self) -> Iterator[Rows]:
        return map(self.read, self.parts)


class ChunkEncoder(Protocol):
    """What a pass needs of an encoder: the columns to read, and what to make of each chunk."""

    part: Part

    @property
    def needs(self) -> tuple[tuple[str, Kind], ...]: ...

    def encode(self, chunk: Chunk) -> Any: ...


@dataclass(frozen=True)
class Feed:
    """Where rows come from: a source with its encoder, or rows that are encoded already."""

    data: Source | Replay
    encoder: ChunkEncoder | None = None
    copied: bool = False  # Whether the plan keeps copies of rows, and so wants smaller chunks.
    lean: bool = False  # Whether the plan was chosen for its small memory.
    lenient: bool = False  # Whether odd cells are to be reported, and not refused.
    scores: int = 1  # How many the plan computes for each row. Many call for shorter chunks.


@dataclass(frozen=True, eq=False)
class Request:
    """A pass in which each piece fills its own accumulator, and these are merged.

    Plans that yield the very same request share its result, and must not change it.
    """

    feed: Feed
    start: Callable[[], Accumulator]
    label: str
    need: Callable[[], Need] | None = None  # It is asked again as the pass finds more levels.


@dataclass(frozen=True, eq=False)
class OrderedRequest:
    """A pass in which workers `prepare` each chunk's rows, and one sink consumes the results."""

    feed: Feed
    start: Callable[[], Sink[Any]]
    label: str
    prepare: Callable[[Rows], Any]
    backlog: int  # How many prepared chunks of a piece may wait for their turn.


AnyRequest = Request | OrderedRequest
Plan = Generator[AnyRequest, Any, Result]


def fold(feed: Feed | Rows, start: Callable[[], Total], label: str) -> Plan[Total]:
    """Fill one accumulator. Rows in memory need no pass."""
    if isinstance(feed, Rows):
        total = start()
        total.update(feed)
        return total
    filled: Total = yield Request(feed, start, label)
    return filled


def drain(
    feed: Feed,
    start: Callable[[], Consumer],
    label: str,
    prepare: Callable[[Rows], Any],
    backlog: int = 2,
) -> Plan[Consumer]:
    """Give one sink every chunk, in order."""
    sink: Consumer = yield OrderedRequest(feed, start, label, prepare, backlog)
    return sink


def counted(plan: Plan[Result]) -> Plan[tuple[Result, int]]:
    """A plan's result, and how many passes it took."""
    passes, reply = 0, None
    while True:
        try:
            request, reply = resume(plan, reply), None  # So as not to hold it through a pass.
        except StopIteration as end:
            return end.value, passes
        try:
            reply = yield request
            passes += 1
        except Exception as error:
            reply = error


def resume(plan: Plan[Any], reply: Any) -> AnyRequest:
    """Give a plan its pass's result or error, and get its next request."""
    return plan.throw(reply) if isinstance(reply, Exception) else plan.send(reply)

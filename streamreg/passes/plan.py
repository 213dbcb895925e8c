"""What a computation asks of the driver.

A plan is a generator: it yields a `Request` for each pass, receives the filled accumulator, and
returns its result. It knows nothing of threads, clusters or checkpoints.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.spool import Spool
from streamreg.sources.base import Source
from streamreg.terms.encoder import Encoder
from streamreg.terms.rows import Rows

Result = TypeVar("Result")
Total = TypeVar("Total", bound=Accumulator)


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
            return (ReplayPiece(partial(spool.read_run, run)) for run in spool.runs)
        ranges, draw = spool.ranges(self.wanted), self.shuffle[1]
        order = np.random.default_rng(self.shuffle).permutation(len(ranges))
        return (ReplayPiece(partial(spool.read_range, ranges[at], draw)) for at in order)


@dataclass(frozen=True)
class ReplayPiece:
    read: Callable[[], Rows]

    def chunks(self) -> Iterator[Rows]:
        yield self.read()


@dataclass(frozen=True)
class Feed:
    """Where rows come from: a source with its encoder, or rows that are encoded already."""

    data: Source | Replay
    encoder: Encoder | None = None


@dataclass(frozen=True, eq=False)
class Request:
    """One pass. Plans that yield the very same request share its result, and must not change it.

    Usually each piece fills its own accumulator, and they are merged. With `prepare`, workers only
    apply that to each chunk's rows, and one accumulator is fed the results in order.
    """

    feed: Feed
    start: Callable[[], Accumulator]
    label: str
    prepare: Callable[[Rows], Any] | None = None
    backlog: int = 2  # How many prepared chunks of a piece may wait for their turn.


Plan = Generator[Request, Any, Result]


def fold(
    feed: Feed | Rows,
    start: Callable[[], Total],
    label: str,
    prepare: Callable[[Rows], Any] | None = None,
    backlog: int = Request.backlog,
) -> Plan[Total]:
    """Fill one accumulator. Rows in memory need no pass."""
    if isinstance(feed, Rows):
        total = start()
        total.update(prepare(feed) if prepare else feed)
        return total
    filled: Total = yield Request(feed, start, label, prepare, backlog)
    return filled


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


def resume(plan: Plan[Any], reply: Any) -> Request:
    """Give a plan its pass's result or error, and get its next request."""
    return plan.throw(reply) if isinstance(reply, Exception) else plan.send(reply)

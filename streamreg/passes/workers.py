"""Folding pieces on threads. Results come back in piece order, so timing changes nothing."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from queue import Empty, Queue
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.budget import Gauge
from streamreg.passes.plan import ChunkEncoder
from streamreg.terms.encoder import Encoder
from streamreg.terms.rows import Rows


class Job(NamedTuple):
    """As much of a request as a worker needs."""

    encoder: ChunkEncoder | None
    start: Callable[[], Any]  # It makes an accumulator or, with `prepare`, a sink.
    prepare: Callable[[Rows], Any] | None = None
    backlog: int = 2

    @property
    def discoverer(self) -> Encoder | None:
        """Its encoder, if that is still discovering levels."""
        encoder = self.encoder
        return encoder if isinstance(encoder, Encoder) and encoder.discovering else None


class Prepared(NamedTuple):
    """One chunk's items for the sinks, by their position among the jobs."""

    inputs: dict[int, Any]


class Folded(NamedTuple):
    """A finished piece: its accumulators, by position."""

    parts: dict[int, Accumulator]


def fold_chunks(
    chunks: Iterable[Any],
    jobs: Sequence[Job],
    advance: Callable[[int], object],
    gauge: Gauge | None = None,
) -> Iterator[Prepared | Folded]:
    """Each chunk's prepared inputs, if any, and then the filled accumulators."""
    parts = {at: job.start() for at, job in enumerate(jobs) if job.prepare is None}
    sharing: dict[ChunkEncoder | None, list[int]] = {}
    for at, job in enumerate(jobs):
        sharing.setdefault(job.encoder, []).append(at)
    seen = 0  # `enumerate` would hold on to each chunk while the next is read.
    for chunk in chunks:
        inputs, seen = {}, seen + 1
        for encoder, positions in sharing.items():
            if isinstance(encoder, Encoder) and positions[0] in parts:
                rows = encoder.encode(chunk, parts[positions[0]].preview)
            else:
                rows = encoder.encode(chunk) if encoder else chunk
            if gauge:  # Before the accumulators make room for new levels.
                gauge.check()
            for at in positions:
                if prepare := jobs[at].prepare:
                    inputs[at] = prepare(rows)
                else:
                    parts[at].update(rows)
        # Measuring is slow, so it is done ever more rarely. A spool's runs are all alike.
        if gauge and (seen == 1 if isinstance(chunk, Rows) else seen.bit_count() == 1):
            gauge.measure(chunk, parts, inputs, _backlog(jobs))
        advance(len(chunk) if isinstance(chunk, Rows) else chunk.rows)
        del rows, chunk  # The next chunk then reuses this memory, which is still in the cache.
        if inputs:
            yield Prepared(inputs)
    yield Folded(parts)


def _backlog(jobs: Sequence[Job]) -> int:
    return min(job.backlog for job in jobs)


def _read_by_idle_threads(
    chunks: Iterator[Any], pool: Executor, stopped: threading.Event
) -> Iterator[Any]:
    """The same chunks. While one is in use, a thread with no piece of its own may read the next.

    So the last pieces of a pass do not leave cores idle, and the sums keep their order.
    """

    def read() -> Any:
        return None if stopped.is_set() else next(chunks, None)

    held = [read()]  # In a list, so that nothing here keeps a chunk that has been used.
    while held[0] is not None:
        offer = pool.submit(read)
        yield held.pop()
        held.append(read() if offer.cancel() else offer.result())


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    """Finding them is slow. scipy has a BLAS of its own, which is loaded only if it is used."""
    return ThreadpoolController()


def _limit_blas() -> Any:
    pools = _thread_pools("scipy.linalg" in sys.modules)
    return pools.limit(limits=min(_blas_limits), user_api="blas")


_blas_lock = threading.RLock()
_blas_limits: list[int] = []  # Those in force, on all threads.
_blas_original = ExitStack()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """BLAS has one setting for the process: the least limit holds, until the last is lifted."""
    with _blas_lock:
        _blas_limits.append(count)
        _blas_original.enter_context(_limit_blas())
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.remove(count)
            if _blas_limits:
                _blas_original.enter_context(_limit_blas())
            else:
                _blas_original.close()


def alone(
    piece: Any, jobs: Sequence[Job], threads: int, advance: Callable[[int], None], gauge: Gauge
) -> Iterator[Prepared | Folded]:
    """A pass of one piece needs no workers. If it has many terms, BLAS can use the cores."""
    with blas_threads(threads):
        yield from fold_chunks(piece.chunks(), jobs, advance, gauge)


def on_threads(
    pieces: Iterable[Any],
    jobs: Sequence[Job],
    threads: int,
    advance: Callable[[int], None],
    gauge: Gauge,
) -> Iterator[Prepared | Folded]:
    """Two more pieces than threads are in flight, or as many as the `gauge` admits."""
    stopped = threading.Event()
    mailboxes: deque[Queue[Any]] = deque()

    def work(piece: Any, mailbox: Queue[Any]) -> None:
        def deliver(message: object) -> None:
            if not stopped.is_set():
                mailbox.put(message)

        try:
            chunks = _read_by_idle_threads(piece.chunks(), pool, stopped)
            for message in fold_chunks(chunks, jobs, advance, gauge):
                if isinstance(message, Prepared):
                    mailbox.maxsize = gauge.backlog(message.inputs, _backlog(jobs))
                deliver(message)
        except BaseException as error:
            deliver(error)
        finally:
            gauge.measured.set()  # The piece may have had no chunk to measure.

    def collect_oldest() -> Iterator[Prepared | Folded]:
        while isinstance(message := mailboxes[0].get(), Prepared):
            yield message
        if isinstance(message, BaseException):
            raise message
        mailboxes.popleft()
        yield message

    with blas_threads(1), ThreadPoolExecutor(gauge.threads(threads)) as pool:
        try:
            for piece in pieces:
                mailboxes.append(Queue(_backlog(jobs)))
                pool.submit(work, piece, mailboxes[-1])
                del piece  # It may hold rows, which should go when its worker is done.
                while len(mailboxes) > threads + 1 or not gauge.admits(len(mailboxes)):
                    yield from collect_oldest()
            while mailboxes:
                yield from collect_oldest()
        finally:
            stopped.set()
            for mailbox in mailboxes:  # Release any worker that waits to deliver.
                with suppress(Empty):
                    while True:
                        mailbox.get_nowait()

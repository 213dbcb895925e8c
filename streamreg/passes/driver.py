"""Runs plans. Threads, the cluster, progress, checkpoints and shared passes all meet here."""

import hashlib
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice
from types import TracebackType
from typing import Any, Self

import msgspec
import pyarrow as pa

from streamreg.errors import DataError, StreamregError
from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.budget import Budget, BudgetError, Gauge, keep_freed_memory
from streamreg.passes.checkpoint import Checkpoint
from streamreg.passes.cluster import Cluster
from streamreg.passes.plan import (
    AnyRequest,
    Feed,
    OrderedRequest,
    Plan,
    Replay,
    Request,
    Result,
    resume,
)
from streamreg.passes.progress import Progress
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.transfer import Stateful
from streamreg.passes.workers import Folded, Job, Prepared, alone, on_threads, usable_cores
from streamreg.settings import Settings
from streamreg.sources.base import Reading, Source
from streamreg.sources.typed import chunk_rows

_CHUNK_SCORES = 1 << 19


class Driver:
    """A context for passes over `sources`. Leaving it without an error removes the checkpoint.

    `purpose` is plain data that says what is being computed, beyond `settings`: a checkpoint made
    for another purpose is refused.
    """

    def __init__(self, sources: Sequence[Source], settings: Settings, purpose: Any = None) -> None:
        keep_freed_memory()
        self._settings = settings
        self._budget = Budget(settings.memory)
        self._progress = Progress()
        self.passes = 0
        watched = [source for source in sources if source.paths or settings.checkpoint]
        self._fingerprints = {source: source.fingerprint() for source in watched}
        self._cluster = self._checkpoint = None
        with ExitStack() as cleanup:
            if settings.scheduler is not None:
                self._cluster = Cluster(settings.scheduler, cleanup)
            if settings.checkpoint:
                request = _digest([settings.record(), settings.chunk_rows, purpose])
                data = _digest(list(self._fingerprints.values()))
                self._checkpoint = Checkpoint(
                    settings.checkpoint, request, data, self._budget, cleanup
                )
                self._spool = self._checkpoint.spool
            else:
                self._spool = SpoolFile(cached=self._budget.size)
                cleanup.callback(self._spool.close)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._cleanup:
            if self._checkpoint and error is None:
                self._checkpoint.remove()

    def spool_file(self) -> SpoolFile:
        return self._spool

    def run(self, plan: Plan[Result]) -> Result:
        (outcome,) = self.run_together([plan])
        if isinstance(outcome, StreamregError):
            raise outcome
        return outcome

    def run_together(self, plans: Sequence[Plan[Result]]) -> list[Result | StreamregError]:
        """Run plans side by side, reading the data once for all that want it at the same time."""
        outcomes: dict[int, Result | StreamregError] = {}
        replies: dict[int, Any] = dict.fromkeys(range(len(plans)))
        while replies:
            requests = {}
            for at in list(replies):
                try:
                    requests[at] = resume(plans[at], replies.pop(at))
                except StopIteration as end:
                    outcomes[at] = end.value
                except StreamregError as error:
                    outcomes[at] = error
            replies = self._serve(requests)
        return [outcomes[at] for at in range(len(plans))]

    def _serve(self, requests: dict[int, AnyRequest]) -> dict[int, Any]:
        by_data: dict[Source | Replay, list[AnyRequest]] = {}
        for request in dict.fromkeys(requests.values()):
            by_data.setdefault(request.feed.data, []).append(request)
        results: dict[AnyRequest, Any] = {}
        for together in by_data.values():
            results |= zip(together, self._attempt(together), strict=True)
        return {at: results[request] for at, request in requests.items()}

    def _attempt(self, requests: list[AnyRequest]) -> list[Any]:
        """Each request's accumulator, sink or error."""
        try:
            return self._pass(requests)
        except BudgetError:
            raise
        except StreamregError as error:
            if len(requests) == 1:
                return [error]
        return [self._attempt([request])[0] for request in requests]  # Find whose fault it was.

    def _pass(self, requests: list[AnyRequest]) -> list[Any]:
        data, jobs = requests[0].feed.data, list(map(_job, requests))
        reading = self._reading([request.feed for request in requests])
        needs = [each.need for each in requests if isinstance(each, Request) and each.need]
        gauge = Gauge(self._budget, needs, len(reading.columns))
        gauge.check()
        self._budget.trim()
        totals, done, finished = [job.start() for job in jobs], 0, False
        checkpoint = self._checkpoint
        if checkpoint and not all(isinstance(total, Stateful) for total in totals):
            checkpoint = None
        if checkpoint and (saved := checkpoint.begin_pass(jobs, isinstance(data, Replay))):
            totals, done, finished = saved
        if not finished:
            with closing(self._fold(requests[0], reading, jobs, done, gauge)) as messages:
                for message in messages:
                    if isinstance(message, Prepared):
                        for at, prepared in message.inputs.items():
                            totals[at].consume(prepared)
                        continue
                    _merge(totals, message, first=not done)
                    del message  # Its accumulators are spent, and the budget counts them no more.
                    done += 1
                    if checkpoint:
                        checkpoint.save(jobs, totals, done, finished=False)
            if done > 1:  # The allocator would keep this pass's buffers beside the next one's.
                pa.default_memory_pool().release_unused()
            self._budget.trim()
            self._check_unchanged(data)
            if checkpoint:
                checkpoint.save(jobs, totals, done, finished=True)
        gauge.check()  # Levels may have come from a checkpoint or a cluster.
        encoders = [job.discoverer for job in jobs]
        maps = {encoder: encoder.settle() for encoder in dict.fromkeys(encoders) if encoder}
        for encoder, total in zip(encoders, totals, strict=True):
            if encoder and isinstance(total, Accumulator):
                total.recode(maps[encoder])
        self._budget.trim()
        self.passes += 1
        return totals

    def _fold(
        self, request: AnyRequest, reading: Reading, jobs: list[Job], skip: int, gauge: Gauge
    ) -> Generator[Any, None, None]:
        data, threads = request.feed.data, self._settings.threads or usable_cores()
        pieces = data.pieces() if isinstance(data, Replay) else data.pieces(reading)
        local = isinstance(data, Replay) or any(job.prepare for job in jobs)
        with self._progress.of_pass(request.label, lambda: data.estimated_rows) as advance:
            if self._cluster and not local:
                yield from self._cluster.fold(islice(pieces, skip, None), jobs, advance)
                return
            first = deque(islice(pieces, 2))
            if len(first) == 1 and not skip:
                yield from alone(first[0], jobs, threads, advance, gauge)
            else:
                every = chain((first.popleft() for _ in range(len(first))), pieces)
                yield from on_threads(islice(every, skip, None), jobs, threads, advance, gauge)

    def _reading(self, feeds: list[Feed]) -> Reading:
        encoders = [feed.encoder for feed in feeds if feed.encoder]
        reading = Reading(
            tuple(dict.fromkeys(need for encoder in encoders for need in encoder.needs)),
            self._settings.chunk_rows,
            keep_empty=any(encoder.part == "unlabelled" for encoder in encoders[:1]),
            copied=any(feed.copied for feed in feeds),
            lean=any(feed.lean for feed in feeds),
            lenient=all(feed.lenient for feed in feeds),
            memory=self._budget.per_reader,
            parallel=self._settings.threads != 1,
            distributed=self._cluster is not None,
        )
        most = _CHUNK_SCORES // max(feed.scores for feed in feeds)
        too_long = not reading.chunk_rows and most < chunk_rows(reading)
        return replace(reading, chunk_rows=most) if too_long else reading

    def _check_unchanged(self, data: Source | Replay) -> None:
        if (
            isinstance(data, Source)
            and data.paths
            and data.fingerprint() != self._fingerprints[data]
        ):
            raise DataError(f"{data.name} changed while it was being read. Run the command again.")


def _job(request: AnyRequest) -> Job:
    if isinstance(request, OrderedRequest):
        return Job(request.feed.encoder, request.start, request.prepare, request.backlog)
    return Job(request.feed.encoder, request.start)


def _merge(totals: list[Accumulator], piece: Folded, first: bool) -> None:
    for at, part in piece.parts.items():
        if first:  # Merging into nothing would only copy.
            totals[at] = part
        else:
            totals[at].merge(part)


def _digest(plain: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(plain, order="deterministic")).hexdigest()

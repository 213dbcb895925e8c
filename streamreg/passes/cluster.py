"""Folding pieces on a Dask cluster: workers read the data, and only accumulators travel."""

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from streamreg.errors import StorageError, UsageError
from streamreg.passes.transfer import pack, unpack
from streamreg.passes.workers import Folded, Job, blas_threads, fold_chunks
from streamreg.storage import redact

CONNECT_SECONDS = 3
WORKER_SECONDS = 60
POLL_SECONDS = 2.0
_LEAST_TASKS = 16  # An adaptive cluster starts workers for the tasks that it sees waiting.

_log = logging.getLogger("streamreg")


class Cluster:
    def __init__(self, scheduler: Any, cleanup: ExitStack) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("scheduler needs Dask: install streamreg's dask extra.") from None
        if isinstance(scheduler, str):
            try:
                scheduler = distributed.Client(
                    scheduler, timeout=CONNECT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError):
                raise StorageError(f"No Dask scheduler answers at {redact(scheduler)}.") from None
            cleanup.callback(scheduler.close)
        elif not isinstance(scheduler, distributed.Client):
            raise UsageError("scheduler is an address such as tcp://host:8786, or a Dask Client.")
        self._client = scheduler
        self._threads, self._next_poll = 0, 0.0

    def fold(
        self, pieces: Iterable[Any], jobs: Sequence[Job], advance: Callable[[int], None]
    ) -> Iterator[Folded]:
        from distributed import KilledWorker

        try:
            for future in self._submitted(pieces, jobs):
                rows, packed = self._result(future)
                advance(rows)
                yield Folded(dict(enumerate(map(unpack, jobs, packed))))
        except KilledWorker:
            raise StorageError("One piece of the data has killed several Dask workers.") from None
        except Exception as error:
            if self._client.status != "running":  # Its methods then fail in all sorts of ways.
                raise StorageError("The Dask Client is closed. Give one that is running.") from None
            if isinstance(error, OSError | CancelledError):
                raise StorageError(redact(f"The Dask cluster failed: {error}")) from None
            raise

    def _submitted(self, pieces: Iterable[Any], jobs: Sequence[Job]) -> Iterator[Any]:
        """A future for each piece, submitted early enough to keep every worker busy."""
        import cloudpickle

        # Pickled here, so that each task gets its own copy and Dask does not look inside.
        orders, task, futures = cloudpickle.dumps(jobs), _task(), deque[Any]()
        for piece in pieces:
            futures.append(self._client.submit(task, cloudpickle.dumps(piece), orders, pure=False))
            if len(futures) > max(_LEAST_TASKS, 3 * self._worker_threads()):
                yield futures.popleft()
        yield from futures

    def _result(self, future: Any) -> Any:
        deadline, said = time.monotonic() + WORKER_SECONDS, False
        # An adaptive cluster's workers may wait in a queue for any length of time.
        adaptive = getattr(self._client.cluster, "_adaptive", None) is not None
        while True:
            try:
                return future.result(timeout=POLL_SECONDS)
            except TimeoutError:
                if future.done():
                    return future.result()
            if self._worker_threads():
                deadline = time.monotonic() + WORKER_SECONDS
            elif time.monotonic() > deadline and not adaptive:
                raise StorageError(f"The Dask cluster has had no workers for {WORKER_SECONDS} s.")
            elif not said:
                said = True
                _log.info("Waiting for Dask workers.")

    def _worker_threads(self) -> int:
        if time.monotonic() >= self._next_poll:
            self._threads = sum(self._client.nthreads().values())
            self._next_poll = time.monotonic() + POLL_SECONDS
        return self._threads


def _task() -> Callable[[bytes, bytes], Any]:
    """What a worker runs. A nested function is sent whole, so it can report a missing package."""
    version = import_module("streamreg").__version__

    def fold_piece(piece: bytes, orders: bytes) -> tuple[int, list[bytes]]:
        try:
            found = import_module("streamreg").__version__
        except ImportError:
            found = "none"
        if found != version:
            raise OSError(f"each worker needs streamreg {version}, but one has {found}.")
        from streamreg.passes.cluster import fold_remotely

        return fold_remotely(piece, orders)

    return fold_piece


def fold_remotely(piece: bytes, orders: bytes) -> tuple[int, list[bytes]]:
    jobs, sizes = pickle.loads(orders), list[int]()
    with blas_threads(1):
        (folded,) = fold_chunks(pickle.loads(piece).chunks(), jobs, sizes.append)
    assert isinstance(folded, Folded)
    return sum(sizes), list(map(pack, jobs, folded.parts.values()))

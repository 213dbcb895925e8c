"""Folding pieces on a Dask cluster: workers read the data, and only accumulators travel."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any

from streamreg.errors import StorageError, UsageError
from streamreg.passes.transfer import pack, unpack
from streamreg.passes.workers import Folded, Job, blas_threads, fold_chunks
from streamreg.sources.files.download import ahead
from streamreg.storage import redact

CONNECT_SECONDS = 3
WORKER_SECONDS = 60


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

    def fold(
        self, pieces: Iterable[Any], jobs: Sequence[Job], advance: Callable[[int], None]
    ) -> Iterator[Folded]:
        import cloudpickle
        from distributed import KilledWorker

        # Pickled here, so that each task gets its own copy and Dask does not look inside.
        orders = cloudpickle.dumps(jobs)
        futures = (
            self._client.submit(_fold_remotely, cloudpickle.dumps(piece), orders, pure=False)
            for piece in pieces
        )
        try:
            for future in ahead(futures, 3 * self._wait_for_threads()):
                rows, packed = self._result(future)
                advance(rows)
                yield Folded(dict(enumerate(map(unpack, jobs, packed))))
        except KilledWorker:
            raise StorageError("One piece of the data has killed several Dask workers.") from None
        except (OSError, CancelledError) as error:
            raise StorageError(redact(f"The Dask cluster failed: {error}")) from None

    def _result(self, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=5)
            except TimeoutError:
                if future.done():
                    return future.result()
                self._wait_for_threads()

    def _wait_for_threads(self) -> int:
        deadline = time.monotonic() + WORKER_SECONDS
        while not (threads := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise StorageError(f"The Dask cluster has had no workers for {WORKER_SECONDS} s.")
            time.sleep(0.1)
        return int(threads)


def _fold_remotely(piece: bytes, orders: bytes) -> tuple[int, list[bytes]]:
    jobs, sizes = pickle.loads(orders), list[int]()
    with blas_threads(1):
        (folded,) = fold_chunks(pickle.loads(piece).chunks(), jobs, sizes.append)
    assert isinstance(folded, Folded)
    return sum(sizes), list(map(pack, jobs, folded.parts.values()))

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamreg.errors import DataError
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.budget import Budget, Gauge
from streamreg.passes.workers import Job, Prepared, blas_threads, on_threads
from streamreg.terms.rows import UNWEIGHTED, Rows


def rows_of(count):
    return Rows.of(np.zeros((1, count)), np.empty((0, count)), UNWEIGHTED, np.zeros((1, count)))


def fold(chunks, prepare):
    jobs, pieces = [Job(None, Tally, prepare)], [SimpleNamespace(chunks=chunks)]
    messages = on_threads(pieces, jobs, 2, lambda rows: None, Gauge(Budget(None)))
    return [message.inputs[0] for message in messages if isinstance(message, Prepared)]


def test_an_idle_thread_reads_the_next_chunk_and_the_order_stays():
    was_read = [threading.Event() for _ in range(7)]

    def chunks():
        for count in range(1, 7):
            was_read[count].set()
            yield rows_of(count)

    def wait_for_the_next(rows):
        assert len(rows) == 6 or was_read[len(rows) + 1].wait(30)
        return len(rows)

    assert fold(chunks, wait_for_the_next) == [1, 2, 3, 4, 5, 6]


def test_overlapping_fits_leave_blas_as_it_was():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = blas_threads(1), blas_threads(2)
    with threadpool_limits(3, "blas"):
        first.__enter__()
        second.__enter__()
        assert min(counts()) == 1
        first.__exit__(None, None, None)
        assert min(counts()) == 2
        second.__exit__(None, None, None)
        assert counts() == {3}


def test_an_error_in_reading_ahead_reaches_the_caller():
    reached = threading.Event()

    def chunks():
        yield rows_of(1)
        reached.set()
        raise DataError("The second chunk is damaged.")

    with pytest.raises(DataError, match="second chunk"):
        fold(chunks, lambda rows: reached.wait(30))

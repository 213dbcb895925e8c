"""A fit on Dask workers, each a process with one thread."""

import atexit
import os
from functools import cache

from distributed import Client, LocalCluster

from ..job import Facts, Job
from . import python


def fit(job: Job, workers: int) -> Facts:
    if not _client.cache_info().currsize:  # The warm-up's one piece would reach only one worker.
        _client(workers).run(python.fit, job)
    return python.fit(job, scheduler=_client(workers))


@cache
def _client(workers: int) -> Client:
    """Started by the warm-up, and so counted as start-up."""
    os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    client = Client(cluster)
    atexit.register(client.shutdown)
    return client

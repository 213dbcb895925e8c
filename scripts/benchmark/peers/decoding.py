"""Reading with no model at all: the floor under any fit."""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq

from ..job import Job


def parquet(job: Job) -> None:
    """The cores share the row groups or, when there are too few, the columns."""
    metadata, threads = pq.read_metadata(job.path), len(os.sched_getaffinity(0))
    groups = range(metadata.num_row_groups)
    readers = min(threads, len(groups))
    needed = {*job.columns, job.settings.get("weights")}
    columns = [name for name in metadata.schema.names if name in needed]

    def read(reader: int) -> None:
        file = pq.ParquetFile(job.path, metadata=metadata, pre_buffer=False, buffer_size=1 << 16)
        share = groups[reader::readers]
        batches = file.iter_batches(
            row_groups=share, columns=columns, use_threads=readers < threads
        )
        deque(batches, maxlen=0)

    with ThreadPoolExecutor(readers) as pool:
        deque(pool.map(read, range(readers)), maxlen=0)

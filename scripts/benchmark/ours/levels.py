"""The level index by itself. Its labels have 12 bytes."""

import time

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.terms.levels import Levels

from ..job import Facts, Job, memory_mb

CHUNK_ROWS = 65_536


def grow(job: Job) -> Facts:
    """The peak includes the moment at which a full table is copied to a larger one."""
    count, index = job.rows, Levels()
    index.look_up(_labels(np.arange(CHUNK_ROWS)))
    held = memory_mb("VmRSS")
    for start in range(0, count, CHUNK_ROWS):
        index.look_up(_labels(np.arange(start, min(count, start + CHUNK_ROWS)))).discover(None)
    return {"bytes_each": (memory_mb("VmHWM") - held) * 2**20 / len(index)}


def look_up(job: Job) -> Facts:
    count, rng = job.rows, np.random.default_rng(0)
    index = Levels(_labels(np.arange(count)))
    chunks = [_labels(rng.integers(0, count, CHUNK_ROWS)) for _ in range(64)]
    start = time.perf_counter()
    with job.timed():
        for chunk in chunks:
            assert index.look_up(chunk).complete
    return {"ns_each": (time.perf_counter() - start) * 1e9 / (len(chunks) * CHUNK_ROWS)}


def _labels(numbers: np.ndarray) -> pa.Array:
    return ("id" + pl.Series(numbers * 2654435761 % 2**32).cast(pl.String).str.zfill(10)).to_arrow()

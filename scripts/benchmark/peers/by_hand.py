"""What a careful programmer writes with pyarrow and numpy."""

import numpy as np
import pyarrow.parquet as pq

from ..job import Facts, Job


def chunk_loop(job: Job) -> Facts:
    """XᵀX in bounded memory, about the first chunk's mean so that the sums do not cancel."""
    gram, sums, rows, shift = 0.0, 0.0, 0, None
    file = pq.ParquetFile(job.path, pre_buffer=False, buffer_size=1 << 20)
    for batch in file.iter_batches(columns=job.columns):
        block = np.stack([batch[name].to_numpy() for name in job.columns])
        shift = block.mean(axis=1, keepdims=True) if shift is None else shift
        block -= shift
        gram, sums, rows = gram + block @ block.T, sums + block.sum(axis=1), rows + len(batch)
    gram -= np.outer(sums, sums) / rows
    return job.slopes(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]))


def textbook_descent(job: Job, batch_size: int | None) -> Facts:
    table = pq.read_table(job.path)
    X = np.column_stack([*(table[name] for name in job.numbers), np.ones(len(table))])
    y, theta, size = table[job.target].to_numpy(), np.zeros(X.shape[1]), batch_size or len(X)
    for _ in range(job.settings["epochs"]):
        for start in range(0, len(X), size):
            rows, targets = X[start : start + size], y[start : start + size]
            theta -= job.settings["learning_rate"] * (rows @ theta - targets) @ rows / len(rows)
    return job.slopes(theta)

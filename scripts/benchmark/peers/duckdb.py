"""DuckDB sums the products, and numpy solves the normal equations."""

import duckdb
import numpy as np

from ..job import Facts, Job


def fit(job: Job) -> Facts:
    columns = [*job.numbers, "1", job.target]
    upper = np.triu_indices(len(columns))
    sums = ", ".join(f"sum({columns[i]} * {columns[j]})" for i, j in zip(*upper, strict=True))
    gram = np.empty((len(columns), len(columns)))
    gram[upper] = gram.T[upper] = duckdb.execute(f"SELECT {sums} FROM '{job.path}'").fetchone()
    return job.slopes(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]))

"""DuckDB sums the products, and numpy solves the normal equations."""

import duckdb
import numpy as np

from ..job import Facts, Job


def fit(job: Job) -> Facts:
    (gram,), _ = _grams(job, "0")
    return job.slopes(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]))


def fit_groups(job: Job) -> Facts:
    """Coefficients and standard errors for each group, from one batched inverse."""
    gram, keys = _grams(job, *job.settings["by"])
    inverse = np.linalg.inv(gram[:, :-1, :-1])
    coef = (inverse @ gram[:, :-1, -1:])[:, :, 0]
    squares = gram[:, -1, -1] - (coef * gram[:, -1, :-1]).sum(axis=1)
    variance = squares / (gram[:, -2, -2] - coef.shape[1])
    errors = np.sqrt(inverse.diagonal(axis1=1, axis2=2) * variance[:, None])
    first = keys.argmin()
    return job.slopes(coef[first]) | {"std_error": job.slopes(errors[first])["coef"]}


def _grams(job: Job, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The sums of products for each value of the `key`, and those values."""
    columns = [*job.numbers, "1", job.target]
    upper = np.triu_indices(len(columns))
    sums = ", ".join(f"sum({columns[i]} * {columns[j]})" for i, j in zip(*upper, strict=True))
    table = duckdb.execute(f"SELECT {key}, {sums} FROM '{job.path}' GROUP BY ALL").fetchnumpy()
    keys, *values = table.values()
    gram = np.empty((len(keys), len(columns), len(columns)))
    gram[:, upper[0], upper[1]] = gram[:, upper[1], upper[0]] = np.column_stack(values)
    return gram, keys

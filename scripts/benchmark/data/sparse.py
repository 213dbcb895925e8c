"""Sparse rows in svmlight files: a folder with train.svm, and test.svm a tenth as long."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from .recipes import Recipe

BLOCK_ROWS = 50_000


def documents(terms: int, per_row: int) -> Recipe:
    """Terms drawn by Zipf's law (exponent 0.8) with values in (0.5, 1.5), and a logistic label."""

    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(6)
        shares = np.cumsum(np.arange(1, terms + 1) ** -0.8)
        ids, effects = rng.permutation(terms), rng.normal(0, 2 / per_row**0.5, terms)
        for start in range(0, rows, BLOCK_ROWS):
            shape = min(BLOCK_ROWS, rows - start), per_row
            drawn = np.sort(ids[np.searchsorted(shares, rng.random(shape) * shares[-1])])
            first = np.diff(drawn, prepend=-1) > 0
            values = rng.uniform(0.5, 1.5, shape).round(3) * first
            label = rng.logistic(size=len(drawn)) < (effects[drawn] * values).sum(axis=1)
            pairs = pl.DataFrame(
                {"row": first.nonzero()[0], "id": drawn[first] + 1, "value": values[first]}
            )
            features = pl.format("{}:{}", "id", "value").str.join(" ").alias("features")
            lines = pairs.group_by("row", maintain_order=True).agg(features)
            yield lines.select(label=pl.Series(label.astype(np.int8)), features="features")

    return blocks


def train_and_test(recipe: Recipe, rows: int, path: Path) -> None:
    path.mkdir()
    with (path / "train.svm").open("wb") as train, (path / "test.svm").open("wb") as test:
        for table in recipe(rows + rows // 10):
            for part, file in ((table[:rows], train), (table[rows:], test)):
                part.write_csv(file, include_header=False, separator=" ", quote_style="never")
            rows = max(0, rows - len(table))

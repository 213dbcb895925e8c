"""Seven classes, drawn from a multinomial model of twenty correlated numbers."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from .dataset import Dataset
from .recipes import names

_COLUMNS, _CLASSES = 20, 7
_CORRELATION = 0.9  # Of neighbouring columns. It falls as a power of their distance.
_BLOCK_ROWS = 500_000


def labelled(rows: int) -> Iterator[pl.DataFrame]:
    rng, places = np.random.default_rng(7), np.arange(_COLUMNS)
    mixing = np.linalg.cholesky(_CORRELATION ** np.abs(places - places[:, None]))
    slopes, intercepts = rng.normal(0, 0.4, (_CLASSES, _COLUMNS)), rng.normal(0, 0.5, (_CLASSES, 1))
    for start in range(0, rows, _BLOCK_ROWS):
        X = mixing @ rng.standard_normal((_COLUMNS, min(_BLOCK_ROWS, rows - start)))
        scores = intercepts + slopes @ X
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=0)
        yield pl.DataFrame(dict(zip(names(_COLUMNS), X, strict=True)) | {"y": y})


CLASSES = Dataset("classes.parquet", 2_000_000, labelled, names(_COLUMNS))

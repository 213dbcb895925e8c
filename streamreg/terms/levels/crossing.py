"""The levels of a product of categories: the combinations of their levels that occur."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.kernels.levels import MISSING, UNSEEN
from streamreg.sources.values import as_series, factorize
from streamreg.terms.levels.columns import Levels, Lookup, TextLookup
from streamreg.terms.levels.labels import joined


def cross(crossed: Levels, parts: Sequence[Levels], codes: Array) -> Lookup:
    """Look up the combinations of several categories' levels, given a row of codes for each."""
    lacking = codes.min(axis=0) < 0
    positions, count = codes[0], len(parts[0])
    within = [pl.int_range(count, eager=True)]  # Each part's code in each distinct combination.
    for levels, own in zip(parts[1:], codes[1:], strict=True):
        width = max(1, len(levels))
        positions, keys = _distinct_pairs(positions, count, own, width, lacking)
        within, count = [*(part.gather(keys // width) for part in within), keys % width], len(keys)
    columns = zip(parts, within, strict=True)
    labels = joined([levels.labels_at(own) for levels, own in columns])
    found = crossed.find(labels)
    found[found == UNSEEN] -= np.flatnonzero(found == UNSEEN)
    lookup = TextLookup(crossed, found.take(positions), labels.to_arrow())
    if not lookup.complete:
        lookup.codes[lacking & (codes != MISSING).all(axis=0)] = UNSEEN
    return lookup


def _distinct_pairs(
    a: Array, height: int, b: Array, width: int, lacking: Array
) -> tuple[Array, pl.Series]:
    """Each row's position among the distinct values of a·width + b, and those; null if lacking."""
    pairs = a.astype(np.int64) * width + b
    pairs[lacking] = -1
    if height * width <= len(pairs):  # Counting them is several times faster than hashing.
        present = np.bincount(shifted := pairs + 1) > 0
        positions, distinct = (present.cumsum() - 1).take(shifted), np.flatnonzero(present) - 1
    else:
        positions, distinct = factorize(pairs)
    return positions, as_series(distinct).replace(-1, None)

"""X times a matrix of coefficients, and its transpose: for several classes, or several models.

A matrix of coefficients has a row for each term of the basis, and its product a row for each row.
"""

import numpy as np

from streamreg.kernels import classes as kernels
from streamreg.kernels.compiler import Array
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


def times_matrix(space: Space, rows: Rows, beta: Array, unseen: Array | None = None) -> Array:
    """X·beta. In block k, a new level has the coefficients unseen[k], or else gives NaN."""
    dense = space.dense(rows)
    product: Array = dense[:-1].T @ beta[: space.design.target]
    if len(space.blocks):
        unseen = np.full((len(space.blocks), beta.shape[1]), np.nan) if unseen is None else unseen
        kernels.add_level_effects(dense, rows.codes, space.blocks, beta, unseen, product)
    for bag, start in zip(rows.bags, space.bag_starts, strict=True):
        kernels.add_entry_effects(bag.sparse, beta[start:], product)
    return product


def add_transposed_matrix(space: Space, rows: Rows, by_row: Array, total: Array) -> None:
    """total += Xᵀ·by_row."""
    total[: space.design.width] += space.dense(rows) @ by_row
    if space.starts:
        kernels.add_transposed(space.sparse(rows).sparse, np.ascontiguousarray(by_row), total)

"""The gradient pass that reads each row once."""

import numpy as np

from streamreg.families import Family
from streamreg.kernels import gradient as kernels
from streamreg.kernels.compiler import Array
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_MOST_TERMS = 100_000  # With more, a gradient for each piece would outweigh the piece's rows.


def can_fuse(space: Space, loss: Family) -> bool:
    return not (loss.per_class or space.bag_starts) and space.size <= _MOST_TERMS


def add_gradient(
    space: Space, loss: Family, beta: Array, rows: Rows, total: Array
) -> tuple[Array, float]:
    """Add the rows' gradient at `beta` to `total`. Returns their scores, and their summed cost."""
    arrays = rows.numbers.view, rows.codes, rows.weights, rows.offset
    formula = loss.derivatives.band_address, float(loss.parameter)
    basis, scores = space.design.basis(space.shift), np.empty(len(rows))
    return scores, kernels.add_gradient(arrays, basis, space.blocks, formula, beta, scores, total)

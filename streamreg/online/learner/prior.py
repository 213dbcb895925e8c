"""What the exact solver predicts with: least squares with a weak prior, rebuilt from the sums.

The kernel's rank-one updates carry it from one rebuild to the next, so their rounding never builds
up. The prior is a ridge of a few rows on each term, which fades as the term gathers rows. It is
added afresh each time, and so returns when a term's rows have been forgotten.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.online.learner.state import State
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.workers import blas_threads
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled

_FADING_ROWS = 10  # After about this many rows, a term's prior has fallen to an eighth.
_LEAST_RIDGE = 1e-11  # Of a term's own sum of squares: float64 can still invert dependent terms.
_CONVINCING = 25.0  # The squared t-value at which a coefficient counts as proven.
_LONGEST_WAIT = 1 << 18  # In rows, between rebuilds.
# BLAS's threads mostly wait for each other here, and their number would change the rounding.
_BLAS_LOCK = threading.Lock()


class Located(NamedTuple):
    """A block's learned levels, in the order of their places."""

    multiplier: int
    places: Array  # In the learner's state.
    basis: Array  # In the design's basis.


def rebuild(state: State, gram: Gram, sizes: Sequence[int]) -> None:
    """Write (XᵀX + prior)⁻¹ and the coefficients into the state, and set the next rebuild."""
    array, scalars = state.array, state.scalars
    blocks = list(_located(state, sizes))
    places = np.concatenate([state.dense, *(block.places for block in blocks)])
    basis = np.concatenate([state.dense, *(block.basis for block in blocks), [state.design.target]])
    matrix = _centred(gram.matrix().take(basis, 1).take(basis, 2), state)
    products, xty = matrix[:-1, :-1], matrix[-1, :-1]

    squares, scale = np.maximum(products.diagonal(), 0.0), _squares_of_a_row(state, blocks)
    is_level, varies = places >= state.padded, scale > at.TINY
    rows = squares / np.where(varies, scale, np.inf)
    fading = 1 + rows / np.where(is_level, _FADING_ROWS, _FADING_ROWS + len(state.dense))
    ridge = np.where(is_level, at.LEVEL_PRIOR_ROWS, 1.0) * scale / fading**3
    _pin_averages(products, state, blocks)

    free = varies | (places == 0)
    products, xty, places = products[np.ix_(free, free)], xty[free], places[free]
    ridge, least = ridge[free], (_LEAST_RIDGE * squares + 1e-30 * scale)[free]
    if state.half_life:
        noise = 2 * scalars[at.MAIN_COST] * scalars[at.TOTAL] / scalars[at.ROWS]
        ridge = _relaxed(ridge, _inverse(products, least), xty, noise)
    inverse = _inverse(products, ridge + least)

    array[at.INVERSE :] = array[at.MAIN] = 0.0
    array[np.ix_(at.INVERSE + places, places)] = inverse
    array[at.MAIN, places] = (inverse * xty).sum(axis=1)
    array[at.MAIN, 0] += state.shift[-1] - (array[at.MAIN] * array[at.CENTRE])[: state.padded].sum()
    scalars[at.DUE] = state.rows + max(1, min(state.rows // 4, _LONGEST_WAIT))


def _located(state: State, sizes: Sequence[int]) -> Iterator[Located]:
    starts = dict(zip(state.design.blocks, state.design.offsets(sizes), strict=False))
    for block, by_code in zip(state.blocks, state.places, strict=True):
        places = by_code[state.arrivals(block.factor)]
        yield Located(block.multiplier, places, starts[block] + np.arange(len(places)))


def _squares_of_a_row(state: State, blocks: list[Located]) -> Array:
    """What one row adds to each term's sum of squares.

    It goes by the term's range, as a variance would dwindle while the term is quiet.
    """
    low, high = state.array[[at.LOW, at.HIGH], : state.design.width]
    reach = np.maximum(-low, high)
    spread = (high - low) / 2 if 0 in state.dense else reach
    levels = [np.full(len(block.places), reach[block.multiplier]) for block in blocks]
    mean_weight = state.scalars[at.TOTAL] / state.scalars[at.ROWS]
    squares: Array = np.concatenate([spread[state.dense], *levels]) ** 2 * mean_weight
    return squares


def _centred(matrix: Array, state: State) -> Array:
    """With an intercept, the sums about the dense terms' means, which are left in CENTRE."""
    if 0 in state.dense:
        terms = np.arange(1, len(state.dense))
        centre = matrix[0, 0, terms] / matrix[0, 0, 0]
        state.array[at.CENTRE, state.dense[1:]] = centre
        matrix = ChangeOfBasis(terms, 0 * terms, doubled(-centre)).convert_products(matrix)
    high: Array = matrix[0]
    return high


def _pin_averages(products: Array, state: State, blocks: list[Located]) -> None:
    """Hold each block's average effect at zero, where the term without a level can take it up.

    That changes no fitted value. It makes a level that adds nothing an average one.
    """
    start = len(state.dense)
    for multiplier, places, _ in blocks:
        span = slice(start, start + len(places))
        start, squares = span.stop, products.diagonal()[span]
        if multiplier in state.dense and squares.sum() > 0:
            products[span, span] += np.outer(squares, squares / squares.sum())


def _relaxed(ridge: Array, inverse: Array, xty: Array, noise: float) -> Array:
    """The ridge, weakened for each coefficient that the remembered rows clearly support.

    A term's range is never forgotten, so a trend or one wild value would otherwise silence it.
    """
    squares = (inverse * xty).sum(axis=1) ** 2
    proven = (noise > 0) & (squares > _CONVINCING * noise * inverse.diagonal())
    relaxed = ridge.copy()
    relaxed[proven] = np.minimum(ridge[proven], noise / squares[proven])
    return relaxed


def _inverse(products: Array, ridge: Array) -> Array:
    if not len(ridge):
        return products
    matrix = products + np.diag(ridge)
    norm = np.sqrt(np.maximum(matrix.diagonal(), ridge))
    unit = matrix / norm / norm[:, None]
    lapack = scipy.linalg.lapack  # Loaded first, so that the limit on threads covers its BLAS.
    with _BLAS_LOCK, blas_threads(1):
        for extra in 10.0 ** np.arange(-16, 5, 2):  # Raised until the matrix is positive definite.
            np.fill_diagonal(unit, 1.0 + extra)
            factor, failed = lapack.dpotrf(unit, lower=True)
            if not failed:
                break
        lower = np.tril(lapack.dpotri(factor, lower=True)[0]) / norm / norm[:, None]
    inverse: Array = lower + np.tril(lower, -1).T
    return inverse

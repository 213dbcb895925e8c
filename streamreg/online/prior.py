"""What the exact solver predicts with: least squares with a weak prior, rebuilt from the sums.

The kernel's rank-one updates carry it from one rebuild to the next, so their rounding never builds
up. The prior is a ridge of a few rows on each term, which fades as the term gathers rows. It is
added afresh each time, and so returns when a term's rows have been forgotten.
"""

import threading

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from streamreg.features.shear import Shear, doubled
from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array
from streamreg.online.history import History
from streamreg.online.levels import Levels
from streamreg.online.state import State

_FADING_ROWS = 10
_LEAST_RIDGE = 1e-11  # Of a term's own sum of squares: float64 can still invert dependent terms.
_CONVINCING = 25.0  # A squared t-value.
_LONGEST_WAIT = 1 << 18
_HALF_LIVES = 4  # Between rebuilds, during which the prior is forgotten like any row.
# BLAS's threads mostly wait for each other here, and their number would change the rounding.
_BLAS, _BLAS_LOCK = ThreadpoolController(), threading.Lock()


def rebuild(state: State, history: History, levels: Levels, half_life: float | None) -> None:
    history.renew()
    array, scalars, used = state.array, state.scalars, int(state.scalars[at.USED])
    low, high = array[at.LOW], array[at.HIGH]
    located = levels.locate([list(places) for places in levels.places])
    blocks = [(m, own[own < used], basis[own < used]) for m, own, basis in located]
    places = np.concatenate([state.dense, *(own for _, own, _ in blocks)])
    basis = np.concatenate([state.dense, *(basis for _, _, basis in blocks), [state.design.target]])
    # A dense term's scale is half its range: a variance would dwindle while the term is quiet.
    reach = np.maximum(-low, high)[: levels.first]
    spread = (high - low)[state.dense] / 2 if 0 in state.dense else reach[state.dense]
    scale = np.concatenate([spread, *(np.full(len(own), reach[m]) for m, own, _ in blocks)]) ** 2
    scale *= scalars[at.WEIGHT] / scalars[at.ROWS]  # Now the sum of squares that one row brings.

    matrix = _centred(history.gram.matrix().take(basis, 1).take(basis, 2), state)
    products, pull = matrix[:-1, :-1], matrix[-1, :-1]
    squares = np.maximum(products.diagonal(), 0.0)
    is_level, free = places >= levels.first, (scale > 1e-200) | (places == 0)
    rows = squares / np.where(scale > 1e-200, scale, np.inf)
    fading = 1 + rows / np.where(is_level, _FADING_ROWS, _FADING_ROWS + len(state.dense))
    ridge = np.where(is_level, at.LEVEL_PRIOR_ROWS, 1.0) * scale / fading**3
    _pin_averages(products, state, [(m, len(own)) for m, own, _ in blocks])
    products, pull, places = products[np.ix_(free, free)], pull[free], places[free]
    ridge, least = ridge[free], (_LEAST_RIDGE * squares + 1e-30 * scale)[free]
    if half_life:
        noise = 2 * scalars[at.MAIN_COST] * scalars[at.WEIGHT] / scalars[at.ROWS]
        ridge = _relaxed(ridge, _inverse(products, least), pull, noise)
    inverse = _inverse(products, ridge + least)

    array[at.INVERSE :] = array[at.MAIN] = 0.0
    array[np.ix_(at.INVERSE + places, places)] = inverse
    array[at.MAIN, places] = (inverse * pull).sum(axis=1)
    array[at.MAIN, 0] += state.shift[-1] - (array[at.MAIN] * array[at.CENTRE])[: levels.first].sum()
    wait = min(state.rows // 4, _LONGEST_WAIT, _HALF_LIVES * (half_life or _LONGEST_WAIT))
    scalars[at.DUE] = state.rows + max(1, int(wait))


def _centred(matrix: Array, state: State) -> Array:
    """With an intercept, the sums about the dense terms' means, which are left in CENTRE."""
    if 0 in state.dense:
        terms = np.arange(1, len(state.dense))
        centre = matrix[0, 0, terms] / matrix[0, 0, 0]
        state.array[at.CENTRE, state.dense[1:]] = centre
        matrix = Shear(terms, 0 * terms, doubled(-centre)).convert_products(matrix)
    high: Array = matrix[0]
    return high


def _pin_averages(products: Array, state: State, blocks: list[tuple[int, int]]) -> None:
    """Hold each block's average effect at zero, where the term without a level can take it up.

    That changes no fitted value. It makes a level that adds nothing an average one.
    """
    start = len(state.dense)
    for multiplier, count in blocks:
        span = slice(start, start := start + count)
        squares = products.diagonal()[span]
        if multiplier in state.dense and squares.sum() > 0:
            products[span, span] += np.outer(squares, squares / squares.sum())


def _relaxed(ridge: Array, inverse: Array, pull: Array, noise: float) -> Array:
    """The ridge, but no stronger than suits a coefficient that the remembered rows prove.

    A term's range is never forgotten, so a trend or one wild value would otherwise silence it.
    """
    squares = (inverse * pull).sum(axis=1) ** 2
    proven = squares > _CONVINCING * noise * inverse.diagonal()
    relaxed: Array = np.minimum(
        ridge, np.divide(noise, squares, out=ridge.copy(), where=proven & (noise > 0))
    )
    return relaxed


def _inverse(products: Array, ridge: Array) -> Array:
    if not len(ridge):
        return products
    matrix = products + np.diag(ridge)
    norm = np.sqrt(np.maximum(matrix.diagonal(), ridge))
    unit = matrix / norm / norm[:, None]
    with _BLAS_LOCK, _BLAS.limit(limits=1, user_api="blas"):
        for extra in 10.0 ** np.arange(-16, 5, 2):  # More is for sums that are mostly rounding.
            np.fill_diagonal(unit, 1.0 + extra)
            factor, failed = lapack.dpotrf(unit, lower=True)
            if not failed:
                break
        lower = np.tril(lapack.dpotri(factor, lower=True)[0]) / norm / norm[:, None]
    inverse: Array = lower + np.tril(lower, -1).T
    return inverse

"""From sums to coefficients: choosing the basis to solve in, and judging the accuracy."""

from dataclasses import dataclass, replace

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import apply_symmetric
from streamreg.kernels.solve import noise_floor
from streamreg.model.record import Path
from streamreg.passes.accumulators.gram import PRECISE_ERROR, Gram
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.solvers.orthogonal import orthogonalize
from streamreg.solvers.penalized import WEAK_RIDGE, Standardized, held_out_errors, variances
from streamreg.sources.base import Kind
from streamreg.terms.change_of_basis import ChangeOfBasis, submatrix
from streamreg.terms.names import Terms
from streamreg.terms.space import Space

TOLERANCE = 1e-10
# A coefficient whose term explains less than this share of the target's SD is noise around zero.
# It is held to the accuracy of one that explains just this much.
_NEGLIGIBLE = 1e-4
_PROBES = 16
_ROUNDING = 2.0**-50  # Of a stored value: a few last bits, as after a short sum or a CSV export.
_SINGLE_ROUNDING = 2.0**-23
_EXACT_RANGE = 2.0**20  # Products of smaller whole numbers add up exactly within a tile.


@dataclass(frozen=True)
class Solution:
    terms: Terms
    kept: Array  # Which of the terms were fitted.
    space: Space
    beta: Array  # The coefficients in the space's basis.
    raw: Array  # The coefficients of the raw terms.
    residual_squares: float
    root: Array | None = None  # root·rootᵀ is (XᵀX)⁻¹, in the space's basis.
    sure_of_rank: bool = True  # More precise sums would drop the same terms.
    accurate: bool = True  # Rounding in the sums moves no coefficient by more than TOLERANCE.
    exact: bool = False  # The residuals are no more than rounding.
    gap: float = 0.0  # For a lasso that stopped short, the share of its cost that may be left.
    alpha: float | None = None
    path: Path | None = None


class Frame:
    """The basis to solve in: as shifted as it can be while it spans just the terms at `places`.

    With an intercept, multiples of the constant are never added back: they change no span and no
    penalty, and they are what ruins the conditioning.
    """

    def __init__(self, terms: Terms, shift: Array, places: Array, centred: bool) -> None:
        self.movable = terms.movable(places, raw_products=terms.settings.penalized)
        steps = terms.steps[terms.steps[:, 1] != 0] if centred else terms.steps
        self._change = ChangeOfBasis.between(steps, shift, shift * self.movable)
        self._size = terms.size

    def products(self, gram: Gram) -> Array:
        return self._change.convert_products(gram.matrix())

    def to_basis(self, places: Array, coefficients: Array) -> Array:
        """Coefficients on the frame's terms at `places`, in the shifted basis.

        They are double-double, or have only the high part.
        """
        result = np.zeros((2, self._size, coefficients.shape[2]))
        result[: len(coefficients), places] = coefficients
        self._change.inverse().convert_coefficients(result)
        return result


def solve(sums: Sums, settings: Settings) -> Solution:
    terms = Terms(sums.design, sums.levels, settings)
    return _penalized(sums, terms) if settings.penalized else _ordinary(sums, terms)


def term_variances(gram: Gram, terms: Terms) -> Array:
    """For a penalty: each raw term's population variance. A bag's terms are not standardized."""
    frame = Frame(terms, gram.shift, np.append(0, terms.places), centred=True)
    variance = variances(frame.products(gram)[0])
    variance[terms.bags] = variance[terms.bags] > 0
    return variance


def _ordinary(sums: Sums, terms: Terms) -> Solution:
    gram, intercept = sums.gram, terms.settings.intercept
    candidates = np.ones(len(terms.places), bool)
    while True:  # Dropping a term can pin a column's shift, and then the frame must change.
        places = np.append(terms.places[candidates], terms.design.target)
        frame = Frame(terms, gram.shift, places, intercept)
        matrix = frame.products(gram)
        norm = np.sqrt(np.abs(matrix[0].diagonal()))
        rounding = stored_rounding(sums.moments, terms, norm)
        error = summing_error(sums, terms) * norm
        norm, rounding, error = norm[places], rounding[places], error[places]
        matrix = submatrix(matrix, places)
        factor = orthogonalize(matrix, rounding, error)
        del matrix
        if candidates.all():
            sizes = np.abs(factor.combinations[0, :-1][~factor.kept[:-1]])
            certain = (sizes @ rounding) ** 2 + PRECISE_ERROR * (sizes @ norm) ** 2
            sure_of_rank = bool(((sizes @ norm) * (sizes @ error) <= 2 * certain).all())
        candidates[candidates] = factor.kept[:-1]
        if (terms.movable(terms.places[candidates]) >= frame.movable).all():
            break

    space, root = Space(terms.design, terms.sizes, gram.shift), factor.root()
    residual = factor.combinations[:, -1, :, None]
    beta, raw = _coefficients(terms, space, frame.to_basis(places, residual))
    squares = float(factor.remainder[-1])
    if squares <= PRECISE_ERROR * norm[-1] ** 2:  # Even double-double cannot tell it from zero.
        squares = 0.0

    # An error δG in the sums moves θ by G⁻¹·δG·(−θ, 1). Its entries' signs are unrelated, so
    # random signs give its size (Kenney and Laub, 1994) without a product of two large matrices.
    exposed = norm * ~(_compensated(terms)[places] & frame.movable.all())
    size, slip = (np.linalg.norm(residual[0, :, 0] * part) for part in (exposed, error))
    signs = np.random.default_rng(0).choice([-0.5, 0.5], (len(norm), _PROBES))
    moves = root @ (root.T @ (signs * (error * size + exposed * slip)[:, None]))
    fitted = places[factor.kept]
    moves = np.sqrt((space.raw(frame.to_basis(places, moves[None])[0])[fitted] ** 2).mean(axis=1))
    scale = np.maximum(np.abs(raw[fitted]), _NEGLIGIBLE * norm[-1] / norm[factor.kept])
    accurate = bool((moves <= TOLERANCE * scale).all() and size * slip <= 10 * TOLERANCE * squares)
    root = frame.to_basis(places, root[None])[0]
    exact = squares <= noise_floor(residual[0, :, 0].copy(), norm, rounding, error)
    return Solution(
        terms, candidates, space, beta, raw, squares, root, sure_of_rank, accurate, exact
    )


def _compensated(terms: Terms) -> Array:
    """The terms whose sums with any other lose nothing in the adding: levels, and their total."""
    plain = terms.indicators & (terms.design.recipe.weights is None)
    plain[0] = plain.any()
    return plain


def stored_rounding(moments: Moments, terms: Terms, norm: Array) -> Array:
    """The norm of what the rounding of the stored columns adds to each term."""
    recipe = terms.design.recipe
    single = np.array(
        [recipe.kinds.get(name) is Kind.SINGLE for name in (*recipe.numbers, recipe.target)]
    )
    size = moments.root_mean_square
    whole = (moments.fractional == 0) & (size < np.where(single, 2.0**24, 2.0**53))
    stored = np.where(whole, 0.0, np.where(single, _SINGLE_ROUNDING, _ROUNDING)) * size
    term, divisor, column = terms.steps.T
    rounding = np.bincount(term, stored[column] * norm[divisor], terms.size)
    rounding[terms.bags] = _ROUNDING * norm[terms.bags]
    return rounding


def summing_error(sums: Sums, terms: Terms) -> Array:
    """The relative error of each term's sums. Counts and small whole numbers have next to none."""
    moments, design = sums.moments, terms.design
    reach = np.where(moments.fractional, np.inf, np.maximum(1.0, moments.high - moments.low))
    exact = np.array([reach[list(m)].prod() < _EXACT_RANGE for m in design.monomials])
    exact = exact[terms.multipliers] & (design.recipe.weights is None)
    return np.where(exact, PRECISE_ERROR, sums.gram.error)


def _coefficients(terms: Terms, space: Space, residual: Array) -> tuple[Array, Array]:
    """The coefficients in the shifted basis and on the raw terms, from the residual's."""
    beta = -residual[0, :, 0]
    beta[0] += space.shift[-1]
    beta[terms.design.target] = 0.0
    ChangeOfBasis.between(terms.steps, space.shift, 0 * space.shift).convert_coefficients(residual)
    return beta, -residual[0, :, 0]


def _penalized(sums: Sums, terms: Terms) -> Solution:
    settings, gram = terms.settings, sums.gram
    places = np.concatenate([[0], terms.places[terms.places != 0], [terms.design.target]])
    frame = Frame(terms, gram.shift, terms.places, settings.intercept)

    def moments_of(part: Gram) -> Array:
        moments: Array = submatrix(frame.products(part), places)[0]
        return moments

    def standardized(part: Gram) -> Standardized:
        variance = term_variances(part, terms)[places]
        return Standardized.of(moments_of(part), variance, settings.intercept)

    problem, path, alpha = standardized(gram), None, settings.alpha
    if alpha == "cv":
        if not all(fold.weight for fold in sums.folds):
            units = f"groups of {settings.split_by}" if settings.split_by else "rows"
            raise DataError(
                f"There are too few {units} for {settings.folds} folds. "
                "Give alpha a number, or fewer folds."
            )
        alphas, squares = problem.alphas(settings.lasso_share, sums.tally.rows), []
        for held in sums.folds:
            training = Gram(gram.design)
            for fold in (fold for fold in sums.folds if fold is not held):
                training.merge(fold)
            squares.append(
                held_out_errors(
                    standardized(training), moments_of(held), alphas, settings.lasso_share
                )
            )
        errors = np.sum(squares, axis=0) / gram.weight
        by_fold = np.array(squares) / [[fold.weight] for fold in sums.folds]
        std_errors = by_fold.std(axis=0, ddof=1) / np.sqrt(len(by_fold))
        path = Path(alphas.tolist(), errors.tolist(), std_errors.tolist())
        alpha = float(alphas[errors.argmin()])

    if alpha < WEAK_RIDGE and not settings.lasso_share:
        products, excess = submatrix(frame.products(gram), places), 0.0
        vector, sure_of_rank = problem.solve_precisely(products, gram.error, alpha)
    else:
        vector, excess = problem.solve(alpha, settings.lasso_share)
        vector, sure_of_rank = vector[None], True
    residual = frame.to_basis(places, vector[:, :, None])
    squares_left = apply_symmetric(
        gram.matrix(), residual[:, :, 0].copy(), np.zeros((2, terms.size))
    )
    space = Space(terms.design, terms.sizes, gram.shift)
    beta, raw = _coefficients(terms, space, residual)
    raw[places[1:]] = -vector[0, 1:]  # They are raw already, and a lasso's zeros must stay exact.
    kept = np.isin(terms.places, [0, *places[problem.kept]])
    solution = Solution(terms, kept, space, beta, raw, max(0.0, squares_left))
    gap = excess and excess / max(excess, solution.residual_squares / (2 * gram.weight))
    return replace(solution, sure_of_rank=sure_of_rank, gap=gap, alpha=alpha, path=path)

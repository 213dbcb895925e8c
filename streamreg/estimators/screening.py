"""The first pass of an exact fit that has no closed form: which terms to fit, and in what basis."""

from dataclasses import dataclass, replace

import numpy as np

from streamreg.estimators.checks import check_data
from streamreg.estimators.least_squares.fit import first_pass, needs_second_pass, second_pass
from streamreg.estimators.least_squares.solution import Frame, solve, term_variances
from streamreg.estimators.least_squares.sums import Sums
from streamreg.estimators.likelihood import saturated_sums
from streamreg.estimators.multinomial import for_classes
from streamreg.estimators.objective import Objective
from streamreg.estimators.raw_products import unresolved_columns
from streamreg.estimators.task import Survey, Task
from streamreg.kernels.compiler import Array
from streamreg.passes.plan import Feed, Plan
from streamreg.solvers.quadratic import solver_for
from streamreg.terms.names import Terms
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_ROWS_PER_TERM = 50  # A sample with this many gives nearly the Hessian of all the rows.
_COSTLY = 5.0  # A `hessian_price` that repays using only those.
_MOST_INFLATION = 1e8  # Beyond this variance inflation factor, float64 sums leave under 8 digits.


@dataclass(frozen=True)
class Screening:
    """`space` and `products` are for a single score, however many the loss has."""

    sums: Sums
    survey: Survey
    terms: Terms
    kept: Array  # Which of the terms are independent of those before them.
    space: Space
    products: Array  # The mean products of the basis's terms.
    scale: Array  # For each entry of θ, the mean square of what the other terms leave of its term.
    row_ridge: Array  # For each entry of θ, about the square of its term in a row that has it.
    sample: Rows
    feed: Feed | Rows  # All the rows. If they are few they are in memory, which spares any pass.

    @property
    def places(self) -> Array:
        places: Array = self.terms.places[self.kept]
        return places

    @property
    def mass(self) -> Array:
        """The mean square of each term of the basis."""
        return self.products.diagonal()

    def nearest(self, beta: Array) -> Array:
        """The coefficients on the fitted terms alone whose scores are nearest to those of `beta`.

        Both are on the whole basis: a vector, or a matrix with a column for each score.
        """
        own, nearest = self.products[self.places], np.zeros_like(beta)
        solve = solver_for(own[:, self.places])
        nearest[self.places] = np.apply_along_axis(solve, 0, own @ beta)
        return nearest


def screen(task: Task) -> Plan[tuple[Objective, Screening]]:
    settings, loss, starts = task.settings, task.loss, task.for_iterating(sample=True)
    if loss.has_saturated and not settings.penalized:
        starts = {**starts, loss.name: saturated_sums(loss)}
    sums, survey = yield from first_pass(task, starts)
    check_data(task, sums.tally, sums.moments, sums.levels)
    # Least squares says which terms are independent, and for that any ridge will do.
    linear = settings.replace(penalty="ridge", alpha=1.0) if settings.penalized else settings
    solution = solve(sums, linear)
    if needs_second_pass(sums, solution.sure_of_rank):
        sums = yield from second_pass(task, survey, sums)
        solution = solve(sums, linear)
    terms = Terms(task.design, sums.levels, settings)
    places = terms.places[solution.kept]
    # A penalty is on the raw products, so θ must hold their coefficients. Where unshifted columns
    # would lose too many digits, the basis is shifted all the same, and those products are axes.
    far = settings.penalized and unresolved_columns(task.design, sums.moments, settings, False)
    shift = sums.gram.shift * terms.movable(places, raw_products=settings.penalized and not far)
    space = Space(terms.design, terms.sizes, shift)
    objective = Objective.of(space, places, term_variances(sums.gram, terms), settings)
    if far:
        frame = Frame(terms, shift, places, settings.intercept)
        raw_terms = frame.to_basis(places, np.eye(len(places))[None])[0, places]
        objective = replace(objective, axes=raw_terms)
    (gram := sums.gram.copy()).rebase(shift)
    products = gram.matrix()[0] / gram.weight

    own = objective.project_products(products)
    inflation, sparse = _inflation(own), places >= terms.design.width
    if settings.penalized:  # Every level is then a term, so each block is collinear by design.
        inflation[sparse] = 1.0
    scale = own.diagonal() / inflation
    if inflation.max(initial=1.0) > _MOST_INFLATION and not settings.penalized:
        objective, scale = objective.orthonormal(gram), np.ones(len(places))
    row_ridge = np.where(sparse, 1.0, scale * (places != 0))
    if objective.loss.per_class:
        objective = for_classes(objective, survey.totals["classes"], settings.penalized)
        scale, row_ridge = scale[objective.terms], row_ridge[objective.terms]
    sample = survey.sample()
    feed = sample if len(sample) == sums.tally.rows else survey.again
    if feed is sample and not settings.cross_validated:
        sample = _thinned(sample, objective)
    return objective, Screening(
        sums, survey, terms, solution.kept, space, products, scale, row_ridge, sample, feed
    )


def _thinned(rows: Rows, objective: Objective) -> Rows:
    """Many classes make each Hessian costly, so some of the rows stand in until the last step."""
    stride = len(rows) // (_ROWS_PER_TERM * (1 + len(objective.places)))
    if objective.loss.per_class and objective.hessian_price > _COSTLY and stride > 2:
        return rows.take(np.arange(0, len(rows), stride))
    return rows


def _inflation(products: Array) -> Array:
    """Each term's variance inflation factor, up to about 1e12."""
    norm = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    unit = products / norm / norm[:, None] + 1e-12 * np.eye(len(norm))
    inflation: Array = np.abs(np.linalg.inv(unit).diagonal())
    return inflation

"""What Newton's method needs to fit the coefficients of several classes at once."""

from functools import partial

import numpy as np

from streamreg.errors import UsageError
from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.objective import Objective
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.classes import ClassCounts, ClassGram
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.solvers.orthogonal import factor_terms
from streamreg.solvers.quadratic import solver_for
from streamreg.terms.change_of_basis import doubled
from streamreg.terms.design import Block
from streamreg.terms.names import Terms
from streamreg.terms.recipe import MAX_EXACT_TERMS, too_many_terms
from streamreg.terms.rows import Rows


def for_classes(each: Objective, counts: ClassCounts, penalized: bool) -> ClassObjective:
    """The first class is held at zero, in every term that no penalty settles."""
    terms, classes = len(each.places), len(counts.weights)
    if terms * classes > MAX_EXACT_TERMS:
        cause = f"{terms:,} terms for each of {classes:,} classes make {terms * classes:,}"
        raise UsageError(too_many_terms(cause, MAX_EXACT_TERMS), "solver")
    free = np.ones((terms, classes), bool)
    free[:, 0] = (each.places != 0) & penalized
    return ClassObjective.across(each, counts, free)


def empty_cells(terms: Terms, objective: ClassObjective, products: Array) -> Array:
    """Coefficients that lower by one the score of each class that never occurs in a row's level.

    `products` has the mean products of the basis's terms.
    """
    scores, places = np.zeros((terms.size, len(objective.shares))), objective.each.places
    for factor, cells in enumerate(objective.counts.cells):
        if (block := Block(factor, 0)) in terms.design.wanted_blocks:
            scores[terms.span(block)] -= cells.T == 0
    beta = np.zeros_like(scores)
    if scores.any() and objective.axes is None:
        # Least squares gives the same scores without the levels that are no terms.
        solve = solver_for(products[np.ix_(places, places)])
        wanted = products[places] @ (scores - scores[:, :1])
        beta[places] = np.column_stack([solve(own) for own in wanted.T])
    return beta.ravel()


def open_directions(
    objective: ClassObjective, feed: Feed | Rows, theta: Array, least: float
) -> Plan[Array]:
    """The changes of the coefficients that affect only classes which the rows have ruled out.

    Those have less than the `least` probability. A Hessian that takes the others as equally likely
    leaves just these directions open.
    """
    possible = partial(_possible_classes, objective, theta, least)
    start = partial(ClassGram, objective.space, possible, objective.axes_on_basis)
    products = yield from fold(feed, start, "Checking for separation")
    factor = factor_terms(doubled(-objective.project_matrix(products.matrix())), 1e-13)
    return objective.beta(factor.combinations[0, :-1, :-1][~factor.kept[:-1]].T)


def _possible_classes(objective: ClassObjective, theta: Array, least: float, rows: Rows) -> Array:
    possible = objective.loss.respond(objective.scores(rows, theta)) >= least
    possible[rows.y.astype(np.int64), np.arange(len(rows))] = True
    return possible.astype(float)

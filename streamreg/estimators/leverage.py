"""Newton's steps when a few rows have much leverage: those of a rare level, or a wild value.

A step moves such a row's score so far that its curvature says little about its cost, and one such
row can hold back the whole step, pass after pass. So the first pass keeps these rows. A step then
minimizes their true cost, in memory, plus the quadratic model of all the others.
"""

from functools import partial

import numpy as np

from streamreg.estimators.objective import Objective
from streamreg.estimators.screening import Screening
from streamreg.kernels.compiler import Array
from streamreg.kernels.gram import weighted_squares
from streamreg.passes.accumulators.base import Bundle, Mapped, Starts
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.solvers.newton import end_of, newton
from streamreg.solvers.search import Outcome, Point
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


def rough_leverage(space: Space, mass: Array, rows: Rows) -> Array:
    """Each row's sum of squared terms, each over its mean square `mass`. Correlation is ignored."""
    reach = np.divide(1.0, mass, out=np.zeros_like(mass), where=mass > 0)
    basis = space.design.basis(space.shift)
    leverage = weighted_squares(rows.numbers.view, rows.codes, basis, space.blocks, reach)
    for bag, first in zip(rows.bags, space.bag_starts, strict=True):
        leverage += bag.squared().times(reach[first:])
    return leverage


class FullNewton:
    """Newton's method on all the rows. It keeps those of great leverage, up to a sample's size."""

    def __init__(self, objective: Objective, screening: Screening, fallback: Point | None) -> None:
        self._objective, self._fallback = objective, fallback
        self._feed, self._weight = screening.feed, screening.sums.gram.weight
        self._rows: Rows | None = None
        self._search: Starts = {}
        if isinstance(self._feed, Feed):
            space, room = screening.space, len(screening.sample)
            # The rows' weighted leverages add up to the terms times the weight.
            choose = partial(_above, space, screening.mass.copy(), space.size * self._weight / room)
            kept: Starts = {"tally": Tally, "rows": partial(Sample, Lottery(room, 0))}
            self._search = {"kept": partial(Mapped, choose, kept)}

    def approach(self, start: Array, tolerance: float) -> Plan[Array]:
        """Near to the minimum, by passes that leave out the costly metrics."""
        objective = self._objective.without_details()
        return end_of((yield from self._minimize(objective, start, tolerance, False)))

    def finish(self, start: Array, tolerance: float, expected: bool) -> Plan[Outcome]:
        """To the minimum, with every metric. With `expected`, the steps are Fisher scoring."""
        return (yield from self._minimize(self._objective, start, tolerance, expected))

    def _minimize(
        self, objective: Objective, start: Array, tolerance: float, expected: bool
    ) -> Plan[Outcome]:
        evaluate, penalty = partial(self._evaluate, objective, expected), objective.penalty
        refine = partial(self._refine, expected, tolerance)
        fallback, self._fallback = self._fallback, None  # Only the first start can be wild.
        return newton(evaluate, start, penalty, tolerance, refine=refine, fallback=fallback)

    def _evaluate(self, objective: Objective, expected: bool, theta: Array) -> Plan[Point]:
        starts = {"gradient": objective.sums_at(theta, True, expected), **self._search}
        totals = yield from fold(self._feed, partial(Bundle, starts), "Descending")
        if self._search and totals["kept"]["tally"].rows:
            self._rows = totals["kept"]["rows"].rows()
        self._search = {}
        return objective.point(theta, totals["gradient"], curved=True)

    def _refine(self, expected: bool, tolerance: float, point: Point) -> Plan[Array | None]:
        """The step that minimizes the kept rows' true cost plus the others' quadratic model."""
        if self._rows is None:
            return None
        on_kept = self._objective.without_details().on(self._rows, True, expected)
        share, here = self._rows.weight / self._weight, (yield from on_kept(point.theta))
        assert point.hessian is not None
        assert here.hessian is not None
        gradient = point.gradient - share * here.gradient  # Of the other rows.
        hessian = point.hessian - share * here.hessian

        def model(theta: Array) -> Plan[Point]:
            move = theta - point.theta
            kept = (yield from on_kept(theta)) if move.any() else here
            assert kept.hessian is not None
            change = hessian @ move
            cost = point.cost + share * (kept.cost - here.cost) + move @ (gradient + change / 2)
            slope = gradient + change + share * kept.gradient
            return Point(theta, cost, slope, hessian + share * kept.hessian)

        outcome = yield from newton(model, point.theta, self._objective.penalty, tolerance)
        step: Array = end_of(outcome) - point.theta
        return step


def _above(space: Space, mass: Array, least: float, rows: Rows) -> Rows:
    return rows.at(np.flatnonzero(rough_leverage(space, mass, rows) * rows.full_weights > least))

"""Epochs of mini-batch or per-row steps, on scaled terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels import class_descent, descent
from streamreg.kernels.compiler import Array
from streamreg.kernels.descent import Item
from streamreg.passes.accumulators.base import State
from streamreg.passes.plan import Feed, Plan, Replay, drain
from streamreg.passes.sink import Sink
from streamreg.settings import Settings
from streamreg.terms.classes import score_count
from streamreg.terms.numbers import allocate
from streamreg.terms.rows import Rows

TRACE_POINTS = 20

Trace = list[tuple[float, float]]  # Points of a learning curve: epochs so far, and the cost there.


@dataclass(frozen=True)
class Scaling:
    """Descent steps on z = (term − centre)·factor, for each term of the basis.

    Only dense terms are centred, so that a level costs nothing in rows that lack it. A term that
    is not fitted has a factor of zero. With `root`, nothing is centred, and the dense z are
    multiplied by its inverse.
    """

    centre: Array
    factor: Array
    root: Array | None = None

    def coefficients(self, weights: Array) -> Array:
        """From coefficients on the scaled terms to those on the basis."""
        beta, width = self._by_term(weights), len(self.centre)
        if self.root is not None:
            beta[:width] = np.linalg.solve(self.root.T, beta[:width])
        beta *= self.factor[:, None]
        beta[0] -= self.centre @ beta[:width]
        return beta.ravel()

    def weights(self, beta: Array) -> Array:
        """The inverse of `coefficients`."""
        weights, width = self._by_term(beta), len(self.centre)
        weights[0] += self.centre @ weights[:width]
        weights /= np.where(self.factor > 0, self.factor, 1.0)[:, None]
        if self.root is not None:
            weights[:width] = self.root.T @ weights[:width]
        return weights.ravel()

    def gradient(self, gradient: Array) -> Array:
        """From a gradient on the basis to that on the scaled terms; there must be no `root`."""
        centred = self._by_term(gradient)
        centred[: len(self.centre)] -= np.outer(self.centre, centred[0])
        return np.ravel(centred * self.factor[:, None])

    def _by_term(self, vector: Array) -> Array:
        """A copy, with a column for each of a row's scores."""
        return vector.reshape(len(self.factor), -1).copy()


class Epoch(Sink[Item]):
    """An epoch's place in its rows, and their costs so far. Its public attributes are its state."""

    def __init__(self, rule: descent.Rule, seen: int) -> None:
        self._rule = rule
        self.clock = np.array([seen, 0, 0])
        self.trace = np.zeros((2, min(TRACE_POINTS, rule.epoch_rows)))

    @property
    def costs(self) -> Array:
        """The summed costs and the weights of the epoch's parts."""
        return self.trace[:, self.trace[1] > 0]

    def state(self) -> State:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def restore(self, state: State) -> None:
        vars(self).update(state)


OwnEpoch = TypeVar("OwnEpoch", bound=Epoch)


def sweep(
    objective: Objective,
    scaling: Scaling,
    survey: Survey,
    settings: Settings,
    start: Callable[[], OwnEpoch],
    done: int,
    wanted: int | None,
) -> Plan[OwnEpoch]:
    """Give the rows to the epoch that follows `done` others: all of them, or about `wanted`."""
    feed = survey.again
    if settings.shuffle:
        feed = Feed(Replay(survey.totals["spool"], (settings.seed, done), wanted))
    mean_weight = survey.totals["moments"].weight / survey.totals["tally"].rows
    prepare = _Preparation(objective, scaling, mean_weight)
    return (yield from drain(feed, start, f"Epoch {done + 1}", prepare))


def trace_of(costs: Array, done: int, penalty: float) -> Trace:
    """The mean cost in each part of the epoch that followed `done` others."""
    ends = done + np.arange(1, costs.shape[1] + 1) / costs.shape[1]
    return list(zip(ends.tolist(), (costs[0] / costs[1] + penalty).tolist(), strict=True))


class _Steps(Epoch):
    def __init__(
        self,
        kernel: Callable[..., None],
        rule: descent.Rule,
        terms: Array,
        weights: Array,
        seen: int,
    ) -> None:
        super().__init__(rule, seen)
        self._kernel, self._terms, self.weights = kernel, terms, weights.copy()
        self.touched = np.zeros(terms.shape[1], np.int64)

    def consume(self, item: Item) -> None:
        state = self.weights, self.clock, self.touched, self.trace
        self._kernel(self._rule, item, self._terms, *state)


class Descender:
    """A descent's state from one epoch to the next.

    `mass` is each basis term's mean square. With classes, `class_rates` multiply the rate.
    A level's rate is divided by its `curvatures`, its rows' mean as a multiple of all rows'.
    """

    def __init__(
        self,
        objective: Objective,
        scaling: Scaling,
        rule: descent.Rule,
        mass: Array,
        start: Array,
        class_rates: Array | None = None,
        curvatures: Array | float = 1.0,
    ) -> None:
        self._objective, self._scaling, self._rule = objective, scaling, rule
        scores = self._scores = score_count(objective.loss, objective.space.design)
        self._kernel: Callable[..., None] = descent.descend
        if objective.loss.per_class:
            self._kernel = partial(
                class_descent.descend, np.ones(scores) if class_rates is None else class_rates
            )
        factor, (l1, l2) = scaling.factor.repeat(scores), map(objective.beta, objective.penalty)
        self._terms = np.stack([mass.repeat(scores) * factor**2, l1 * factor, l2 * factor**2])
        self._terms *= (
            curvatures  # The kernel divides a level's penalty by its mass, so both scale.
        )
        self._state = np.zeros((4, len(factor)))
        self._state[descent.THETA] = scaling.weights(objective.beta(start))
        self.epochs = 0
        self.trace: Trace = []

    @property
    def theta(self) -> Array:
        with np.errstate(all="ignore"):  # The caller reports divergence.
            beta = self._scaling.coefficients(self._state[descent.THETA])
        theta: Array = beta[self._objective.places]
        return theta

    def noise(self, slope_square: float, squares: Array) -> float:
        """About how far above its minimum stochastic steps of the present size keep the cost.

        It takes the mean squares of the loss's slope, and of each scaled term.
        """
        rule, summed = self._rule, self._state[descent.SQUARES]
        rates = np.full(len(summed), rule.rate / (1 + self.epochs) ** rule.decay)
        if rule.optimizer == descent.ADAGRAD:
            rates /= np.sqrt(np.where(summed > 0, summed, np.inf))
        return slope_square * float(rates @ squares.repeat(self._scores)) / (4 * rule.batch_size)

    def step(self, gradient: Array) -> None:
        """An epoch that is one step, by the mean gradient over all the rows."""
        self._state[descent.GRADIENT] = self._scaling.gradient(self._objective.beta(gradient))
        descent.step_all(self._rule, self._state, self._terms, self.epochs * self._rule.epoch_rows)
        self.epochs += 1

    def sweep(self, survey: Survey, settings: Settings, wanted: int | None = None) -> Plan[float]:
        """An epoch of small steps. Returns the mean of the rows' costs as they were met."""
        rule, done = self._rule, self.epochs
        start = partial(
            _Steps, self._kernel, rule, self._terms, self._state, done * rule.epoch_rows
        )
        epoch = yield from sweep(
            self._objective, self._scaling, survey, settings, start, done, wanted
        )
        self._state, self.epochs = epoch.weights, done + 1
        with np.errstate(all="ignore"):
            penalty = self._objective.penalty.value(self.theta)
            self.trace += trace_of(epoch.costs, done, penalty)
            return float(epoch.costs[0].sum() / epoch.costs[1].sum() + penalty)


class _Preparation:
    """Turns rows into the arrays that the descent kernel takes, on the reading threads."""

    def __init__(self, objective: Objective, scaling: Scaling, mean_weight: float) -> None:
        self._space, self._scaling, self._mean_weight = objective.space, scaling, mean_weight
        self._factor = scaling.factor[: len(scaling.centre)]
        # A level that is not fitted has no mass, so its factor of zero need not be applied.
        self._scales_levels = not np.isin(scaling.factor[len(scaling.centre) :], (0, 1)).all()
        self._whitening = np.empty((0, 0))
        if scaling.root is not None:
            self._whitening = np.linalg.solve(scaling.root, np.diag(self._factor))

    def __call__(self, rows: Rows) -> Item:
        space, scaling = self._space, self._scaling
        dense, basis = allocate(len(rows), len(self._factor)), space.design.basis(space.shift)
        descent.scale_dense(
            rows.numbers.view, basis, scaling.centre, self._factor, self._whitening, dense
        )
        starts, places, values = space.sparse(rows)
        if self._scales_levels:
            values = values * scaling.factor[places]
        weights = rows.full_weights / self._mean_weight
        return dense, (starts, places, values), rows.y.copy(), weights, rows.offset


def rule_for(settings: Settings, objective: Objective, survey: Survey, rate: float) -> descent.Rule:
    optimizers = {"plain": descent.PLAIN, "adagrad": descent.ADAGRAD, "auto": descent.AUTO}
    loss = objective.loss
    return descent.Rule(
        optimizer=optimizers[settings.optimizer],
        rate=float(rate),
        decay={"constant": 0.0, "inverse_sqrt": 0.5, "inverse": 1.0}[settings.schedule],
        head_start=0.0,
        batch_size=settings.batch_size if settings.solver == "minibatch" else 1,
        epoch_rows=survey.totals["tally"].rows,
        derivatives=0 if loss.per_class else loss.derivatives.address,
        loss_parameter=float(loss.parameter),
        penalized=settings.penalized,
        log_link=loss.log_link,
    )

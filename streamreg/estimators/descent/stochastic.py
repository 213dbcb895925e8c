"""Epochs of mini-batch or per-row steps, on scaled terms."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels import descent
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import State
from streamreg.passes.plan import Feed, Plan, Replay, drain
from streamreg.passes.sink import Sink
from streamreg.settings import Settings
from streamreg.terms.numbers import allocate
from streamreg.terms.rows import Rows

TRACE_POINTS = 20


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
        beta, width = weights.copy(), len(self.centre)
        if self.root is not None:
            beta[:width] = np.linalg.solve(self.root.T, beta[:width])
        beta *= self.factor
        beta[0] -= beta[:width] @ self.centre
        return beta

    def weights(self, beta: Array) -> Array:
        """The inverse of `coefficients`."""
        weights, width = beta / np.where(self.factor > 0, self.factor, 1.0), len(self.centre)
        weights[0] += beta[:width] @ self.centre
        if self.root is not None:
            weights[:width] = self.root.T @ weights[:width]
        return weights

    def gradient(self, gradient: Array) -> Array:
        """From a gradient on the basis to that on the scaled terms; there must be no `root`."""
        centred = gradient.copy()
        centred[: len(self.centre)] -= self.centre * gradient[0]
        return centred * self.factor


class Epoch(Sink[tuple[Array, ...]]):
    """Carries a descent's state through one epoch. It consumes the arrays that the kernel takes."""

    def __init__(self, rule: descent.Rule, terms: Array, weights: Array, seen: int) -> None:
        self._rule, self._terms = rule, terms
        self.weights = weights.copy()
        self.clock = np.array([seen, 0, 0])
        self.touched = np.zeros(terms.shape[1], np.int64)
        self.trace = np.zeros((2, min(TRACE_POINTS, rule.epoch_rows)))

    def consume(self, item: tuple[Array, ...]) -> None:
        state = self.weights, self.clock, self.touched, self.trace
        dense, slots, values, y, weights = item
        descent.descend(self._rule, dense, slots, values, y, weights, self._terms, *state)

    def state(self) -> State:
        return {name: getattr(self, name) for name in ("weights", "clock", "touched", "trace")}

    def restore(self, state: State) -> None:
        vars(self).update(state)


class Descender:
    """A descent's state from one epoch to the next. `mass` is each basis term's mean square."""

    def __init__(
        self, objective: Objective, scaling: Scaling, rule: descent.Rule, mass: Array, start: Array
    ) -> None:
        self._objective, self._scaling, self._rule = objective, scaling, rule
        factor, (l1, l2) = scaling.factor, map(objective.beta, objective.penalty)
        self._terms = np.stack([mass * factor**2, l1 * factor, l2 * factor**2])
        self._state = np.zeros((4, len(factor)))
        self._state[descent.THETA] = scaling.weights(objective.beta(start))
        self.epochs = 0
        self.trace: list[tuple[float, float]] = []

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
        rates = np.full(len(squares), rule.rate / (1 + self.epochs) ** rule.decay)
        if rule.optimizer == descent.ADAGRAD:
            rates /= np.sqrt(np.where(summed > 0, summed, np.inf))
        return slope_square * float(rates @ squares) / (4 * rule.batch_size)

    def step(self, gradient: Array) -> None:
        """An epoch that is one step, by the mean gradient over all the rows."""
        self._state[descent.GRADIENT] = self._scaling.gradient(self._objective.beta(gradient))
        descent.step_all(self._rule, self._state, self._terms, self.epochs * self._rule.epoch_rows)
        self.epochs += 1

    def sweep(self, survey: Survey, settings: Settings, wanted: int | None = None) -> Plan[float]:
        """An epoch of small steps. Returns the mean of the rows' costs as they were met."""
        rule, feed = self._rule, survey.again
        if settings.shuffle:
            feed = Feed(Replay(survey.totals["spool"], (settings.seed, self.epochs), wanted))
        start = partial(Epoch, rule, self._terms, self._state, self.epochs * rule.epoch_rows)
        mean_weight = survey.totals["moments"].weight / survey.totals["tally"].rows
        prepare = _Preparation(self._objective, self._scaling, mean_weight)
        epoch = yield from drain(feed, start, f"Epoch {self.epochs + 1}", prepare)
        self._state = epoch.weights
        with np.errstate(all="ignore"):
            penalty = self._objective.penalty.value(self.theta)
            costs, weights = epoch.trace[:, epoch.trace[1] > 0]
            ends = self.epochs + np.arange(1, len(costs) + 1) / len(costs)
            self.trace += zip(ends.tolist(), (costs / weights + penalty).tolist(), strict=True)
            self.epochs += 1
            return float(costs.sum() / weights.sum() + penalty)


class _Preparation:
    """Turns rows into the arrays that the descent kernel takes, on the reading threads."""

    def __init__(self, objective: Objective, scaling: Scaling, mean_weight: float) -> None:
        self._space, self._scaling, self._mean_weight = objective.space, scaling, mean_weight
        self._factor = scaling.factor[: len(scaling.centre)]
        self._whitening = np.empty((0, 0))
        if scaling.root is not None:
            self._whitening = np.linalg.solve(scaling.root, np.diag(self._factor))

    def __call__(self, rows: Rows) -> tuple[Array, ...]:
        space, scaling = self._space, self._scaling
        dense, basis = allocate(len(rows), len(self._factor)), space.design.basis(space.shift)
        descent.scale_dense(
            rows.numbers.view, basis, scaling.centre, self._factor, self._whitening, dense
        )
        slots = space.slots(rows)
        values = scaling.factor[slots]
        if space.blocks[:, 1].any():
            values *= space.dense(rows)[space.blocks[:, 1]]
        return dense, slots, values, rows.y.copy(), rows.full_weights / self._mean_weight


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
        derivatives=loss.derivatives.address,
        loss_parameter=float(loss.parameter),
        penalized=settings.penalized,
    )

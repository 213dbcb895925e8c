"""Choosing alpha for an iterative fit, by the cost on held-out rows.

For each fold and each alpha of a grid, L-BFGS fits the rows outside the fold, and the pass that
gives a gradient also scores the rows inside. With a smooth loss and an estimate of the whole
Hessian, all these fits share every pass. Otherwise a fit needs a better start to converge, so
alpha falls a few values at a time, and each fold goes on from where the last values left it.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.descent.preconditioner import mean_curvature, rough_fit
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit, Path
from streamreg.passes.accumulators.folds import FoldGradients, Models
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.settings import Settings
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.solvers.newton import newton
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Point, Search
from streamreg.terms.rows import Draw, Rows, uniform

_ENOUGH_ROWS = 100_000  # Once this many rows are held out, further folds would change nothing.
_SHARED_TERMS = 200_000  # In all the fits that share a pass.
_SHARED_ALPHAS = 4  # The most that share a pass, unless all of them do.
_LEAST_CURVATURE = 0.01  # As a share of the mean, since other folds and alphas curve differently.
_PATH_TOLERANCE = 1e-3  # As a share of what the penalty adds to the cost.
_SMOOTHING = 0.2  # The width over which a corner is rounded, as a share of the held-out cost.
_MOST_STEPS = 30  # For one fold and alpha.


class Choice(NamedTuple):
    alpha: float
    path: Path
    theta: Array  # The mean of the folds' fits at that alpha.


class _Trial(NamedTuple):
    """What a fold's fit asks of a pass."""

    fold: int
    smoothing: float
    theta: Array


@dataclass(frozen=True)
class _SharedCurvature(Curvature):
    """For many searches that take turns. Only the latest keeps its large factorization."""

    _latest: dict[object, Callable[[Array], Array]] = field(default_factory=dict)

    def inverse(self, penalty: Penalty, free: Array) -> Callable[[Array], Array]:
        key = object()

        def apply(vector: Array) -> Array:
            if key not in self._latest:
                self._latest.clear()
                self._latest[key] = Curvature.inverse(self, penalty, free)
            return self._latest[key](vector)

        return apply


def cross_validate(
    objective: Objective,
    survey: Survey,
    sample: Rows,
    moments: Curvature,
    start: Array,
    settings: Settings,
) -> Plan[Choice]:
    """`objective` has an alpha of one, and `moments` estimates its terms' mean products."""
    rows, objective = survey.totals["tally"].rows, objective.without_details()
    small = len(sample) == rows
    # Only the source has the groups that split_by needs.
    feed: Feed | Rows = survey.feed if settings.split_by else sample if small else survey.again
    all_at_once = moments.complete and not objective.loss.has_corner
    enough = settings.folds if all_at_once else math.ceil(_ENOUGH_ROWS * settings.folds / rows)
    folds = range(min(settings.folds, enough))
    # The most fits that share a pass.
    together = sys.maxsize if all_at_once else max(1, _SHARED_TERMS // objective.space.size)
    run = partial(_run_together, objective, feed, settings, together)
    points = yield from run([_evaluate(k, 0.0, start) for k in folds])
    # In memory and with the whole Hessian, more digits cost next to nothing.
    cheap = moments.complete and (isinstance(feed, Rows) or objective.loss.quadratic)
    tolerance = noise_tolerance(objective, rows) * (0.01 if cheap else 1.0)
    floor, cornered = 1e-10 * points[0].cost, objective.loss.has_corner

    def descend(k: int, point: Point, alpha: float, hessian: Curvature) -> Search[Point]:
        # L-BFGS stalls where many rows sit at a corner, so that is rounded, by less than the noise.
        smoothing = cornered * max(_SMOOTHING * _held_out_error(objective, [point])[0], floor)
        penalty, evaluate = objective.penalized_by(alpha).penalty, partial(_evaluate, k, smoothing)
        if smoothing:
            point, hessian = (yield from evaluate(point.theta)), moments.scaled(0.2 / smoothing)
        # The further an alpha is from the best, the fewer digits its cost needs.
        rise = _rise(hessian, penalty, point.theta) if width == len(grid) else 0.0
        own = max(tolerance, _PATH_TOLERANCE * rise / max(point.cost, floor))
        outcome = yield from lbfgs(evaluate, point, penalty, hessian, own, floor, _MOST_STEPS)
        return outcome.point

    hessian = moments.scaled(mean_curvature(objective, sample, start))
    grid = _grid(objective, hessian, points[0], rows, per_decade=4 if small else 2)
    # `width` is the number of alphas that are fitted side by side.
    if isinstance(feed, Rows):  # Passes are free, and a warm start saves work.
        width = 1
    elif all_at_once:
        width = len(grid)
        if not objective.loss.quadratic:
            pilot = yield from _pilot(objective, survey, sample, moments, points[0], settings)
            hessian = _curvature(objective, sample, moments, pilot.theta, pilot.hessian)
            points = yield from run([_evaluate(k, 0.0, pilot.theta) for k in folds])
    else:
        width = int(np.clip(together // len(folds), 1, _SHARED_ALPHAS))
    path, best = Path([], [], []), start
    for first in range(0, len(grid), width):
        alphas = grid[first : first + width]
        shared = _SharedCurvature(**vars(hessian)) if width > _SHARED_ALPHAS else hessian
        fits = yield from run(
            [descend(k, points[k], alpha, shared) for alpha in alphas for k in folds]
        )
        for alpha, points in zip(alphas, _in_groups(fits, len(folds)), strict=True):
            error, std_error = _held_out_error(objective, points)
            if error < min(path.errors, default=np.inf):
                best = np.mean([point.theta for point in points], axis=0)
            path.alphas.append(alpha)
            path.errors.append(error)
            path.std_errors.append(std_error)
        # Where only a diagonal is known, each weaker penalty takes more passes than the last.
        if path.errors[-1] > min(path.errors) * (1.05 if moments.complete else 1.001):
            break
        theta, matrix = points[0].theta, None
        if moments.complete and objective.loss.score_name:
            matrix = (yield from objective.on(sample, curved=True)(theta)).hessian
        hessian = _curvature(objective, sample, moments, theta, matrix)
    return Choice(path.alphas[int(np.argmin(path.errors))], path, best)


def with_choice(fit: Fit, choice: Choice | None) -> Fit:
    return fit.replace(alpha=choice.alpha, path=choice.path) if choice else fit


def noise_tolerance(objective: Objective, rows: int) -> float:
    """A hundredth of the share of the cost that the terms would remove by fitting noise alone."""
    return 0.01 * min(1.0, len(objective.places) / rows)


def _pilot(
    objective: Objective,
    survey: Survey,
    sample: Rows,
    moments: Curvature,
    null: Point,
    settings: Settings,
) -> Plan[Point]:
    """A fit with a row's worth of ridge, as near to the minimum as a fold's fit will be."""
    rows, evaluate = survey.totals["tally"].rows, objective.on(survey.again, curved=True)
    ridge = mean_curvature(objective, sample, null.theta) * moments.diagonal / rows
    _, rough = yield from rough_fit(objective, sample, moments, null.theta, settings)
    penalty, tolerance = Penalty(0 * ridge, ridge), len(ridge) / rows
    outcome = yield from newton(evaluate, rough, penalty, tolerance, evaluations=3, fallback=null)
    return outcome.point


def _curvature(
    objective: Objective, sample: Rows, moments: Curvature, theta: Array, hessian: Array | None
) -> Curvature:
    """An estimate that serves near theta. Only under a link do rows differ much in curvature."""
    even = moments.scaled(mean_curvature(objective, sample, theta))
    if hessian is None or not objective.loss.score_name:
        return even
    return replace(even, matrix=hessian + _LEAST_CURVATURE * even.matrix)


def _rise(hessian: Curvature, penalty: Penalty, theta: Array) -> float:
    """Roughly how much this penalty raises the cost, from a minimum that had none."""
    size, curvature = np.abs(theta), hessian.diagonal
    move = np.minimum(size, (penalty.l1 + penalty.l2 * size) / (curvature + penalty.l2))
    return 0.5 * float(curvature @ move**2)


def _grid(
    objective: Objective, hessian: Curvature, start: Point, rows: int, per_decade: int
) -> list[float]:
    """From the penalty that leaves almost nothing, down to one that changes almost nothing."""
    l1, l2 = objective.penalty
    if l1.any():
        largest = float(np.abs(start.gradient[l1 > 0] / l1[l1 > 0]).max()) or 1.0
        smallest, per_decade = 1e-5 * largest, 2 * per_decade
    elif l2.any():
        # The best ridge is about the terms' summed curvature over the rows, times (1 − R²)/R².
        curvatures = hessian.diagonal[l2 > 0] / l2[l2 > 0]
        largest = 10.0 ** math.ceil(math.log10(100 * curvatures.sum() / rows))
        smallest = min(1e-7 * float(curvatures.mean()), 1e-6 * largest)
    else:
        return [1.0]
    steps = np.arange(math.ceil(per_decade * math.log10(largest / smallest)) + 1)
    return list(map(float, largest * 10.0 ** (-steps / per_decade)))


def _held_out_error(objective: Objective, points: Sequence[Point]) -> tuple[float, float]:
    """The mean cost, or for least squares the MSE, and its standard error."""
    weight, cost, *squares = np.sum([point.details for point in points], axis=0)
    mean, unit = cost / weight, 2.0 if objective.loss.quadratic else 1.0
    variance = np.dot(squares, [mean**2, -2 * mean, 1.0]) / weight**2
    return float(unit * mean), unit * math.sqrt(max(variance, 0.0))


def _evaluate(k: int, smoothing: float, theta: Array) -> Search[Point]:
    point: Point = yield _Trial(k, smoothing, theta)
    return point


def _run_together(
    objective: Objective,
    feed: Feed | Rows,
    settings: Settings,
    together: int,
    searches: Sequence[Search[Point]],
) -> Plan[list[Point]]:
    """Each search's result. One pass serves the trials of up to `together` of them."""
    results: dict[int, Point] = {}
    for group in _in_groups(range(len(searches)), together):
        replies: dict[int, Any] = dict.fromkeys(group)
        while replies:
            trials = {}
            for at in list(replies):
                try:
                    trials[at] = searches[at].send(replies.pop(at))
                except StopIteration as end:
                    results[at] = end.value
            if trials:
                replies = yield from _serve(objective, feed, settings, trials)
    return [results[at] for at in range(len(searches))]


def _serve(
    objective: Objective, feed: Feed | Rows, settings: Settings, trials: dict[int, _Trial]
) -> Plan[dict[int, Point]]:
    """A point's details are the sums over its held-out rows."""
    folds, smoothing, thetas = zip(*trials.values(), strict=True)
    beta = objective.beta(np.column_stack(thetas))
    models, count = Models(beta, np.array(folds), np.array(smoothing)), settings.folds
    fold_of = partial(_fold_of, count, settings.seed, settings.split_by)
    start = partial(FoldGradients, objective.space, objective.loss, models, fold_of)
    totals = yield from fold(feed, start, "Choosing alpha")
    weights, costs = totals.training
    if not (weights.all() and totals.held[0].all()):
        units = f"groups of {settings.split_by}" if settings.split_by else "rows"
        raise DataError(
            f"There are too few {units} for {count} folds. Give alpha a number, or fewer folds."
        )
    results = zip(thetas, costs / weights, totals.gradients.T, weights, totals.held.T, strict=True)
    points = [
        Point(theta, cost, objective.project(gradient) / weight, details=held)
        for theta, cost, gradient, weight, held in results
    ]
    return dict(zip(trials, points, strict=True))


def _fold_of(count: int, seed: int, split_by: str | None, rows: Rows) -> Array:
    """The folds are those of least squares."""
    draws = uniform(rows.groups[split_by] if split_by else rows.identity, seed, Draw.FOLD)
    return (count * draws).astype(np.int64)


def _in_groups(items: Sequence[Any], size: int) -> Iterator[Any]:
    return (items[first : first + size] for first in range(0, len(items), size))

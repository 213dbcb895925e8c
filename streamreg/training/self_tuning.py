"""Descent that needs no tuning: a sample gives the curvature, and the curvature gives the steps.

The stochastic solvers make one epoch of whitened, implicit steps of size 1.5/t, which leaves each
coefficient a weighted average of all its batches' Newton steps. A full gradient then estimates
how far the minimum is, and any further epochs are L-BFGS steps, as all of `batch`'s are: unlike
noisy steps, they converge linearly.
"""

from dataclasses import replace

import numpy as np

from streamreg.features.design import Design
from streamreg.features.rows import Rows
from streamreg.features.space import Space
from streamreg.fitted.record import Descent
from streamreg.kernels.compiler import Array
from streamreg.passes.plan import Plan
from streamreg.settings import Settings
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Point
from streamreg.training.objective import Objective
from streamreg.training.profile import Profile
from streamreg.training.stochastic import Descender, Scaling, rule_for
from streamreg.training.task import Survey
from streamreg.training.textbook import DEFAULT_EPOCHS

_CORE_TERMS = 800  # The most terms whose correlations are corrected; others get only a scale.
_RATE = 1.5
_FEWEST_ROWS = 1_000_000


def _tolerance(settings: Settings) -> float:
    if settings.tol is not None:
        return settings.tol
    if settings.stochastic:
        return 1e-4
    return 1e-5 if settings.loss in ("absolute", "quantile") else 1e-10


def rows_needed(design: Design, settings: Settings) -> int | None:
    """After how many shuffled rows the first epoch has converged; None if it must see them all.

    t rows leave an excess cost of about terms/t. Stopping at a fifth of the tolerance spares
    large data most of its shuffle, and the full gradient that follows checks the result.
    """
    stops_itself = settings.optimizer == "auto" and not settings.epochs and _tolerance(settings)
    if not (settings.stochastic and settings.shuffle and stops_itself):
        return None
    terms = design.width + 100 * len(design.blocks)  # The levels are not yet known.
    return max(_FEWEST_ROWS, round(5 * terms / _tolerance(settings)))


def with_reference_levels(profile: Profile, places: Array) -> Array:
    """The places, plus the reference levels that a dense term stands in for.

    Leaving a level out makes its block almost collinear with that term. With every level in,
    they are exactly collinear, which costs descent nothing.
    """
    space_blocks, design = profile.terms.blocks, profile.terms.design
    extra = [
        np.arange(offset, offset + profile.terms.sizes[factor])
        for (factor, multiplier, offset), block in zip(space_blocks, design.blocks, strict=True)
        if block in design.wanted_blocks
        and len(design.factors[factor]) == 1
        and multiplier in places
    ]
    left_out = np.setdiff1d(np.concatenate([[], *extra]).astype(int), profile.terms.places)
    return np.union1d(places, left_out[profile.variance[left_out] > 0])


def without_reference_levels(profile: Profile, objective: Objective, theta: Array) -> Array:
    """The same function, as coefficients on the basis that are zero for reference levels."""
    beta, terms = objective.beta(theta), profile.terms
    extra = np.setdiff1d(objective.places, terms.places)
    for factor, multiplier, offset in terms.blocks:
        for place in extra[(offset <= extra) & (extra < offset + terms.sizes[factor])]:
            beta[multiplier] += beta[place]
            beta[offset : offset + terms.sizes[factor]] -= beta[place]
    return beta


def descend_by_itself(
    objective: Objective, profile: Profile, survey: Survey
) -> Plan[tuple[Objective, Point, Descent, bool]]:
    settings, sample = profile.terms.settings, survey.sample()
    mass = profile.mass(objective.space)
    moments = _second_moments(objective, _raked(sample, objective.space, profile), mass)
    start = objective.start(profile.columns)
    if settings.loss != "squared":  # Their curvature depends on the fit, so it needs a rough one.
        objective, start = yield from _warm_start(objective, sample, moments, start)
    bend = _bend(objective, sample, start)
    costs: list[float] = []
    trace: list[tuple[float, float]] = []

    def record(cost: float) -> None:
        costs.append(cost)
        trace.append((float(len(costs)), cost))

    evaluate, theta = objective.on(survey.again), start
    if settings.stochastic:
        scaling, crowding = _scaling(objective, sample, moments, mass, settings.penalized)
        rule = rule_for(settings, objective, survey, _RATE / bend)
        head_start = _RATE * (rule.batch_size * crowding + len(scaling.centre))
        if settings.loss != "squared":  # The start is worth the rows that it was fitted on.
            head_start += len(sample)
        if wanted := rows_needed(objective.space.design, settings):
            rule = rule._replace(epoch_rows=max(1, survey.totals["spool"].count(wanted)))
        descender = Descender(objective, scaling, rule._replace(head_start=head_start), mass, start)
        yield from descender.sweep(survey, settings, wanted)
        trace += descender.trace[:-1]
        theta = descender.theta if np.isfinite(descender.theta).all() else start
    point = yield from evaluate(theta)
    if settings.stochastic:
        record(point.cost + objective.penalty.value(theta))

    tol = _tolerance(settings)
    steps = (settings.epochs or DEFAULT_EPOCHS) - len(costs)
    floor = 1e-10 * point.details.target.variance[0] * bend  # Below this, a fit is perfect.
    outcome = yield from lbfgs(
        evaluate, point, objective.penalty, _scaled(moments, bend), tol, floor, steps, record
    )
    spent = len(costs) >= (settings.epochs or DEFAULT_EPOCHS)
    stopped = "tol" if outcome.converged else "epochs" if spent else "stalled"
    return objective, outcome.point, Descent(costs, trace, stopped), outcome.converged


def with_huber_threshold(objective: Objective, profile: Profile, survey: Survey) -> Plan[Objective]:
    sample = survey.sample()
    moments = _second_moments(objective, sample, profile.mass(objective.space))
    return (yield from _warm_start(objective, sample, moments, objective.start(profile.columns)))[0]


def _warm_start(
    objective: Objective, sample: Rows, moments: Curvature, start: Array
) -> Plan[tuple[Objective, Array]]:
    """A rough fit on the sample. A row's worth of ridge keeps rare levels from running off."""
    sparse = objective.places >= objective.space.design.width

    def minimize(objective: Objective, theta: Array) -> Plan[Array]:
        bend, evaluate = _bend(objective, sample, theta), objective.on(sample)
        penalty = Penalty(objective.penalty.l1, objective.penalty.l2 + sparse * bend / len(sample))
        point = yield from evaluate(theta)
        outcome = yield from lbfgs(evaluate, point, penalty, _scaled(moments, bend), 1e-5, 0.0, 40)
        return outcome.point.theta

    return (yield from objective.warmed_up(sample, start, minimize))


def _scaled(moments: Curvature, bend: float) -> Curvature:
    return replace(moments, matrix=moments.matrix * bend, diagonal=moments.diagonal * bend)


def _bend(objective: Objective, sample: Rows, theta: Array) -> float:
    """The loss's mean second derivative at theta."""
    loss, residuals = objective.loss, objective.residuals(sample, theta)
    if loss.has_corner:  # All of it is at the corner: the jump in slope times the density there.
        near = float(np.quantile(np.abs(residuals), 0.1)) or float(np.abs(residuals).mean()) or 1.0
        return (0.1 if loss.name == "absolute" else 0.05) / near
    curvature = loss.evaluate(sample.y - residuals, sample.y, sample.weights)[2]
    return max(float(curvature.sum()) / sample.weight, 1e-4)


def _raked(sample: Rows, space: Space, profile: Profile) -> Rows:
    """The sample, reweighted so that each level in it has the share that it has in the data."""
    weights = sample.full_weights
    for slots in 3 * [*space.slots(sample)[space.blocks[:, 1] == 0]]:
        weights = weights * profile.share[slots] / np.bincount(slots, weights)[slots]
    return sample.weighted(weights)


def _second_moments(objective: Objective, sample: Rows, mass: Array) -> Curvature:
    """The sample's mean products among the dense terms and the smaller categories."""
    space, places = objective.space, objective.places
    ends = np.append(space.blocks[:, 2], space.size)
    spans = sorted(map(range, ends[:-1], ends[1:]), key=len)
    chosen = np.zeros(space.size, bool)
    for span in [range(space.design.width), *spans]:
        if chosen.sum() + len(span) > _CORE_TERMS:
            break
        chosen[span.start : span.stop] = True
    core = np.flatnonzero(chosen[places])
    column = np.full(space.size, len(core))  # Terms outside the core all go to one spare column.
    column[places[core]] = np.arange(len(core))
    matrix = np.zeros((len(core) + 1, len(core) + 1))
    step = max(256, (1 << 20) // len(matrix))
    for first in range(0, len(sample) if len(core) else 0, step):
        rows = sample.take(np.arange(first, min(first + step, len(sample))))
        dense = space.dense(rows) * np.sqrt(rows.full_weights / sample.weight)
        x = np.zeros((len(matrix), len(rows)))
        x[column[: len(dense)]] = dense
        x[column[space.slots(rows)], np.arange(len(rows))] = dense[space.blocks[:, 1]]
        matrix += x @ x.T
    matrix = matrix[:-1, :-1]

    # Fill in only what the sample has barely seen. An estimate that is too low costs a step or
    # two, but one that is too high would make an unfinished fit look converged.
    seen, true = matrix.diagonal(), mass[places[core]]
    level = places[core] >= space.design.width
    lacking = seen < np.where(level, 0.25, 1e-6) * true
    matrix += np.diag(np.where(lacking, true - seen, 1e-13 * seen))
    return Curvature(core, matrix, mass[places], objective.loss.name == "squared")


def _scaling(
    objective: Objective, sample: Rows, moments: Curvature, mass: Array, penalized: bool
) -> tuple[Scaling, float]:
    """Scaled terms, and about the largest eigenvalue of their mean products.

    The dense terms are whitened if they are few, unless a penalty needs each on its own axis.
    """
    space, places = objective.space, objective.places
    width, blocks = space.design.width, len(space.blocks)
    factor = objective.beta(np.where(places < width, mass[places] ** -0.5, 1.0))
    dense = np.flatnonzero(places[moments.core] < width)
    if len(dense) and not penalized:
        at = places[moments.core[dense]]
        unit = np.eye(width)
        unit[np.ix_(at, at)] = moments.matrix[np.ix_(dense, dense)] * np.outer(
            factor[at], factor[at]
        )
        root = np.linalg.cholesky(unit + np.diag(1e-12 * unit.diagonal()))
        return Scaling(np.zeros(width), factor, root), 1.0 + blocks
    z = (
        space.dense(sample.take(np.arange(0, len(sample), 1 + len(sample) // 1000)))
        * factor[:width, None]
    )
    crowding = float(np.linalg.norm(z, 2)) ** 2 / z.shape[1]
    return Scaling(np.zeros(width), factor), max(1.0, crowding) + blocks

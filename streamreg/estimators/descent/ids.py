"""Descent over many ids, most of which have too few rows for their plain estimate to be of use."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.stochastic import Epoch, Scaling, Trace, sweep, trace_of
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels import ids
from streamreg.kernels.compiler import Array
from streamreg.kernels.descent import Item, Rule
from streamreg.passes.plan import Plan
from streamreg.settings import Settings
from streamreg.solvers.quadratic import Penalty
from streamreg.terms.rows import Rows

_RARE_ROWS = 5
_MANY = 1000
_FIRST_PRIOR, _WEAKEST_PRIOR, _STRONGEST_PRIOR = 2.0, 0.01, 1e5  # In rows.
_FROZEN = 1e300  # The precision of a level that is not fitted.


def _level_rows(profile: Profile, sample: Rows, rows: int) -> Array:
    """How many rows each term of the basis is in; for a bag, in entries of the usual size."""
    terms, counts = profile.terms, profile.share * rows
    for block, bag in zip(terms.design.bag_blocks, sample.bags, strict=True):
        if squares := float(bag.values @ bag.values):
            counts[terms.span(block)] *= np.count_nonzero(bag.values) / squares
    return counts


def has_many_ids(profile: Profile, sample: Rows, rows: int) -> bool:
    """Whether over a thousand levels are rare, or there are so many that the average one is."""
    counts = _level_rows(profile, sample, rows)[profile.terms.design.width :]
    rare = np.count_nonzero((counts > 0) & (counts < _RARE_ROWS - 0.5))
    return bool(rare > _MANY or np.count_nonzero(counts) > max(_MANY, rows / _RARE_ROWS))


def first_priors(
    objective: Objective, profile: Profile, sample: Rows, rows: int, curvature: float
) -> Array:
    """The kernel's table of blocks. A penalty fixes their priors, which are otherwise learned."""
    terms, counts = profile.terms, _level_rows(profile, sample, rows)
    squares = rows * profile.mass(objective.space) * (counts > 0)
    l1, l2 = map(objective.beta, objective.penalty)
    blocks = np.zeros((len(terms.design.blocks), ids.SQUARES + 1))
    for block, span in zip(blocks, map(terms.span, terms.design.blocks), strict=True):
        row = curvature * (squares[span].sum() / max(counts[span].sum(), 1e-300) or 1.0)
        priors = row * np.array([_FIRST_PRIOR, _WEAKEST_PRIOR, _STRONGEST_PRIOR])
        if terms.settings.penalty != "none":
            levels = max(1, np.count_nonzero(counts[span]))
            priors[:] = max(rows * l2[span].sum() / levels, row)
            block[ids.THRESHOLD] = rows * l1[span].sum() / levels
        block[[ids.END, ids.PRIOR, ids.WEAKEST, ids.STRONGEST]] = span.stop, *priors
    return blocks


class _IdEpoch(Epoch):
    def __init__(
        self, rule: Rule, flat_curvature: float, dense: Array, fitted: Array, blocks: Array
    ) -> None:
        super().__init__(rule, 0)
        self._flat_curvature = flat_curvature
        self.dense, self.blocks = np.stack([dense, 0 * dense]), blocks.copy()
        self.levels = np.zeros((len(fitted), 2))
        self.levels[~fitted, ids.PRECISION] = _FROZEN

    def consume(self, item: Item) -> None:
        state = self.dense, self.levels, self.blocks, self.clock, self.trace
        ids.learn(self._rule, self._flat_curvature, item, *state)


def learn_ids(
    objective: Objective,
    scaling: Scaling,
    survey: Survey,
    settings: Settings,
    rule: Rule,
    blocks: Array,
    start: Array,
    curvature: float,
    wanted: int | None,
) -> Plan[tuple[Objective, Array, Trace]]:
    """One epoch, from the dense terms of `start`: its objective, coefficients and trace.

    Without a penalty, that objective has the priors that were learned as its ridge.
    """
    space, width = objective.space, objective.space.design.width
    dense = scaling.weights(objective.beta(start))[:width].copy()
    flat = curvature * objective.loss.has_corner
    begin = partial(_IdEpoch, rule, flat, dense, scaling.factor > 0, blocks)
    epoch = yield from sweep(objective, scaling, survey, settings, begin, 0, wanted)
    lengths = np.diff([*space.starts, space.size])
    prior, threshold = epoch.blocks[:, [ids.PRIOR, ids.THRESHOLD]].T.repeat(lengths, axis=1)
    evidence, precision = epoch.levels[width:].T
    effects = (evidence - evidence.clip(-threshold, threshold)) / (precision + prior)
    theta = objective.theta(scaling.coefficients(np.append(epoch.dense[0], effects)))
    if settings.penalty == "none":
        ridge = np.append(np.zeros(width), prior / survey.totals["tally"].rows)
        objective = replace(
            objective, penalty=Penalty(objective.penalty.l1, objective.theta(ridge))
        )
    return objective, theta, trace_of(epoch.costs, 0, objective.penalty.value(theta))

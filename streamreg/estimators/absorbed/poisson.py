"""Poisson regression with absorbed effects, by Newton's method: each step is a within regression.

Rows are *separated* if some move of the terms and effects lowers their scores, where the target is
zero, and changes no other score. They have no finite fit (Correia, Guimarães and Zylkin, 2019).
Once the other rows have settled, Newton's step is itself such a move, and so it shows them.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.estimators.absorbed.storage import PanelSpool
from streamreg.estimators.absorbed.within import Within, merged
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.statistics import Moments
from streamreg.passes.spool_file import SpoolFile
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

MOST_STEPS = 100
_MOST_HALVINGS = 50
_SETTLED = 1e-7  # No score moves by more. The coefficients' error is then about the square.
# A step lowers the score of a separated row by about one. It shows separation if some score falls
# by _LEAST_FALL and none moves otherwise by _STILL of that fall. The rows that fall by _FALLING of
# it are then left out. Slower ones are found when the fit has begun again.
_LEAST_FALL, _STILL, _FALLING = 0.5, 1e-6, 1e-2
_SCORES = -600.0, 600.0  # Beyond these, a weight would be zero or infinite.


class Point(NamedTuple):
    """Coefficients in a space's basis, and the effects of the factors in some rows of codes."""

    space: Space
    beta: Array
    effects: dict[int, Array]

    @classmethod
    def of(cls, within: Within) -> Self:
        effects = dict(zip(within.panel.copy.absorbed, within.effects(), strict=True))
        return cls(within.space, within.columns.in_basis(within.estimate.beta), effects)

    def moved(self, step: Self, share: float) -> Self:
        effects = {row: own + share * step.effects[row] for row, own in self.effects.items()}
        return type(self)(self.space, self.beta + share * step.beta, effects)

    def score(self, rows: Rows) -> Array:
        score = rows.with_offset(self.space.times(rows, self.beta))
        for row, effects in self.effects.items():
            score += effects.take(rows.codes[row], mode="clip")
        return score


class Search(NamedTuple):
    point: Point
    within: Within  # The last step's, which gives the standard errors.
    converged: bool
    remaining: PanelSpool | None = None  # If some rows are separated, the others.


def search(panel: Panel, first: Within, moments: Moments) -> Search:
    """`first` is the regression of the panel as `start` gives it."""
    point, within = Point.of(first), first
    panel, figures = panel.with_working(partial(_working, point))
    cost = figures[:, 0].sum()
    for _ in range(MOST_STEPS):
        within.projection.effects[-1] = 0.0  # The target is new, but the terms are much the same.
        within = Within(panel, first.columns, first.space, moments, within.projection)
        step = Point.of(within)
        for halvings in range(_MOST_HALVINGS):
            trial = point.moved(step, share := 0.5**halvings)
            moved, figures = panel.with_working(partial(_working, trial))
            if figures[:, 0].sum() <= cost + 1e-12 * figures[:, 1].sum():
                break
        else:
            break
        fall, other = figures[:, 2:].max(axis=0)
        if max(fall, other) <= _SETTLED * share:
            return Search(trial, within, converged=True)
        if fall >= _LEAST_FALL * share and other <= _STILL * fall:
            rest = merged(panel.map(partial(_not_separated, trial, fall, SpoolFile())))
            return Search(trial, within, converged=False, remaining=rest)
        point, panel, cost = trial, moved, figures[:, 0].sum()
    return Search(point, within, converged=False)


def start(panel: Panel, mean: float, near: Point | None) -> Panel:
    """The panel with the working values of the first step.

    They are those at the point `near`, or else at predictions halfway from the targets to `mean`.
    """

    def working(block: Block) -> tuple[Array, Array]:
        rows = block.rows
        predicted = np.exp(near.score(rows).clip(*_SCORES)) if near else (rows.y + mean) / 2
        target = np.log(predicted) + rows.y / predicted - 1 - rows.with_offset(np.zeros(len(rows)))
        return np.stack([rows.full_weights * predicted, target]), np.empty(0)

    return panel.with_working(working)[0]


def _working(point: Point, block: Block) -> tuple[Array, Array]:
    """The working values at a point, with four figures.

    They are the cost; the size of its terms; and, since the block's own working values, the
    greatest fall in the score of a zero, and the greatest move of any other kind.
    """
    rows, score = block.rows, point.score(block.rows)
    predicted, y, weights = np.exp(score.clip(*_SCORES)), rows.y, rows.full_weights
    move = score - (score if block.working is None else block.working[2])
    falls = np.where(y == 0, -move, 0.0).clip(0.0)
    total, gain = weights @ predicted, y * score
    cost, size = total - weights @ gain, total + weights @ abs(gain)
    figures = cost, size, falls.max(), abs(move + falls).max()
    return np.stack([weights * predicted, y / predicted - 1, score]), np.array(figures)


def _not_separated(point: Point, fall: float, file: SpoolFile, block: Block) -> PanelSpool:
    assert block.working is not None
    stays = block.working[2] - point.score(block.rows) < _FALLING * fall
    (spool := PanelSpool(file, ())).update(block.rows.take(np.flatnonzero(stays)))
    return spool

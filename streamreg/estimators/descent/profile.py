"""What descent knows of its terms after the first pass, in memory that is linear in the terms."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from streamreg.estimators.task import Survey
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Starts
from streamreg.passes.accumulators.statistics import LevelMoments, Moments
from streamreg.terms.design import Block, Design
from streamreg.terms.names import Terms
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


def profilers(design: Design) -> Starts:
    starts: Starts = {"levels": partial(LevelMoments, design)}
    if not design.has_products:
        return starts
    raw = Space(design, [], np.zeros(len(design.recipe.numbers) + 1))
    return {**starts, "products": partial(Moments, design.width, partial(_dense_terms, raw))}


def _dense_terms(space: Space, rows: Rows) -> Numbers:
    return Numbers.of(space.dense(rows))


@dataclass(frozen=True)
class Profile:
    """Statistics of each raw term of the basis. A level's range is taken to be its multiplier's."""

    terms: Terms
    columns: Moments
    mean: Array
    variance: Array
    low: Array
    high: Array
    share: Array  # Of the weight: in a level's rows, or one for a dense term.

    @classmethod
    def of(cls, terms: Terms, survey: Survey) -> Self:
        design, totals = terms.design, survey.totals
        columns = totals["moments"]
        if "products" in totals.parts:
            dense = _table(totals["products"])
        else:  # The dense terms are just the constant and the columns.
            dense = np.column_stack([[1, 0, 1, 1, 1], _table(columns)])
        parts, sums = [dense], dict(zip(design.blocks, totals["levels"].sums, strict=True))
        for block, (total, squares) in sums.items():
            mean, share = total / columns.weight, sums[Block(block.factor, 0)][0] / columns.weight
            _, variance, low, high, _ = dense[:, [block.multiplier] * len(mean)]
            if len(mean) > 1:  # A lone level's term is its multiplier.
                variance = np.maximum(squares / columns.weight - mean**2, 0)
            parts.append(np.array([mean, variance, low, high, share]))
        return cls(terms, columns, *np.concatenate(parts, axis=1))

    def varying(self) -> Array:
        """Which of the model's terms to fit. Without an intercept, one nonzero constant stays."""
        places = self.terms.places
        kept = self.variance[places] > 0
        kept[np.flatnonzero(~kept & (self.mean[places] != 0))[:1]] = True
        return kept

    def mass(self, space: Space) -> Array:
        """Each term's mean square in a space: exact for columns, a guess for shifted products."""
        columns, design = self.columns, space.design
        squares = columns.variance + (columns.mean - space.shift) ** 2
        dense = np.array([squares[list(monomial)].prod() for monomial in design.monomials])
        mass: Array = self.share * dense[self.terms.multipliers]
        return np.where(mass > 0, mass, 1.0)


def _table(dense: Moments) -> Array:
    """A row for each of a profile's arrays."""
    return np.array([dense.mean, dense.variance, dense.low, dense.high, np.ones_like(dense.low)])

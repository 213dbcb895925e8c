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
    """Statistics of each raw term of the basis, and the range of the dense ones."""

    terms: Terms
    columns: Moments
    dense: Array  # Rows of the dense terms' means, variances, least and greatest values.
    sums: list[Array]  # Those of `LevelMoments`. Millions of levels' statistics are not kept too.

    @classmethod
    def of(cls, terms: Terms, survey: Survey) -> Self:
        totals = survey.totals
        if "products" in totals.parts:
            dense = _table(totals["products"])
        else:  # The dense terms are just the constant and the columns.
            dense = np.column_stack([[1, 0, 1, 1], _table(totals["moments"])])
        return cls(terms, totals["moments"], dense, totals["levels"].sums)

    @property
    def mean(self) -> Array:
        return np.concatenate([self.dense[0], *(own[0] / self.columns.weight for own in self.sums)])

    @property
    def variance(self) -> Array:
        design, parts = self.terms.design, [self.dense[1]]
        for block, sums in zip(design.blocks, self.sums, strict=True):
            if sums.shape[1] == 1 and block not in design.bag_blocks:  # Its term is its multiplier.
                parts.append(self.dense[1, [block.multiplier]])
            else:
                mean, square = sums / self.columns.weight
                parts.append(np.maximum(square - mean**2, 0))
        return np.concatenate(parts)

    @property
    def share(self) -> Array:
        """Of the weight in a level's rows; a bag term's mean square; or else one."""
        design = self.terms.design
        sums = dict(zip(design.blocks, self.sums, strict=True))
        shares = (sums[Block(block.factor, 0)][1] / self.columns.weight for block in design.blocks)
        return np.concatenate([np.ones(design.width), *shares])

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
    return np.array([dense.mean, dense.variance, dense.low, dense.high])

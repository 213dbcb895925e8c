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
    mean: Array
    variance: Array
    share: Array  # Of the weight in a level's rows; a bag term's mean square; or else one.
    low: Array
    high: Array

    @classmethod
    def of(cls, terms: Terms, survey: Survey) -> Self:
        design, totals = terms.design, survey.totals
        columns = totals["moments"]
        if "products" in totals.parts:
            dense = _table(totals["products"])
        else:  # The dense terms are just the constant and the columns.
            dense = np.column_stack([[1, 0, 1, 1, 1], _table(columns)])
        parts, sums = [dense[:3]], dict(zip(design.blocks, totals["levels"].sums, strict=True))
        for block, (total, squares) in sums.items():
            mean, share = total / columns.weight, sums[Block(block.factor, 0)][1] / columns.weight
            variance = np.maximum(squares / columns.weight - mean**2, 0)
            if len(mean) == 1 and block not in design.bag_blocks:  # Its term is its multiplier.
                variance[:] = dense[1, block.multiplier]
            parts.append(np.array([mean, variance, share]))
        return cls(terms, columns, *np.concatenate(parts, axis=1), *dense[3:])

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
    return np.array([dense.mean, dense.variance, np.ones_like(dense.low), dense.low, dense.high])

"""Least squares on what the effects leave of each column, as by Frisch, Waugh and Lovell."""

from collections.abc import Iterable
from functools import partial
from typing import TypeVar

import numpy as np

from streamreg.estimators.absorbed.graph import FLOOR, Projection, project
from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.estimators.least_squares.columns import Columns
from streamreg.estimators.least_squares.solution import stored_rounding
from streamreg.estimators.least_squares.two_stage import Products, estimate
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.statistics import Moments
from streamreg.terms.design import Design
from streamreg.terms.factors import Power
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

Total = TypeVar("Total", bound=Accumulator)

# A coefficient's error is of the order of the tolerance's square, and an effect's of the tolerance.
_TOLERANCE, _SMALL_TOLERANCE = 1e-8, 1e-11
SMALL_PRODUCTS = 1e6  # Up to this many rows times columns², a fit can afford the smaller one.
_MARGIN = 100  # A solve may be this much worse than its own estimate.


class Within:
    """The regression of a panel's target, or of its working target if it has one.

    `explained` marks the columns that the effects alone explain. `earlier` is a warm start.
    """

    def __init__(
        self,
        panel: Panel,
        columns: Columns,
        space: Space,
        moments: Moments,
        earlier: Projection | None = None,
    ) -> None:
        self.panel, self.columns, self.space = panel, columns, space
        count = len(columns.places)
        small = panel.census.rows * count**2 <= SMALL_PRODUCTS
        tolerance = _SMALL_TOLERANCE if small else _TOLERANCE
        self.projection = project(panel, self.values, count, tolerance, earlier)

        terms = tuple((Power(str(at)),) for at in range(count - 1))
        start = partial(Gram, Design(Recipe(target="", terms=terms, kinds={})), small)
        gram = merged(panel.map(lambda block: self._gram(start(np.zeros(count)), block)))
        matrix = gram.matrix()[:, 1:, 1:].copy()
        left, whole = np.sqrt(matrix[0].diagonal()), columns.in_basis(self.projection.norm)
        whole[0] = np.sqrt(gram.weight)
        rounding = stored_rounding(moments, columns.terms, whole)[columns.places]
        rounding += _MARGIN * (tolerance * left + FLOOR * self.projection.norm)
        self.explained = (left <= rounding) & (self.projection.norm > 0)
        self.target_squares = float(matrix[0, -1, -1])
        self.estimate = estimate(Products(matrix, rounding, gram.error * left), columns.roles)

    def values(self, block: Block, some: slice = slice(None)) -> Array:
        """Some of the columns, with a row for each."""
        space, places = self.space, self.columns.places[some]
        dense = space.dense(block.rows)
        if block.working is not None:
            dense[-1] = block.working[1]
        rows = self.columns.terms.multipliers[places]
        consecutive = (np.diff(rows) == 1).all()  # They usually are, which spares a copy.
        values: Array = dense[rows[0] : rows[-1] + 1] if consecutive else dense[rows]
        for column, place in zip(values, places, strict=True):
            if place >= space.design.width:
                factor, _, start = space.blocks[np.searchsorted(space.starts, place, "right") - 1]
                column *= block.codes[factor] == place - start
        return values

    def demeaned(self, block: Block) -> Array:
        """The columns less what the effects explain of them."""
        block.subtract(values := self.values(block), self.projection.effects)
        return values

    def effects(self) -> list[Array]:
        """For each absorbed factor: its levels' effects on what the terms leave of the target."""
        panel, residual = self.panel, self.estimate.residual[None]
        of_slots = residual @ self.projection.effects
        of_groups = np.zeros(len(panel.census.by_level[panel.largest]))

        def means(block: Block) -> tuple[int, Array]:
            return block.first, block.subtract(residual @ self.values(block), of_slots)

        for first, own in panel.map(means):
            of_groups[first : first + len(own)] = own
        return panel.by_factor(of_groups, of_slots[0])

    def _gram(self, gram: Gram, block: Block) -> Gram:
        rows = block.rows
        gram.update(Rows.of(self.demeaned(block), rows.codes[:0], block.weights, rows.identity))
        return gram


def merged(parts: Iterable[Total]) -> Total:
    total = next(parts := iter(parts))
    for part in parts:
        total.merge(part)
    return total

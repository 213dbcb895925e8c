"""The sufficient statistics of a least-squares fit: cut down to fewer terms, or joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.change_of_basis import submatrix
from streamreg.terms.design import Block, Design
from streamreg.terms.levels import Levels, joined, split


@dataclass(frozen=True)
class Sums:
    """Several fits may hold the same accumulators, so nothing here changes them."""

    levels: list[Levels]
    gram: Gram
    moments: Moments
    tally: Tally
    folds: Sequence[Gram] = ()  # The same rows in cross-validation folds, about the same shift.

    @classmethod
    def of_folds(
        cls, levels: list[Levels], folds: Sequence[Gram], moments: Moments, tally: Tally
    ) -> Self:
        copies = [fold.copy() for fold in folds]
        total = Gram(copies[0].design)
        total.reserve(sizes := total.design.sizes(levels))
        for fold in copies:
            total.merge(fold)
        for fold in copies:
            fold.rebase(total.shift)
            fold.reserve(sizes)
        return cls(levels, total, moments, tally, copies)

    @classmethod
    def of_fit(cls, fit: Fit) -> Self:
        design = fit.predictor.space.design
        gram, moments, tally = Gram(design), Moments(0), Tally()
        for name, accumulator in {"gram": gram, "moments": moments, "tally": tally}.items():
            accumulator.restore(fit.private_state[name])
        return cls(fit.predictor.levels, gram, moments, tally)

    @property
    def design(self) -> Design:
        return self.gram.design

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name).state() for name in ("gram", "moments", "tally")}

    def about(self, shift: Array) -> Self:
        """The same sums, without their folds, in the basis that has this shift."""
        if np.array_equal(shift, self.gram.shift):
            return self
        (gram := self.gram.copy()).rebase(shift)
        return type(self)(self.levels, gram, self.moments, self.tally)

    def restricted(self, design: Design) -> "Sums":
        """The sums for a design whose terms are all among ours, in any order."""
        own, recipe = self.design, design.recipe
        if recipe == own.recipe:
            return self
        columns = [*map(own.recipe.numbers.index, recipe.numbers), len(own.recipe.numbers)]
        dense = [own.position[tuple(sorted(columns[j] for j in m))] for m in design.monomials]
        names = [own.categories(factor) for factor in range(len(own.factors))]
        factors, spelled = [], []
        for wanted in map(design.categories, range(len(design.factors))):
            # Crossed categories may come in another order.
            factors.append(list(map(sorted, names)).index(sorted(wanted)))
            if not recipe.hash_bits:
                ours, labels = names[factors[-1]], self.levels[factors[-1]].labels
                if ours != wanted and len(labels):
                    labels = joined([split(labels)[ours.index(name)] for name in wanted])
                spelled.append(labels)
        starts = own.offsets(own.sizes(self.levels))
        places = list(dense)
        for factor, multiplier in design.blocks:
            k = own.blocks.index(Block(factors[factor], dense[multiplier]))
            places += range(starts[k], starts[k + 1])
        levels = [Levels(labels).sorted() for labels in spelled]
        sizes, maps = design.sizes(levels), list(map(Levels.find, levels, spelled))

        def cut(gram: Gram) -> Gram:
            matrix = submatrix(gram.matrix(), np.array(places))
            part = Gram.from_matrix(design, sizes, gram.shift[columns], matrix, gram.error)
            part.recode(maps)
            return part

        moments, folds = self.moments.select(columns), list(map(cut, self.folds))
        return Sums(levels, cut(self.gram), moments, self.tally, folds)

    def joined(self, other: "Sums") -> "Sums":
        """The sums over our rows and another's, which has the same design."""
        pairs = zip(self.levels, other.levels, strict=True)
        levels = [Levels(pl.concat([a.labels, b.labels])).sorted() for a, b in pairs]
        gram, moments, tally = Gram(self.design), Moments(len(self.moments.mean)), Tally()
        for sums in (self, other):
            part = sums.gram.copy()
            part.recode(list(map(Levels.find, levels, sums.levels)))
            gram.merge(part)
            moments.merge(sums.moments)
            tally.merge(sums.tally)
        return Sums(levels, gram, moments, tally)

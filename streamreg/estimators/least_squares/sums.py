"""The sufficient statistics of a least-squares fit: cut down to fewer terms, or joined."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamreg.model.record import Fit
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.change_of_basis import submatrix
from streamreg.terms.design import Block, Design
from streamreg.terms.levels import JOIN, Vocabulary


@dataclass(frozen=True)
class Sums:
    """Several fits may hold the same accumulators, so nothing here changes them."""

    levels: list[list[str]]
    gram: Gram
    moments: Moments
    tally: Tally
    folds: Sequence[Gram] = ()  # The same rows in cross-validation folds, about the same shift.
    parts: Sequence[str] = ()  # Digests of the fits that were joined to make it, if any were.

    @classmethod
    def of_folds(
        cls, levels: list[list[str]], folds: Sequence[Gram], moments: Moments, tally: Tally
    ) -> Self:
        copies = [fold.copy() for fold in folds]
        total = Gram(copies[0].design)
        total.reserve([len(labels) for labels in levels])
        for fold in copies:
            total.merge(fold)
        for fold in copies:
            fold.rebase(total.shift)
            fold.reserve([len(labels) for labels in levels])
        return cls(levels, total, moments, tally, copies)

    @classmethod
    def of_fit(cls, fit: Fit) -> Self:
        design = fit.predictor.space.design
        gram, moments, tally = Gram(design), Moments(0), Tally()
        for name, accumulator in {"gram": gram, "moments": moments, "tally": tally}.items():
            accumulator.restore(fit.state[name])
        return cls(fit.predictor.levels, gram, moments, tally, parts=fit.state["parts"])

    @property
    def design(self) -> Design:
        return self.gram.design

    @property
    def digests(self) -> list[str]:
        """What tells these rows from others, whatever the order in which they were summed."""
        if self.parts:
            return list(self.parts)
        # About the minima no sum cancels, so nine digits of each do not depend on that order.
        (gram := self.gram.copy()).rebase(self.moments.low)
        sums = np.concatenate([gram.shift, *(part[0, :, -1] for part in [gram.dense, *gram.sums])])
        outline = [self.tally.rows, sorted(self.levels), [f"{x:.8e}" for x in np.sort(sums)]]
        return [hashlib.sha256(repr(outline).encode()).hexdigest()[:16]]

    def state(self) -> dict[str, Any]:
        states = {name: getattr(self, name).state() for name in ("gram", "moments", "tally")}
        return states | {"parts": list(self.parts)}

    def restricted(self, design: Design) -> "Sums":
        """The sums for a design whose terms are all among ours, in any order."""
        own, recipe = self.design, design.recipe
        if recipe == own.recipe:
            return self
        columns = [*map(own.recipe.numbers.index, recipe.numbers), len(own.recipe.numbers)]
        dense = [own.position[tuple(sorted(columns[j] for j in m))] for m in design.monomials]
        names = [own.categories(factor) for factor in range(len(own.factors))]
        factors, vocabularies = [], []
        for wanted in map(design.categories, range(len(design.factors))):
            order = 1 if wanted in names else -1
            factors.append(names.index(wanted[::order]))
            labels = (label.split(JOIN, len(wanted) - 1) for label in self.levels[factors[-1]])
            vocabularies.append(Vocabulary(JOIN.join(parts[::order]) for parts in labels))
        starts = own.offsets([len(labels) for labels in self.levels])
        places = list(dense)
        for factor, multiplier in design.blocks:
            k = own.blocks.index(Block(factors[factor], dense[multiplier]))
            places += range(starts[k], starts[k + 1])
        sizes, maps = list(map(len, vocabularies)), [labels.sort() for labels in vocabularies]

        def cut(gram: Gram) -> Gram:
            matrix = submatrix(gram.matrix(), np.array(places))
            part = Gram.from_matrix(design, sizes, gram.shift[columns], matrix, gram.error)
            part.recode(maps)
            return part

        levels, moments = [labels.labels for labels in vocabularies], self.moments.select(columns)
        folds = list(map(cut, self.folds))
        return Sums(levels, cut(self.gram), moments, self.tally, folds, self.parts)

    def joined(self, other: "Sums") -> "Sums":
        """The sums over our rows and another's, which has the same design."""
        vocabularies = [
            Vocabulary({*a, *b}) for a, b in zip(self.levels, other.levels, strict=True)
        ]
        for vocabulary in vocabularies:
            vocabulary.sort()
        gram, moments, tally = Gram(self.design), Moments(len(self.moments.mean)), Tally()
        for sums in (self, other):
            part = sums.gram.copy()
            part.recode([v.find(own) for v, own in zip(vocabularies, sums.levels, strict=True)])
            gram.merge(part)
            moments.merge(sums.moments)
            tally.merge(sums.tally)
        levels = [vocabulary.labels for vocabulary in vocabularies]
        return Sums(levels, gram, moments, tally, parts=[*self.digests, *other.digests])

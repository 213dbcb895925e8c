"""The terms of a model that has a score for each class.

Its coefficients are one flat vector, like any other model's. With K classes, term t of class k
is at t·K + k, so that a level's effects lie together. Its scores have a row for each class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.families import Family
from streamreg.kernels import classes as kernels
from streamreg.kernels.compiler import Array
from streamreg.terms.design import Block, Design
from streamreg.terms.names import Group, Terms
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


@dataclass(frozen=True, eq=False)
class ClassSpace(Space):
    """`each` is the space of one class's coefficients."""

    @cached_property
    def each(self) -> Space:
        return Space(self.design, self.sizes, self.shift)

    @property
    def scores(self) -> int:
        return len(self.design.recipe.classes)

    @cached_property
    def size(self) -> int:
        return self.each.size * self.scores

    def times(self, rows: Rows, beta: Array, unseen: Array | None = None) -> Array:
        unseen = None if unseen is None else unseen.reshape(-1, self.scores)
        return times_matrix(self.each, rows, beta.reshape(-1, self.scores), unseen).T.copy()

    def add_transposed(self, rows: Rows, vector: Array, total: Array) -> None:
        by_term = total.reshape(-1, self.scores)
        by_term[: self.design.width] += self.dense(rows) @ vector.T
        if self.starts:
            kernels.add_transposed(self.sparse(rows).sparse, vector.T.copy(), by_term)

    def raw(self, coefficients: Array) -> Array:
        return self.each.raw(coefficients)


def times_matrix(space: Space, rows: Rows, beta: Array, unseen: Array | None = None) -> Array:
    """X·beta, where beta has a row for each term of the basis.

    In block k, a new level has the coefficients unseen[k], or else gives NaN.
    """
    dense = space.dense(rows)
    product: Array = dense[:-1].T @ beta[: space.design.target]
    if len(space.blocks):
        unseen = np.full((len(space.blocks), beta.shape[1]), np.nan) if unseen is None else unseen
        kernels.add_level_effects(dense, rows.codes, space.blocks, beta, unseen, product)
    for bag, start in zip(rows.bags, space.bag_starts, strict=True):
        kernels.add_entry_effects(bag.sparse, beta[start:], product)
    return product


def score_count(loss: Family, design: Design) -> int:
    """How many scores each row has."""
    return len(design.recipe.classes) if loss.per_class else 1


def space_for(loss: Family, design: Design, sizes: Sequence[int], shift: Array) -> Space:
    return (ClassSpace if loss.per_class else Space)(design, sizes, shift)


class ClassTerms(Terms):
    """The terms of `each`, once for each class that has coefficients.

    Only differences between classes matter, so without a penalty the first has none.
    """

    def __init__(self, each: Terms) -> None:
        vars(self).update(vars(each))
        vars(self).pop("names", None)
        labels = each.design.recipe.classes
        codes = np.arange(0 if each.settings.penalized else 1, len(labels))
        self.each, self.classes = each, labels[len(labels) - len(codes) :]
        self._scores = len(labels)
        self.size = each.size * len(labels)
        self.places = (each.places * len(labels) + codes[:, None]).ravel()
        self.multipliers = each.multipliers.repeat(len(labels))
        self.bags = self._widened(each.bags)

    def names_at(self, positions: Array) -> list[str]:
        return [
            f"{label}:{name}"
            for label, _, own in self._by_class(positions)
            for name in self.each.names_at(own)
        ]

    def grouped(self, positions: Array) -> Iterator[tuple[Group, slice]]:
        """A group comes once for each class, as `each` has it."""
        for _, first, own in self._by_class(positions):
            for group, span in self.each.grouped(own):
                yield group, slice(first + span.start, first + span.stop)

    @property
    def indicators(self) -> Array:
        return self.each.indicators.repeat(self._scores)

    def span(self, block: Block) -> slice:
        return self._widened(self.each.span(block))

    def _widened(self, span: slice) -> slice:
        return slice(span.start * self._scores, span.stop * self._scores)

    def _by_class(self, positions: Array) -> Iterator[tuple[str, int, Array]]:
        """Each class, where its positions start among these, and the same among `each`'s terms."""
        firsts = len(self.each.places) * np.arange(len(self.classes) + 1)
        borders = np.searchsorted(positions, firsts).tolist()
        for k, label in enumerate(self.classes):
            if borders[k] < borders[k + 1]:
                yield label, borders[k], positions[borders[k] : borders[k + 1]] - firsts[k]


def terms_for(loss: Family, terms: Terms) -> Terms:
    return ClassTerms(terms) if loss.per_class else terms


def identified(terms: Terms, beta: Array, raw: Array) -> tuple[Array, Array]:
    """The same probabilities from unique coefficients, on the shifted terms and the raw ones.

    Adding a number to every class's score changes nothing. So the first class's coefficients
    become zero; or, as a penalty settles all but the intercepts, those come to sum to zero.
    """
    beta, raw = beta.reshape(terms.size, -1).copy(), raw.reshape(terms.size, -1).copy()
    if terms.settings.penalized:
        common = raw[0].mean()
        beta[0], raw[0] = beta[0] - common, raw[0] - common
    else:
        beta, raw = beta - beta[:, :1], raw - raw[:, :1]
    return beta.ravel(), raw.ravel()

"""The terms that get a coefficient: their order, their places in the basis, and their names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from streamreg.errors import DataError, suggestion
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.terms.design import Block, Design
from streamreg.terms.factors import Category
from streamreg.terms.levels import Levels, split

INTERCEPT = "(intercept)"
_MOST_CHECKED = 100_000  # The most terms whose names are checked for repeats.


class Group(NamedTuple):
    """Coefficients that stand together: a dense term's one, or those of a block's levels."""

    inputs: list[str]
    places: Sequence[int] | Array
    block: Block | None = None

    @property
    def name(self) -> str:
        return "*".join(self.inputs)


class Terms:
    """The terms of a design whose levels are known, by degree and then by column.

    A million names take far more memory than their levels do, so they are made only on request.
    """

    def __init__(self, design: Design, levels: Sequence[Levels], settings: Settings) -> None:
        self.design, self.levels, self.settings = design, levels, settings
        self.sizes = design.sizes(levels)
        *starts, self.size = design.offsets(self.sizes)
        self._starts = dict(zip(design.blocks, starts, strict=True))
        self.blocks = design.block_table(self.sizes)
        self.steps = design.steps(self.sizes)
        recipe = design.recipe
        self.references = list(map(self._reference, recipe.categories, levels))
        self.bags = slice(self.size - sum(self.sizes[design.first_bag :]), self.size)
        inputs = dict.fromkeys(recipe.features + recipe.numbers + recipe.categories + recipe.bags)
        rank = {name: rank for rank, name in enumerate(inputs)}.__getitem__

        def order(names: list[str]) -> tuple[int, list[int]]:
            return len(names), sorted(map(rank, names))

        self.wanted_blocks = sorted(design.wanted_blocks, key=lambda b: order(self._inputs(b)))
        groups = [*self._dense(), *map(self._sparse, self.wanted_blocks)]
        self._groups = sorted(groups, key=lambda group: order(group.inputs))
        self.places: Array = np.concatenate(
            [np.empty(0, np.int64), *(g.places for g in self._groups)]
        )
        ends = np.cumsum([len(group.places) for group in self._groups], dtype=np.int64)
        views = zip(self._groups, np.split(self.places, ends), strict=False)
        self._groups = [group._replace(places=places) for group, places in views]  # Not copies.
        # Only a product of levels, or an input that is named like a term, can repeat a name.
        crossed = design.first_bag > len(recipe.categories)
        if (crossed or {*"".join(inputs)} & {*"=*^("}) and len(self.places) <= _MOST_CHECKED:
            for twice in (name for name, count in Counter(self.names).items() if count > 1):
                raise DataError(f"Two terms would be named {twice!r}. Rename or exclude one.")

    @cached_property
    def multipliers(self) -> Array:
        """For each place in the basis, its dense term: itself, or what multiplies its level."""
        width, lengths = self.design.width, np.diff([*self._starts.values(), self.size])
        dense = np.append(np.arange(width), self.blocks[:, 1]).astype(np.min_scalar_type(-width))
        return dense.repeat([*[1] * width, *lengths])

    @cached_property
    def names(self) -> list[str]:
        return self.names_at(np.arange(len(self.places)))

    def names_at(self, positions: Array) -> list[str]:
        """The names of the terms at these rising positions."""
        return [
            name
            for group, span in self.grouped(positions)
            for name in self._names_in(group, self.places[positions[span]])
        ]

    def grouped(self, positions: Array) -> Iterator[tuple[Group, slice]]:
        """Each group that has terms at these rising positions, and which of the positions."""
        ends = np.searchsorted(positions, np.cumsum([len(g.places) for g in self._groups]))
        spans = zip(self._groups, [0, *ends.tolist()], ends.tolist(), strict=False)
        return ((group, slice(start, end)) for group, start, end in spans if start < end)

    def _names_in(self, group: Group, places: Array) -> list[str]:
        inputs, _, block = group
        if block is None:
            return [_product_name(inputs) or INTERCEPT]
        codes = places - self._starts[block]
        if self.design.recipe.hash_bits:
            return [f"{group.name}={code}" for code in codes.tolist()]
        labels = self.levels[block.factor].labels_at(codes)
        categories = self.design.categories(block.factor)
        parts = split(labels) if len(categories) > 1 else [labels]
        lead = _product_name(inputs[: -len(categories)])
        named = [self._shown(name, part) for name, part in zip(categories, parts, strict=False)]
        pieces = [pl.lit(lead)] * bool(lead) + [*map(pl.lit, named)]
        return pl.select(pl.concat_str(pieces, separator="*")).to_series().to_list()

    def _shown(self, category: str, labels: pl.Series) -> pl.Series:
        factor = next(one for one in self.design.recipe.factors if category in one.inputs)
        return f"{category}=" + factor.shown(labels)

    @property
    def references_used(self) -> list[str]:
        blocks, names = sorted(self.design.wanted_blocks), self.design.recipe.categories
        used = dict.fromkeys(category for block in blocks for category in self.contrasted(block))
        labels = {c: pl.Series([self.levels[c].label(self.references[c])]) for c in used}
        return [self._shown(names[c], label).item() for c, label in labels.items()]

    @property
    def indicators(self) -> Array:
        """Which places in the basis are of plain levels, whose values are zero or one."""
        plain: Array = self.multipliers == 0
        plain[0] = plain[self.bags] = False
        return plain

    def span(self, block: Block) -> slice:
        """Where a block's levels are in the basis."""
        return slice(self._starts[block], self._starts[block] + self.sizes[block.factor])

    def codes_within(self, factor: int) -> list[Array]:
        """For each category of a factor: its code in each of the factor's levels."""
        levels, parts = self.levels[factor], self.design.factors[factor]
        if len(parts) == 1:
            return [np.arange(len(levels))]
        pairs = zip(parts, split(levels.labels), strict=False)
        return [self.levels[part].find(labels) for part, labels in pairs]

    def contrasted(self, block: Block) -> dict[int, Block | None]:
        """The categories whose reference level a block leaves out, each with what stands in for it.

        As in R, a category's is left out where an earlier term spans this one without that
        category. That is a block, or for None the dense term that multiplies this one.
        """
        design, parts = self.design, self.design.factors[block.factor]
        if self.settings.penalized or block in design.bag_blocks:
            return {}
        monomial = design.monomials[block.multiplier]
        has_dense = monomial in design.wanted_monomials if monomial else self.settings.intercept
        if len(parts) == 1 and has_dense:
            return {parts[0]: None}
        found: dict[int, Block | None] = {}
        for other in self.wanted_blocks[: self.wanted_blocks.index(block)]:
            theirs = design.factors[other.factor]
            if other.multiplier != block.multiplier or other in design.bag_blocks:
                continue
            if design.recipe.strict_margins and (len(theirs) > 1 or (monomial and not parts[1:])):
                continue
            if len(lacked := {*parts} - {*theirs}) == 1:
                found.setdefault(lacked.pop(), other)
        return dict(sorted(found.items()))

    def movable(self, places: Array, raw_products: bool = False) -> Array:
        return self.design.movable(self.sizes, places, raw_products)

    def _reference(self, name: str, levels: Levels) -> int:
        """The code of a category's reference level: the one asked for, or else its first."""
        if (key := find_column(name, self.settings.reference)) is not None:
            label = self.settings.reference[key].strip()
            if (code := int(levels.find([label])[0])) < 0:
                hint = suggestion(label, levels.labels_at(np.arange(min(len(levels), 10_000))))
                raise DataError(f"The reference {label!r} is not a level of {name!r}.{hint}")
            return code
        for factor in self.design.recipe.factors:
            if isinstance(factor, Category) and factor.column == name and factor.first:
                return max(0, int(levels.look_up(pl.Series([factor.first])).codes[0]))
        return 0

    def _dense(self) -> Iterator[Group]:
        numbers = self.design.recipe.numbers
        # Absorbed effects hold the constant.
        intercept = self.settings.intercept and not self.design.recipe.absorb
        for monomial in [()] * intercept + [*self.design.wanted_monomials]:
            yield Group([numbers[j] for j in monomial], [self.design.position[monomial]])

    def _sparse(self, block: Block) -> Group:
        design, kept = self.design, np.ones(self.sizes[block.factor], bool)
        if contrasted := self.contrasted(block):
            within = zip(design.factors[block.factor], self.codes_within(block.factor), strict=True)
            for category, codes in within:
                if category in contrasted:
                    kept &= codes != self.references[category]
        return Group(self._inputs(block), self._starts[block] + np.flatnonzero(kept), block)

    def _inputs(self, block: Block) -> list[str]:
        design = self.design
        numbers = [design.recipe.numbers[j] for j in design.monomials[block.multiplier]]
        return numbers + design.categories(block.factor)


def _product_name(inputs: list[str]) -> str:
    powers = ((name, len(list(repeats))) for name, repeats in groupby(inputs))
    return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)

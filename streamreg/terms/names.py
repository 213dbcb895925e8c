"""A model's terms: their names, their order, and their places in the basis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from streamreg.errors import DataError, suggestion
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.terms.design import Block, Design
from streamreg.terms.levels import JOIN

INTERCEPT = "(intercept)"

Entry = tuple[Any, str, int, str | None]  # Sort key, name, place in the basis, block's name.


class Terms:
    """The terms of a design whose levels are known, by degree and then by column."""

    def __init__(self, design: Design, levels: Sequence[Sequence[str]], settings: Settings) -> None:
        self.design, self.levels, self.settings = design, levels, settings
        self.sizes = [len(labels) for labels in levels]
        *self._starts, self.size = design.offsets(self.sizes)
        self.blocks = design.block_table(self.sizes)
        self.steps = design.steps(self.sizes)
        # For each place in the basis, its dense term: itself, or what multiplies its level.
        lengths = np.diff([*self._starts, self.size])
        self.multipliers = np.append(np.arange(design.width), self.blocks[:, 1].repeat(lengths))
        recipe = design.recipe
        columns = dict.fromkeys([*recipe.features, *recipe.numbers, *recipe.categories])
        self._rank = {name: rank for rank, name in enumerate(columns)}
        self.references = self._references()
        entries = sorted([*self._dense(), *self._sparse()], key=lambda entry: entry[0])
        self.names = [name for _, name, _, _ in entries]
        self.places = np.array([place for _, _, place, _ in entries], np.int64)
        self.groups = {name: group for _, name, _, group in entries}
        for twice in (name for name, count in Counter(self.names).items() if count > 1):
            raise DataError(f"Two different terms would be named {twice!r}. Rename or exclude one.")

    @property
    def references_used(self) -> list[str]:
        blocks = sorted(self.design.wanted_blocks)
        left_out = dict.fromkeys(part for block in blocks for part in self._left_out(block))
        return [f"{name}={level}" for name, level in left_out]

    def movable(self, places: Array, raw_products: bool = False) -> Array:
        """For each column, then the target: whether shifting it leaves these terms' span as it is.

        A penalty is on the raw products, so with `raw_products` their columns cannot move either.
        """
        present = np.zeros(self.size, bool)
        present[places] = present[self.design.target] = True
        term, divisor, column = self.steps.T
        pinned = present[term] & (~present[divisor] | (raw_products & (divisor != 0)))
        return ~np.isin(np.arange(len(self.design.recipe.numbers) + 1), column[pinned])

    def _references(self) -> dict[str, str]:
        recipe = self.design.recipe
        chosen = {}
        for name, labels in zip(recipe.categories, self.levels, strict=False):
            key = find_column(name, self.settings.reference)
            chosen[name] = labels[0] if key is None else self.settings.reference[key].strip()
            if chosen[name] not in labels:
                hint = suggestion(chosen[name], labels)
                raise DataError(f"The reference {chosen[name]!r} is not a level of {name!r}.{hint}")
        return chosen

    def _dense(self) -> Iterator[Entry]:
        if self.settings.intercept:
            yield (0, []), INTERCEPT, 0, None
        for monomial in self.design.wanted_monomials:
            columns = [self.design.recipe.numbers[j] for j in monomial]
            powers = [(name, len(list(repeats))) for name, repeats in groupby(columns)]
            name = "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)
            yield self._key(columns), name, self.design.position[monomial], None

    def _sparse(self) -> Iterator[Entry]:
        recipe = self.design.recipe
        for block, start in zip(self.design.blocks, self._starts, strict=True):
            if block not in self.design.wanted_blocks:
                continue
            numbers = [recipe.numbers[block.multiplier - 1]] if block.multiplier else []
            categories, left_out = self.design.categories(block.factor), self._left_out(block)
            key, group = self._key(numbers + categories), "*".join(numbers + categories)
            for code, label in enumerate(self.levels[block.factor]):
                parts = list(zip(categories, label.split(JOIN, len(categories) - 1), strict=True))
                if not any(part in left_out for part in parts):
                    name = "*".join(numbers + [f"{column}={level}" for column, level in parts])
                    yield key, name, start + code, group

    def _left_out(self, block: Block) -> list[tuple[str, str]]:
        """A category's reference level is left out where the term without it is in the model."""
        recipe, settings = self.design.recipe, self.settings
        categories = self.design.categories(block.factor)
        if settings.penalized:
            return []
        if len(categories) == 2:
            covered = [a for a, b in (categories, categories[::-1]) if b in recipe.features]
        elif block.multiplier:
            covered = categories if recipe.numbers[block.multiplier - 1] in recipe.features else []
        else:
            first = next(name for name in recipe.features if name in recipe.categories)
            covered = categories if settings.intercept or categories != [first] else []
        return [(name, self.references[name]) for name in covered]

    def _key(self, columns: list[str]) -> tuple[int, list[int]]:
        return len(columns), sorted(self._rank[name] for name in columns)

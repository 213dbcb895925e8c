"""The basis that a recipe's terms are computed in.

Kernels never form raw powers and products, which lose most of their digits on a column such as a
timestamp. They form products of *shifted* columns, and convert between shifts exactly.
That needs every divisor of every term, so the basis holds those too, in this order:

    the constant; the dense terms, by degree; the target; each block's levels.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations, combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.kernels.terms import Basis
from streamreg.settings import Settings
from streamreg.terms.recipe import Recipe

MAX_EXACT_TERMS = 10_000
MAX_DENSE_TERMS = 1_000_000  # Only to refuse a runaway `degree` before listing its terms.
MAX_UNNAMED_LEVELS = 500_000


class Block(NamedTuple):
    """The levels of a factor, each multiplied by one dense term (0, the constant, for none)."""

    factor: int
    multiplier: int


class Design:
    def __init__(self, recipe: Recipe, max_terms: int = MAX_DENSE_TERMS) -> None:
        self.recipe = recipe
        number = {name: j for j, name in enumerate(recipe.numbers)}
        category = {name: f for f, name in enumerate(recipe.categories)}
        mains = [number[name] for name in recipe.features if name in number]
        if (count := recipe.dense_terms) > max_terms:
            raise UsageError(_too_many(f"The features and degree give {count:,} terms", max_terms))

        # A monomial is the sorted tuple of the columns it multiplies.
        powers = [
            monomial
            for degree in range(1, recipe.degree + 1)
            for monomial in combinations_with_replacement(sorted(mains), degree)
        ]
        self.factors: list[tuple[int, ...]] = [(f,) for f in category.values()]
        wanted = [Block(category[name], 0) for name in recipe.features if name in category]
        for pair in recipe.pairs:
            columns = sorted(number[name] for name in pair if name in number)
            parts = tuple(sorted(category[name] for name in pair if name in category))
            if len(columns) == 2:
                powers.append(tuple(columns))
            elif columns:
                wanted.append(Block(parts[0], 1 + columns[0]))
            else:
                self.factors.append(parts)
                wanted.append(Block(len(self.factors) - 1, 0))

        self.wanted_monomials, self.wanted_blocks = set(powers), set(wanted)
        singles = {(j,) for j in number.values()}
        dense = sorted(singles | self.wanted_monomials, key=lambda m: (len(m), m))
        self.monomials: list[tuple[int, ...]] = [(), *dense, (len(number),)]
        self.position = {monomial: m for m, monomial in enumerate(self.monomials)}
        self.blocks = sorted({*wanted, *(Block(block.factor, 0) for block in wanted)})
        both = combinations(enumerate(self.blocks), 2)
        # Blocks with different factors, whose levels can meet in any combination.
        self.pairs = [(a, b) for (a, first), (b, second) in both if first.factor != second.factor]
        self.width = len(self.monomials)
        self.target = self.width - 1
        self._parent = np.array([self.position[m[:-1]] for m in self.monomials])
        self._factor = np.array([m[-1] if m else 0 for m in self.monomials])

    @classmethod
    def plan(cls, recipe: Recipe, settings: Settings) -> Self:
        return cls(recipe, MAX_EXACT_TERMS if settings.solver == "exact" else MAX_DENSE_TERMS)

    @property
    def has_products(self) -> bool:
        """Whether any dense term is more than a column by itself."""
        return self.width > len(self.recipe.numbers) + 2

    def basis(self, shift: Array) -> Basis:
        return shift, self._parent, self._factor

    def offsets(self, sizes: Sequence[int]) -> list[int]:
        """Where each block starts in the basis, then the basis's size, given the level counts."""
        return list(accumulate((sizes[block.factor] for block in self.blocks), initial=self.width))

    def block_table(self, sizes: Sequence[int]) -> Array:
        """The blocks as kernels take them: factor, multiplier, offset."""
        rows = [(*block, at) for block, at in zip(self.blocks, self.offsets(sizes), strict=False)]
        return np.array(rows, np.int64).reshape(-1, 3)

    def categories(self, factor: int) -> list[str]:
        return [self.recipe.categories[part] for part in self.factors[factor]]

    def steps(self, sizes: Sequence[int] = ()) -> Array:
        """Rows of (term, divisor, column): what a change of that column's shift adds to what.

        A power u^e of u = x − s takes e steps, each of which turns one more u into x.
        Without `sizes`, the dense terms' steps only.
        """
        steps = [self._dense_steps]
        starts = dict(zip(self.blocks, self.offsets(sizes), strict=False)) if len(sizes) else {}
        for block, start in starts.items():
            if block.multiplier:
                level = np.arange(sizes[block.factor])
                column = np.full_like(level, block.multiplier - 1)
                plain = starts[Block(block.factor, 0)]
                steps.append(np.column_stack([start + level, plain + level, column]))
        return np.concatenate(steps)

    @cached_property
    def _dense_steps(self) -> Array:
        # Within a stage the highest term goes first, while its divisor is still as it was.
        staged = sorted(
            (
                column,
                i - monomial.index(column),
                -m,
                self.position[monomial[:i] + monomial[i + 1 :]],
            )
            for m, monomial in enumerate(self.monomials)
            for i, column in enumerate(monomial)
        )
        return np.array([(-m, divisor, column) for column, _, m, divisor in staged], np.int64)

    def check_size(self, sizes: list[int], settings: Settings) -> None:
        """Stop a pass as soon as it has met too many levels."""
        if not sizes:
            return
        largest = int(np.argmax(sizes))
        name = "*".join(self.categories(largest))
        named = settings.features is not None or name in settings.categorical
        # Reference levels are not terms.
        terms = self.offsets(sizes)[-1] - 1 - len(self.blocks)
        if settings.solver == "exact" and terms > MAX_EXACT_TERMS:
            cause = (
                f"Column {name!r} has {sizes[largest]:,} levels or more, which gives too many terms"
            )
            advice = "" if named else f" {identifier_advice(name)}"
            raise DataError(_too_many(cause, MAX_EXACT_TERMS) + advice)
        if not named and sizes[largest] > MAX_UNNAMED_LEVELS:
            raise DataError(
                f"Column {name!r} has {sizes[largest]:,} levels. {identifier_advice(name)}"
            )


def identifier_advice(name: str) -> str:
    return (
        f"If {name!r} is an identifier, leave it out with exclude; "
        "if it really is a category, name it in categorical."
    )


def _too_many(cause: str, limit: int) -> str:
    if limit == MAX_EXACT_TERMS:
        return f"{cause}; the exact solver takes {limit:,}. Use fewer, or solver: minibatch."
    return f"{cause}, and the limit is {limit:,}."

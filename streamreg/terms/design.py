"""The basis that a recipe's terms are computed in.

Kernels never form raw powers and products, which lose most of their digits on a column such as a
timestamp. They form products of *shifted* columns, and convert between shifts exactly.
That needs every divisor of every term, so the basis holds those too, in this order:

    the constant; the dense terms, by degree; the target; each block's levels, the bags' last.
"""

from collections.abc import Iterable, Sequence, Sized
from functools import cached_property
from itertools import accumulate, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamreg.errors import TooManyLevelsError
from streamreg.kernels.compiler import Array
from streamreg.kernels.terms import Basis
from streamreg.settings import LOSSES, Settings
from streamreg.terms.levels import Levels
from streamreg.terms.recipe import MAX_EXACT_TERMS, Recipe, too_many_terms

MAX_UNNAMED_LEVELS = 10_000_000

Monomial = tuple[int, ...]  # The sorted positions of the numbers that it multiplies.


class Block(NamedTuple):
    """The levels of a factor, each multiplied by one dense term (0, the constant, for none)."""

    factor: int
    multiplier: int


class Design:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        # The wanted monomials and blocks are the model's terms. The basis has their divisors too.
        number = {name: j for j, name in enumerate(recipe.numbers)}
        category = {name: f for f, name in enumerate(recipe.categories)}
        # Each category, and then each product of categories, by the positions of its parts.
        self.factors: list[tuple[int, ...]] = [(f,) for f in category.values()]
        self.wanted_monomials: set[Monomial] = set()
        wanted = []
        for inputs in recipe.products():
            monomial = tuple(sorted(number[name] for name in inputs if name in number))
            crossed = tuple(sorted(category[name] for name in inputs if name in category))
            if len(monomial) == len(inputs):
                self.wanted_monomials.add(monomial)
            elif crossed:
                if crossed not in self.factors:
                    self.factors.append(crossed)
                wanted.append((self.factors.index(crossed), monomial))
        # The factors from here on are bags, which have entries and no row of codes.
        self.first_bag = len(self.factors)
        self.factors += [(len(category) + b,) for b in range(len(recipe.bags))]
        self.bag_blocks = [Block(f, 0) for f in range(self.first_bag, len(self.factors))]
        wanted += [(block.factor, ()) for block in self.bag_blocks]

        multipliers = (monomial for _, monomial in wanted)
        alone = ((j,) for j in number.values())
        dense = _with_divisors([*alone, *self.wanted_monomials, *multipliers])
        self.monomials: list[Monomial] = [*sorted(dense, key=lambda m: (len(m), m)), (len(number),)]
        self.position = {monomial: m for m, monomial in enumerate(self.monomials)}
        self.wanted_blocks = {Block(factor, self.position[monomial]) for factor, monomial in wanted}
        self.blocks = sorted(
            {Block(f, self.position[m]) for f, whole in wanted for m in _with_divisors([whole])}
        )
        # The blocks whose levels can meet in a row: those of different factors, or a bag's own.
        self.pairs = [
            (a, b)
            for (a, first), (b, second) in combinations_with_replacement(enumerate(self.blocks), 2)
            if first.factor != second.factor or first.factor >= self.first_bag
        ]
        self.width = len(self.monomials)
        self.target = self.width - 1
        self._parent = np.array([self.position[m[:-1]] for m in self.monomials])
        self._factor = np.array([m[-1] if m else 0 for m in self.monomials])

    @property
    def degree(self) -> int:
        """The most numbers that any term multiplies."""
        return max(1, len(self.monomials[-2]))

    @property
    def has_products(self) -> bool:
        """Whether any dense term is more than a column by itself."""
        return self.width > len(self.recipe.numbers) + 2

    def basis(self, shift: Array) -> Basis:
        """For kernels: each dense term is an earlier one, its parent, times a shifted column."""
        return shift, self._parent, self._factor

    def empty_levels(self) -> list[Levels]:
        return [] if self.recipe.hash_bits else [Levels() for _ in self.factors]

    def sizes(self, levels: Sequence[Sized]) -> list[int]:
        """How many levels each factor has. Those that are hashed have no labels."""
        if self.recipe.hash_bits:
            return [2**self.recipe.hash_bits]
        return list(map(len, levels[: len(self.factors)]))

    def offsets(self, sizes: Sequence[int]) -> list[int]:
        """Where each block starts in the basis, then the basis's size, given the level counts."""
        return list(accumulate((sizes[block.factor] for block in self.blocks), initial=self.width))

    def block_table(self, sizes: Sequence[int]) -> Array:
        """The blocks as kernels take them: factor, multiplier, offset."""
        rows = [(*block, at) for block, at in zip(self.blocks, self.offsets(sizes), strict=False)]
        return np.array(rows, np.int64).reshape(-1, 3)

    def categories(self, factor: int) -> list[str]:
        """The names of the inputs that a factor crosses, or that of its bag."""
        names = self.recipe.categories + self.recipe.bags
        return [names[part] for part in self.factors[factor]]

    def steps(self, sizes: Sequence[int] = ()) -> Array:
        """Rows of (term, divisor, column): what a change of that column's shift adds to what.

        A power u^e of u = x − s takes e steps, each of which turns one more u into x.
        Without `sizes`, the dense terms' steps only.
        """
        steps = [self._dense_steps]
        starts = self.offsets(sizes) if len(sizes) else []
        for block, divisor, column in self.block_steps if len(sizes) else ():
            level = np.arange(sizes[self.blocks[block].factor])
            columns = starts[block] + level, starts[divisor] + level, np.full_like(level, column)
            steps.append(np.column_stack(columns))
        return np.concatenate(steps)

    @cached_property
    def block_steps(self) -> list[tuple[int, int, int]]:
        """The same for whole blocks, by their positions: a block takes its multiplier's steps."""
        at = {block: k for k, block in enumerate(self.blocks)}
        multiplied = sorted({block.factor for block in self.blocks if block.multiplier})
        return [
            (at[Block(factor, term)], at[Block(factor, divisor)], column)
            for factor in multiplied
            for term, divisor, column in self._dense_steps.tolist()
            if Block(factor, term) in at
        ]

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

    def movable(self, sizes: Sequence[int], places: Array, raw_products: bool = False) -> Array:
        """For each column, then the target: whether shifting it keeps the span of some terms.

        A penalty is on the raw products, so with `raw_products` their columns cannot move either.
        """
        present = np.zeros(self.offsets(sizes)[-1], bool)
        present[places] = present[self.target] = True
        term, divisor, column = self.steps(sizes).T
        pinned = present[term] & (~present[divisor] | (raw_products & (divisor != 0)))
        return ~np.isin(np.arange(len(self.recipe.numbers) + 1), column[pinned])

    def places_of(self, narrower: "Design", sizes: Sequence[int]) -> Array:
        """Where the basis of a design of our first terms is in ours, given our level counts."""
        places = [*(self.position[m] for m in narrower.monomials[:-1]), self.target]
        starts = self.offsets(sizes)
        for factor, multiplier in narrower.blocks:
            own = Block(self.factors.index(narrower.factors[factor]), places[multiplier])
            places += range(*starts[self.blocks.index(own) :][:2])
        return np.array(places)

    def check_size(self, sizes: list[int], settings: Settings) -> None:
        """Stop a pass as soon as it has met too many levels."""
        if not sizes:
            return
        largest = int(np.argmax(sizes))
        name = "*".join(self.categories(largest))
        named = settings.features is not None or name in settings.categorical
        named |= largest >= self.first_bag
        # Reference levels are not terms.
        terms = self.offsets(sizes)[-1] - 1 - len(self.blocks)
        if settings.solver == "exact" and terms > MAX_EXACT_TERMS:
            cause = (
                f"Column {name!r} has {sizes[largest]:,} levels or more, which gives too many terms"
            )
            advice = ""
            if LOSSES[settings.loss].absorbs:
                advice = " To control for a category without listing its levels, name it in absorb."
            advice += "" if named else f" {identifier_advice(name)}"
            raise TooManyLevelsError(too_many_terms(cause, MAX_EXACT_TERMS) + advice)
        if not named and sizes[largest] > MAX_UNNAMED_LEVELS:
            raise TooManyLevelsError(
                f"Column {name!r} has {sizes[largest]:,} levels. {identifier_advice(name)}"
            )


def identifier_advice(name: str) -> str:
    return (
        f"If {name!r} is an identifier, leave it out with exclude; "
        "if it really is a category, name it in categorical."
    )


def _with_divisors(monomials: Iterable[Monomial]) -> set[Monomial]:
    found, new = set[Monomial](), {(), *monomials}
    while new:
        found |= new
        new = {m[:i] + m[i + 1 :] for m in new for i in range(len(m))} - found
    return found

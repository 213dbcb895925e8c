"""A term is a product of factors, and each kind of factor is one class.

A factor reads one column, and gives `Rows` its *inputs*: numbers that are multiplied as they are,
a label for each row, or a bag's entries. All that follows works on inputs, and not on the kinds.
"""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import msgspec

from streamreg.sources.base import Column
from streamreg.terms.columns import Cells

if TYPE_CHECKING:
    import polars as pl

Gives = Literal["numbers", "labels", "entries"]


class Factor(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower, omit_defaults=True):
    column: str

    reads_labels: ClassVar[bool] = False  # Whether it takes its column as labels, not as numbers.
    gives: ClassVar[Gives] = "numbers"

    @property
    def inputs(self) -> tuple[str, ...]:
        """Their names, which the terms' names are made of."""
        return (self.column,)

    def read(self, cells: Cells) -> "list[Column | pl.Series]":
        """The values of its inputs in a chunk."""
        return [cells.get(self.column, self.reads_labels)]

    def products(self) -> list[tuple[str, ...]]:
        """The products of inputs that it stands for, each of which gets a coefficient."""
        return [(name,) for name in self.inputs]


class Power(Factor, frozen=True):
    """A number, or a power of it."""

    exponent: Annotated[int, msgspec.Meta(ge=1, le=30)] = 1

    def products(self) -> list[tuple[str, ...]]:
        return [self.inputs * self.exponent]


class Category(Factor, frozen=True):
    """An indicator for each of a column's labels."""

    first: str | None = None  # Of an ordered categorical: its default reference level.

    reads_labels = True
    gives = "labels"


class Bag(Factor, frozen=True):
    """A term for each key of a column of lists or maps. Its value is the key's count or number."""

    gives = "entries"


AnyFactor = Power | Category | Bag  # The kinds that a model file may hold.
Term = tuple[AnyFactor, ...]

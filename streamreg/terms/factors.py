"""A term is a product of factors, and each kind of factor is one class.

A factor reads one column, and gives `Rows` its *inputs*: numbers that are multiplied as they are,
a label for each row, or a bag's entries. All that follows works on inputs, and not on the kinds.
"""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import splines
from streamreg.kernels.compiler import Array
from streamreg.sources.base import Column, Kind
from streamreg.sources.values import as_floats, as_labels
from streamreg.terms.columns import Cells
from streamreg.terms.numbers import allocate

_LAST_DAY = 3e6  # About the year 10,000.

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

    def shown(self, labels: pl.Series) -> pl.Series:
        """Its levels' labels, as the terms' names have them."""
        return labels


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


class Spline(Factor, frozen=True, dict=True):
    """A natural cubic spline: cubic between the knots, and straight beyond the outer two.

    Input j is the spline that is one at knot j and zero at the others. So its coefficient is the
    effect at that knot, against the effect at knot 0. They span what R's `ns` does.
    """

    knots: tuple[float, ...] = ()
    wanted: int = 0  # The degrees of freedom, until there are knots.

    units: ClassVar = "degrees of freedom"

    @property
    def size(self) -> int:
        return self.wanted or len(self.knots) - 1

    @property
    def inputs(self) -> tuple[str, ...]:
        name = self.column if self.column.startswith("ns(") else f"ns({self.column})"
        return tuple(f"{name}[{j + 1}]" for j in range(self.size))

    def shown_knots(self, kind: Kind | None) -> list[str]:
        """Those of a column of this kind, for a reader: with enough digits to tell them apart."""
        if kind is Kind.DATE:
            return _as_dates(self.knots)
        rounded = [f"{knot:.6g}" for knot in self.knots]
        return rounded if len({*rounded}) == len(rounded) else list(map(short, self.knots))

    def placed(self, values: Array) -> Self:
        knots = np.unique(np.quantile(values, np.linspace(0, 1, self.size + 1)))
        return type(self)(self.column, tuple(knots.tolist()))

    def read(self, cells: Cells) -> "list[Column | pl.Series]":
        return list(self.basis(as_floats(cells.get(self.column))))

    def basis(self, x: Array) -> Array:
        """A row for each input."""
        values = allocate(self.size, len(x))
        splines.evaluate(np.array(self.knots, float), self.pieces, _for_kernel(x), values)
        return values

    @cached_property
    def pieces(self) -> Array:
        """[p, power, input]: the cubic past p of the knots, in x − knots[max(p − 1, 0)]."""
        height, width = np.eye(self.size + 1)[:, 1:], np.diff(self.knots)[:, None]
        rise = np.diff(height, axis=0) / width
        # The second derivative is zero at the outer knots, and makes the slopes meet at the others.
        between = np.diag(width[1:-1, 0], 1)[: self.size - 1, : self.size - 1]
        system = np.diag(2 * (width[:-1, 0] + width[1:, 0])) + between + between.T
        second = np.pad(np.linalg.solve(system, 6 * np.diff(rise, axis=0)), [(1, 1), (0, 0)])
        pieces = np.zeros((self.size + 2, 4, self.size))
        pieces[1:, 0] = height
        pieces[1:-1, 1] = rise - width * (2 * second[:-1] + second[1:]) / 6
        pieces[1:-1, 2] = second[:-1] / 2
        pieces[1:-1, 3] = np.diff(second, axis=0) / (6 * width)
        pieces[0, 1], pieces[-1, 1] = pieces[1, 1], rise[-1] + width[-1] * second[-2] / 6
        return pieces


class Bins(Factor, frozen=True, dict=True):
    """A number as a category: a level for each interval, which includes its lower edge."""

    edges: tuple[float, ...] = ()  # The inner ones.
    wanted: int = 0  # The number of bins, until there are edges.
    of_dates: bool = False  # Then its numbers are days since 1970, and are shown as dates.

    gives = "labels"
    units: ClassVar = "bins"

    @property
    def size(self) -> int:
        return self.wanted or len(self.edges) + 1

    @cached_property
    def labels(self) -> list[str]:
        """Each bin's lower edge, so that the levels sort as the bins do."""
        return list(map(short, (-np.inf, *self.edges)))

    @cached_property
    def intervals(self) -> list[str]:
        edges = _as_dates(self.edges) if self.of_dates else self.labels[1:]
        return [f"[{low}, {high})" for low, high in pairwise(["-inf", *edges, "inf"])]

    def placed(self, values: Array) -> Self:
        quantiles = np.quantile(values, np.arange(1, self.size) / self.size)
        # Each edge moves up to a value that occurs, which keeps the bins and shortens their names.
        # The least value would leave the first bin empty, so the next one stands in for it.
        distinct = np.unique(values)
        edges = distinct[np.unique(np.maximum(np.searchsorted(distinct, quantiles), 1))]
        return msgspec.structs.replace(self, edges=tuple(edges.tolist()), wanted=0)

    def read(self, cells: Cells) -> "list[Column | pl.Series]":
        x = _for_kernel(as_floats(cells.get(self.column)))
        splines.count_below(np.array(self.edges, float), x, bins := np.empty(len(x), np.uint32))
        codes = pl.Series(bins.view(np.int32))
        if (gaps := np.isnan(x)).any():
            codes = codes.scatter(np.flatnonzero(gaps), None)
        return [pa.DictionaryArray.from_arrays(codes.to_arrow(), pl.Series(self.labels).to_arrow())]

    def shown(self, labels: pl.Series) -> pl.Series:
        return labels.replace(self.labels, self.intervals)


def short(number: float) -> str:
    """The fewest digits that give the number back."""
    return repr(float(number)).removesuffix(".0")


def _as_dates(days: tuple[float, ...]) -> list[str]:
    seconds = pl.Series(days, dtype=pl.Float64).clip(-_LAST_DAY, _LAST_DAY) * 86_400
    return as_labels((1e6 * seconds.round(3)).round().cast(pl.Datetime("us"))).to_list()


def _for_kernel(x: Array) -> Array:
    """numba would compile a kernel again for a strided or a writable array."""
    view = np.ascontiguousarray(x, np.float64).view()
    view.flags.writeable = False
    return view


Cut = Spline | Bins  # The kinds that cut a number's range, at places that may depend on the data.
AnyFactor = Power | Category | Bag | Spline | Bins  # The kinds that a model file may hold.
Term = tuple[AnyFactor, ...]

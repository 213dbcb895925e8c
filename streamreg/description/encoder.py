"""Which columns to describe, and what to make of each chunk of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.bags import as_arrow, parts_of
from streamreg.sources.base import Chunk, Column, Kind, OddCells, Source
from streamreg.sources.values import as_floats, as_series, nulls_of
from streamreg.terms.columns import Catalog, Cells, Columns
from streamreg.terms.encoder import FILE_BIT, Part
from streamreg.terms.hashing import label_hashes
from streamreg.terms.numbers import Numbers, readable

_NO_TARGET = np.empty(0)


@dataclass(frozen=True)
class Batch:
    """Some rows with their gaps, which `Rows` would leave out."""

    identity: Array
    numbers: Numbers | None  # NaN where missing. Any target is also the last of them.
    labels: Sequence[pa.Array]  # A cell for each row; of a bag, all its keys.
    target: Array
    odd: Sequence[OddCells]
    notes: Sequence[str]


class BatchEncoder:
    part: Part = "training"

    def __init__(self, source: Source, settings: Settings) -> None:
        catalog = Catalog(source, settings.derive)
        self.target = catalog.canonical(settings.target) if settings.target else None
        excluded = {*map(catalog.canonical, settings.exclude)}
        chosen = catalog.names if settings.features is None else settings.features
        names = [name for name in map(catalog.canonical, chosen) if name not in excluded]
        if self.target:
            catalog.scalar_kind(self.target)
            names.append(self.target)
        if not names:
            raise DataError(f"{source.name} has no columns to describe.")
        self.faults: dict[str, str] = {}  # Why a column cannot be read at all.
        self.kinds = {
            name: catalog.kind(name) if name in settings.derive else self._kind(source, name)
            for name in names
        }
        categorical = {*map(catalog.canonical, settings.categorical)}
        usable = [name for name, kind in self.kinds.items() if kind is not Kind.OTHER]
        self.labels = [
            name
            for name in usable
            if name in categorical or self.kinds[name] in (Kind.TEXT, Kind.BAG)
        ]
        self.numbers = [name for name in usable if name not in self.labels]
        stored = [name for name in self.numbers if name not in settings.derive]
        self.padded_numbers = {name: source.padded_number(name) for name in stored}
        self._where = catalog.condition(settings.where, "where")
        tested = self._where.columns if self._where else ()
        self._columns = Columns(catalog, [*self.numbers, *tested], self.labels)

    def _kind(self, source: Source, name: str) -> Kind:
        try:
            return source.kind(name)
        except DataError as error:  # Such as a pandas column of numbers and words.
            self.faults[name] = str(error)
            return Kind.OTHER

    @property
    def needs(self) -> tuple[tuple[str, Kind], ...]:
        return self._columns.needs

    def encode(self, chunk: Chunk) -> Batch:
        cells, first = Cells(self._columns, chunk), (chunk.file << FILE_BIT) + chunk.first_row
        identity = np.arange(first, first + chunk.rows, dtype=np.uint64)
        numbers = [_with_nan(cells.get(name)) for name in self.numbers]
        labels = [_as_array(cells.get(name, as_label=True)) for name in self.labels]
        if self._where:
            chosen = np.flatnonzero(cells.evaluate(self._where).fill_null(False).to_numpy())
            identity, numbers = identity[chosen], [as_floats(own)[chosen] for own in numbers]
            labels = [column.take(as_arrow(chosen)) for column in labels]
        target = _NO_TARGET
        if self.target in self.numbers:
            target = np.array(as_floats(numbers[self.numbers.index(self.target)]))
        elif self.target:
            target = classes_as_numbers(labels[self.labels.index(self.target)])
        numbers += [target] if len(target) else []
        is_bag = (self.kinds[name] is Kind.BAG for name in self.labels)
        return Batch(
            identity,
            Numbers.of_columns(numbers, len(identity)) if numbers and len(identity) else None,
            [
                parts_of(column)[1] if bag else column
                for column, bag in zip(labels, is_bag, strict=True)
            ],
            target,
            chunk.odd,
            chunk.notes,
        )


def classes_as_numbers(labels: "pa.Array | pl.Series") -> Array:
    """An arbitrary number for each label. With two classes, any two give the same correlations."""
    hashes = label_hashes(labels, 0)
    return np.where(hashes == 0, np.nan, hashes / 2.0**63)


def _with_nan(column: "Column | pl.Series") -> Column:
    own = readable(column)
    if (nulls := nulls_of(own)) is None:
        return own
    floats = Numbers.of_columns([own], len(own))[0]  # polars takes three times as long.
    floats[nulls] = np.nan
    return floats


def _as_array(column: "Column | pl.Series") -> pa.Array:
    return column if isinstance(column, pa.Array) else as_series(column).to_arrow()

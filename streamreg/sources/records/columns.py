"""From records to columns, and from a column of Python values to the kind that was asked for."""

import datetime as dt
import math
import numbers
import reprlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, ClassVar

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.sources import dates
from streamreg.sources.bags import as_arrow, bags_of, offsets_of
from streamreg.sources.base import Chunk, Column, Kind, find_column
from streamreg.sources.cleaning import Notation, Place, clean
from streamreg.sources.records.values import entries_of, is_missing, kind_of, label_of

Record = Mapping[str, Any]
NAME = "The record"

_NO_NUMBER = (struct.error, TypeError, ValueError, OverflowError)


class Slots(msgspec.Struct, gc=False):
    """A record of just the wanted columns. JSON decodes to it much faster than to a dict."""

    names: ClassVar[Sequence[str]] = ()


class SlotsList(list[Any]):
    """Records of one kind of `Slots`, which are turned into columns only once."""

    @cached_property
    def columns(self) -> dict[str, Sequence[Any]]:
        names, values = self[0].names, list[Any]()
        for row in map(msgspec.structs.astuple, self):  # `zip` would keep an iterator for each.
            values += row
        return {name: values[first :: len(names)] for first, name in enumerate(names)}


def columns_of(records: Sequence[Any], names: Iterable[str]) -> Mapping[str, Sequence[Any]]:
    """The values of at least these columns, None where a record lacks one."""
    if records and isinstance(records[0], Slots):
        return (records if isinstance(records, SlotsList) else SlotsList(records)).columns
    return {name: values_of(records, name) for name in names}


def values_of(records: Sequence[Any], name: str) -> list[Any]:
    """One column's values. As in a file, its name may differ in case or in spaces around it."""
    if records and isinstance(records[0], Slots):
        return list(columns_of(records, [name])[name])
    try:
        return list(map(itemgetter(name), records))
    except KeyError:
        return [r[name] if name in r else r.get(_spelling(name, tuple(r))) for r in records]


@lru_cache(maxsize=64)
def _spelling(name: str, keys: tuple[Any, ...]) -> str:
    return find_column(name, (key for key in keys if isinstance(key, str))) or name


def as_chunk(
    records: Sequence[Record],
    needs: Sequence[tuple[str, Kind]],
    notation: Notation,
    place: Place = lambda row: NAME,
) -> Chunk:
    values = columns_of(records, (name for name, _ in needs))
    columns = {}
    for name, kind in needs:
        # polars would make a struct of a dict, with a field for every key.
        kept_bag = kind is Kind.RAW and (name, Kind.BAG) in needs
        delivered = Kind.BAG if kept_bag else kind
        columns[name, kind] = as_column(values[name], name, delivered, notation, place)
    return Chunk(columns, len(records), 0, 0, place)


def with_date_order(
    notation: Notation, records: Sequence[Any], needs: Sequence[tuple[str, Kind]]
) -> Notation:
    """The notation with `day_first` set, if the first date such as 13/02/2025 settles that."""
    names = [name for name, kind in needs if kind is Kind.DATE]
    if not names or notation.date_format or notation.day_first is not None:
        return notation
    rows = zip(*(values_of(records, name) for name in names), strict=True)
    texts = (v for v in chain.from_iterable(rows) if isinstance(v, str) and v.isascii())
    cells = pl.Series(list(texts), dtype=pl.String)
    first = cells.filter(dates.order_matters(cells)).head(1)
    return replace(notation, day_first=dates.day_comes_first(first))


def as_column(
    values: Sequence[Any], name: str, kind: Kind, notation: Notation, place: Place
) -> Column:
    return _Values(values, name, kind, notation, place).converted()


@dataclass(frozen=True)
class _Values:
    """One column of some records. Its strings are cleaned as a text file's cells are."""

    values: Sequence[Any]
    name: str
    kind: Kind
    notation: Notation
    place: Place

    @cached_property
    def _types(self) -> set[type]:
        return {*map(type, self.values)} - {type(None)}

    def converted(self) -> Column:
        if self.kind is Kind.RAW:
            kept = pl.Series(self.values, strict=False)
            is_bag = kept.dtype == pl.Object and Kind.BAG in map(kind_of, self.values)
            return self._bags() if is_bag else kept.to_arrow()  # polars has no type for a set.
        if self.kind in (Kind.TEXT, Kind.CODE):
            return self._labels().to_arrow()
        if self.kind is Kind.DATE:
            return self._dates().to_arrow()
        if self.kind is Kind.BAG:
            return self._bags()
        floats = self._numbers()
        if self.notation.na_values:
            return self.notation.without_sentinels(pl.Series(floats)).to_numpy()
        return floats

    def _numbers(self) -> Array:
        pack = struct.Struct(f"{len(self.values)}d").pack
        with suppress(*_NO_NUMBER):
            return np.frombuffer(pack(*self.values))
        with suppress(*_NO_NUMBER):
            return np.frombuffer(pack(*[math.nan if v is None else v for v in self.values]))
        texts, others = self._split()
        floats = self._cleaned(texts).to_numpy(writable=True)
        for row, value in others.items():
            number = value.total_seconds() if isinstance(value, dt.timedelta) else value
            try:
                struct.pack_into("d", floats.data, 8 * row, number)
            except _NO_NUMBER:
                raise self._refusal(row, "is not a number.") from None
        return floats

    def _labels(self) -> pl.Series:
        if self._types == {int}:  # As ids and classes often are.
            with suppress(OverflowError, TypeError):
                digits = pl.Series(self.name, self.values, pl.Int64).cast(pl.String)
                return clean(digits, Kind.TEXT, self.notation, self.place)
        texts, others = self._split()
        for row, value in others.items():
            if kind_of(value) in (Kind.BAG, Kind.OTHER):
                raise self._refusal(row, "cannot be a category's level.")
        if not others:
            return self._cleaned(texts)
        spelled = pl.Series([label_of(value) for value in others.values()], dtype=pl.String)
        spelled = clean(spelled, Kind.TEXT, self.notation, self.place)
        return self._cleaned(texts).scatter(list(others), spelled)

    def _dates(self) -> pl.Series:
        texts, others = self._split()
        if not self.notation.date_format and self.notation.day_first is None:
            # In a file, later rows could settle the order of day and month.
            for row in dates.order_matters(texts).arg_true().head(1):
                raise self._refusal(row, "needs date_format, such as %d/%m/%Y or %m/%d/%Y.")
        stamps = self._cleaned(texts).to_numpy(writable=True)
        for row, value in others.items():
            if kind_of(value) is Kind.DATE:
                aware = getattr(value, "tzinfo", None)
                stamps[row] = value.astimezone(dt.UTC).replace(tzinfo=None) if aware else value
            elif not is_missing(value):
                raise self._refusal(row, "is not a date.")
        return pl.Series(stamps)

    def _bags(self) -> pa.LargeListArray:
        bags = [entries_of(value) or self._empty_bag(row) for row, value in enumerate(self.values)]
        offsets = offsets_of(len(keys) for keys, _ in bags)

        def place(entry: int) -> str:
            return self.place(int(np.searchsorted(offsets, entry, "right")) - 1)

        flat = list(chain.from_iterable(keys for keys, _ in bags))
        keys = _Values(flat, self.name, Kind.TEXT, Notation(), place)._keys()
        if all(amounts is None for _, amounts in bags):
            return bags_of(offsets, keys)
        each = ([1.0] * len(keys) if amounts is None else amounts for keys, amounts in bags)
        flat = list(chain.from_iterable(each))
        floats = as_column(flat, self.name, Kind.NUMBER, self.notation, place)
        return bags_of(offsets, keys, pl.Series(floats, nan_to_null=True).to_arrow())

    def _empty_bag(self, row: int) -> tuple[tuple[()], None]:
        """A missing value is an empty bag, and any other that is no bag is an error."""
        if is_missing(self.values[row]):
            return (), None
        raise self._refusal(row, "is neither a list of text nor a map from text to numbers.")

    def _keys(self) -> pa.Array:
        if self._types == {int}:
            with suppress(OverflowError, TypeError):
                return as_arrow(np.array(self.values, np.int64))
        if not self._types <= {str}:
            for row, key in enumerate(self.values):
                if isinstance(key, bool) or not isinstance(key, str | numbers.Integral | None):
                    raise self._refusal(row, "cannot be in a bag, whose keys are text or integers.")
        return self._labels().to_arrow()

    def _split(self) -> tuple[pl.Series, dict[int, Any]]:
        """A series of the strings; and by row, the other values that are not missing."""
        texts, others = self.values, {}
        if not self._types <= {str}:
            others = {
                row: value
                for row, value in enumerate(texts)
                if type(value) is float or not (isinstance(value, str) or kind_of(value) is None)
            }
            texts = [str(value) if isinstance(value, str) else None for value in texts]
        try:
            return pl.Series(self.name, texts, pl.String), others
        except (UnicodeError, TypeError):
            raise DataError(f"Column {self.name!r} has text that is not valid Unicode.") from None

    def _cleaned(self, texts: pl.Series) -> pl.Series:
        return clean(texts, self.kind, self.notation, self.place)

    def _refusal(self, row: int, reason: str) -> DataError:
        value = reprlib.repr(self.values[row])
        return DataError(f"{self.place(row)}, column {self.name!r}: {value} {reason}")

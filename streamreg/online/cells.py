"""From records to the chunk that a source would give."""

import datetime as dt
import reprlib
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.online.records import NAME, Record, columns_of, kind_of
from streamreg.sources import dates
from streamreg.sources.base import Chunk, Column, Kind
from streamreg.sources.cleaning import Notation, Place, clean
from streamreg.terms.values import as_labels

_NO_NUMBER = (struct.error, TypeError, ValueError, OverflowError)


def as_chunk(
    records: Sequence[Record],
    needs: Sequence[tuple[str, Kind]],
    notation: Notation,
    place: Place = lambda row: NAME,
) -> Chunk:
    values = columns_of(records, (name for name, _ in needs))
    columns = {
        (name, kind): _Values(values[name], name, kind, notation, place).converted()
        for name, kind in needs
    }
    return Chunk(columns, len(records), 0, 0, place)


@dataclass(frozen=True)
class _Values:
    """One column of some records. Its strings are cleaned as a text file's cells are."""

    values: Sequence[Any]
    name: str
    kind: Kind
    notation: Notation
    place: Place

    def converted(self) -> Column:
        if self.kind in (Kind.TEXT, Kind.CODE):
            return self._labels().to_arrow()
        if self.kind is Kind.DATE:
            return self._dates().to_arrow()
        floats = self._numbers()
        if self.notation.na_values:
            return self.notation.without_sentinels(pl.Series(floats)).to_numpy()
        return floats

    def _numbers(self) -> Array:
        with suppress(*_NO_NUMBER):
            return np.frombuffer(struct.Struct(f"{len(self.values)}d").pack(*self.values))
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
        texts, others = self._split()
        for row, value in others.items():
            if kind_of(value) is Kind.OTHER:
                raise self._refusal(row, "cannot be a category's level.")
        if not others:
            return self._cleaned(texts)
        spelled = pl.Series([_label(value) for value in others.values()], dtype=pl.String)
        spelled = clean(spelled, Kind.TEXT, self.notation, self.place)
        return self._cleaned(texts).scatter(list(others), spelled)

    def _dates(self) -> pl.Series:
        texts, others = self._split()
        # In a file, later rows could settle the order of day and month.
        if not self.notation.date_format and len(unsure := dates.order_matters(texts).arg_true()):
            raise self._refusal(unsure[0], "needs date_format, such as %d/%m/%Y or %m/%d/%Y.")
        stamps = self._cleaned(texts).to_numpy(writable=True)
        for row, value in others.items():
            if kind_of(value) is Kind.DATE:
                aware = getattr(value, "tzinfo", None)
                stamps[row] = value.astimezone(dt.UTC).replace(tzinfo=None) if aware else value
            elif not (isinstance(value, float) and np.isnan(value)):
                raise self._refusal(row, "is not a date.")
        return pl.Series(stamps)

    def _split(self) -> tuple[pl.Series, dict[int, Any]]:
        """A series of the strings; and by row, the other values that are not missing."""
        texts, others = self.values, {}
        if not {*map(type, texts)} <= {str, type(None)}:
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


@lru_cache(maxsize=4096, typed=True)
def _label(value: Any) -> str | None:
    if type(value) is int:  # It may be too long for polars.
        return str(value)
    cells = np.array([value]) if isinstance(value, np.generic) else [value]
    label: str | None = as_labels(pl.Series(cells))[0]
    return label

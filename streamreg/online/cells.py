"""From records, which are dicts of Python values, to the chunks that a source would give."""

import datetime as dt
import numbers
import reprlib
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from typing import Any, ClassVar, Self, cast

import msgspec
import numpy as np
import polars as pl

from streamreg.errors import DataError
from streamreg.features.values import as_labels
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources import dates
from streamreg.sources.base import Chunk, Column, Kind, find_column
from streamreg.sources.cleaning import Notation, Place, clean, infer_kind

Record = Mapping[str, Any]
NAME = "The record"

_NO_NUMBER = (struct.error, TypeError, ValueError, OverflowError)
_KINDS: tuple[tuple[Any, Kind], ...] = (
    (str, Kind.TEXT),
    (bool | np.bool_, Kind.BOOLEAN),
    (np.float32 | np.float16, Kind.SINGLE),
    (numbers.Real | Decimal | dt.timedelta, Kind.NUMBER),
    (dt.date | np.datetime64, Kind.DATE),
)


@dataclass(frozen=True)
class RecordSchema:
    """The columns of records. A kind of None is one that a missing value could not show."""

    kinds: Mapping[str, Kind | None]
    name: str = NAME

    @classmethod
    def of(cls, record: Record, settings: Settings, parsed: bool) -> Self:
        """With `parsed`, the record was text, so its strings may be numbers or dates."""
        notation, kinds = Notation.of(settings), {}
        for key, value in record.items():
            if not isinstance(key, str):
                raise DataError(f"{NAME}'s keys must be column names, and {key!r} is not text.")
            kind = kind_of(value)
            if isinstance(value, str) and (parsed or not value.strip()):
                categorical = find_column(key, settings.categorical) is not None
                kind = infer_kind([value.strip()], notation, categorical)
            elif kind is None and find_column(key, settings.categorical):
                kind = Kind.TEXT
            kinds[key.strip()] = kind
        return cls({name: kind for name, kind in kinds.items() if name})

    @property
    def columns(self) -> list[str]:
        return list(self.kinds)

    def kind(self, column: str) -> Kind:
        return self.kinds[column] or Kind.NUMBER

    def without_text(self, names: Collection[str]) -> Self:
        unwanted = {find_column(name, self.kinds) for name in names}
        kinds = self.kinds.items()
        return type(self)(
            {n: kind for n, kind in kinds if not (n in unwanted and kind is Kind.TEXT)}
        )


def kind_of(value: Any) -> Kind | None:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # The last two are pandas'.
        return None
    return next((kind for types, kind in _KINDS if isinstance(value, types)), Kind.OTHER)


class Slots(msgspec.Struct, gc=False):
    """A record of just the wanted columns. JSON decodes to it much faster than to a dict."""

    names: ClassVar[Sequence[str]] = ()

    @staticmethod
    def named(names: Iterable[str]) -> "type[Slots]":
        names = list(dict.fromkeys(names))
        keys = {f"slot{position}": name for position, name in enumerate(names)}
        options: dict[str, Any] = {"rename": keys, "namespace": {"names": names}}
        return cast(type[Slots], msgspec.defstruct("Slots", keys, bases=(Slots,), **options))


def columns_of(records: Sequence[Any], names: Iterable[str]) -> Mapping[str, Sequence[Any]]:
    """The values of at least these columns, None where a record lacks one."""
    if records and isinstance(records[0], Slots):
        columns = zip(*map(msgspec.structs.astuple, records), strict=True)
        return dict(zip(records[0].names, columns, strict=True))
    return {name: values_of(records, name) for name in names}


def values_of(records: Sequence[Record], name: str) -> list[Any]:
    """Names match as they do in a file."""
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
            try:
                seconds = isinstance(value, dt.timedelta)
                struct.pack_into(
                    "d", floats.data, 8 * row, value.total_seconds() if seconds else value
                )
            except _NO_NUMBER:
                raise self._refusal(row, "is not a number.") from None
        return floats

    def _labels(self) -> pl.Series:
        texts, others = self._split()
        for row in (row for row, value in others.items() if kind_of(value) is Kind.OTHER):
            raise self._refusal(row, "cannot be a category's level.")
        if not others:
            return self._cleaned(texts)
        spelled = pl.Series([_label(value) for value in others.values()], dtype=pl.String)
        spelled = clean(spelled, Kind.TEXT, self.notation, self.place)
        return self._cleaned(texts).scatter(list(others), spelled)

    def _dates(self) -> pl.Series:
        texts, others = self._split()
        if not self.notation.date_format:  # In a file, later rows could settle the order.
            for row in dates.order_matters(texts).arg_true().head(1):
                raise self._refusal(row, "needs date_format, such as %d/%m/%Y or %m/%d/%Y.")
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

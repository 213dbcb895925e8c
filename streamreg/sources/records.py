"""Records, which are dicts of Python values: their columns' kinds, and their chunks."""

import datetime as dt
import hashlib
import math
import numbers
import reprlib
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import chain, dropwhile, islice
from operator import itemgetter, length_hint
from typing import Any, ClassVar, Self
from uuid import UUID

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources import dates
from streamreg.sources.bags import as_arrow, bags_of, offsets_of
from streamreg.sources.base import Chunk, Column, Kind, Piece, Reading, Source, find_column
from streamreg.sources.cleaning import Notation, Place, clean, infer_kind, is_number
from streamreg.sources.typed import chunk_rows
from streamreg.sources.values import as_labels

Record = Mapping[str, Any]
NAME = "The record"

_HEAD_RECORDS = 1000
_CHUNK_ENTRIES = 2**19
_NO_NUMBER = (struct.error, TypeError, ValueError, OverflowError)
_KINDS: tuple[tuple[Any, Kind], ...] = (
    (str | UUID, Kind.TEXT),
    (bool | np.bool_, Kind.BOOLEAN),
    (np.float32 | np.float16, Kind.SINGLE),
    (numbers.Real | Decimal | dt.timedelta, Kind.NUMBER),
    (dt.date | np.datetime64, Kind.DATE),
)
_LISTS = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class RecordSchema:
    """The columns of records. A kind of None is one that a missing value could not show."""

    kinds: Mapping[str, Kind | None]
    name: str = NAME

    @classmethod
    def of(cls, record: Record, settings: Settings, parsed: bool = False) -> Self:
        """With `parsed`, the record was text, so its strings may be numbers or dates."""
        notation, kinds = Notation.of(settings), {}
        for key, value in record.items():
            if not isinstance(key, str):
                raise DataError(f"{NAME}'s keys must be column names, and {key!r} is not text.")
            categorical = find_column(key, settings.categorical) is not None
            kind = kind_of(value, categorical, parsed)
            if isinstance(value, str) and (parsed or not value.strip()):
                kind = infer_kind([value.strip()], notation, categorical)
            elif kind is None and categorical:
                kind = Kind.TEXT
            kinds[key.strip()] = kind
        return cls({name: kind for name, kind in kinds.items() if name})

    @property
    def columns(self) -> list[str]:
        return list(self.kinds)

    def kind(self, column: str) -> Kind:
        return self.kinds[column] or Kind.NUMBER

    def without_text(self, names: Collection[str]) -> Self:
        """The schema without those of these columns that hold text."""
        texts = [name for name, kind in self.kinds.items() if kind is Kind.TEXT]
        unwanted = {find_column(name, self.kinds) for name in names}.intersection(texts)
        return type(self)({name: kind for name, kind in self.kinds.items() if name not in unwanted})


class RecordSource(Source):
    """A list of records. A column has the kind of most of its values in the first of them.

    `bags` are columns even if every record lacks them, as that is how an empty bag may be given.
    """

    def __init__(self, records: Iterable[Any], settings: Settings, bags: Collection[str] = ()):
        self.records, self._settings, self._bags = list(map(as_record, records)), settings, bags
        self.day_first: bool | None = None  # As earlier records have shown it, or these.

    @property
    def name(self) -> str:
        return "the records"

    @cached_property
    def _head(self) -> list[RecordSchema]:
        return [RecordSchema.of(record, self._settings) for record in self.records[:_HEAD_RECORDS]]

    @property
    def columns(self) -> list[str]:
        names = list(dict.fromkeys(name for schema in self._head for name in schema.kinds))
        return names + [name for name in self._bags if find_column(name, names) is None]

    @property
    def estimated_rows(self) -> int:
        return len(self.records)

    def kind(self, column: str) -> Kind:
        kinds = Counter(filter(None, (schema.kinds.get(column) for schema in self._head)))
        return max(kinds, key=kinds.__getitem__, default=Kind.NUMBER)

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        step, notation = chunk_rows(reading), Notation.of(self._settings)
        notation = replace(notation, day_first=self.day_first)
        notation = with_date_order(notation, self.records, reading.columns)
        self.day_first = notation.day_first
        bags = (values_of(self.records, n) for n, kind in reading.columns if kind is Kind.BAG)
        if entries := sum(map(length_hint, chain.from_iterable(bags))):
            step = min(step, _CHUNK_ENTRIES * len(self.records) // entries + 1)
        for first in range(0, len(self.records), step):
            yield _Run(self.records[first : first + step], first, reading, notation)

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self.records).encode()).hexdigest()


@dataclass(frozen=True)
class _Run:
    records: Sequence[Record]
    first: int
    reading: Reading
    notation: Notation

    def chunks(self) -> Iterator[Chunk]:
        notation = self.notation.for_chunk(self.reading)
        chunk = as_chunk(self.records, self.reading.columns, notation, self._place)
        yield replace(chunk, first_row=self.first, odd=notation.odd or ())

    def _place(self, row: int) -> str:
        return f"Record {self.first + row + 1}"


def is_record(item: Any, bags: Collection[str] = ()) -> bool:
    """A dict of single values, unlike a dict of arrays, which is a table.

    A list of text could be a table's column or a record's bag. It is a bag if `bags` names it.
    """

    def is_single(name: Any, value: Any) -> bool:
        kind = kind_of(value, categorical=True)
        if kind is Kind.BAG and not isinstance(value, Mapping | set | frozenset):
            return find_column(str(name), bags) is not None
        return kind is not Kind.OTHER

    return isinstance(item, Mapping) and any(is_single(*pair) for pair in item.items())


def as_record(x: Any) -> Record:
    if not hasattr(x, "keys"):
        raise DataError(f"A record is a dict of columns' values, not a {type(x).__name__}.")
    return x if isinstance(x, dict) else dict(x)


def kind_of(value: Any, categorical: bool = False, parsed: bool = False) -> Kind | None:
    """A list of integers is a bag only if it is `categorical`, as it could be a vector.

    With `parsed`, the value was text, so a map's strings may be numbers.
    """
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # The last two are pandas'.
        return None
    if kind := next((kind for types, kind in _KINDS if isinstance(value, types)), None):
        return kind
    if (entries := _entries(value)) is None:
        return Kind.OTHER
    keys, amounts = entries
    allowed = str | numbers.Integral | None if categorical or amounts is not None else str | None
    has_keys = all(isinstance(key, allowed) and not isinstance(key, bool) for key in keys)
    has_amounts = all(
        isinstance(amount, numbers.Real | Decimal | np.bool_ | None)
        or (parsed and isinstance(amount, str) and is_number(amount.strip()))
        for amount in amounts or ()
    )
    return Kind.BAG if has_keys and has_amounts else Kind.OTHER


def holds_maps(values: Any) -> bool:
    """Whether a column of Python objects has maps from text to numbers, by its first values."""
    if not isinstance(values, list | tuple) and getattr(values, "dtype", None) != np.dtype(object):
        return False
    head = [*filter(length_hint, islice(dropwhile(is_missing, values), _HEAD_RECORDS))]
    _, amounts = (head and _entries(head[0])) or ((), None)
    return amounts is not None and all(kind_of(value) is Kind.BAG for value in head)


def is_missing(value: Any) -> bool:
    """pandas marks a missing object with NaN."""
    return kind_of(value) is None or (isinstance(value, float | np.floating) and value != value)


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else is_missing(value)


def _entries(value: Any) -> tuple[Collection[Any], Collection[Any] | None] | None:
    """The keys and any amounts of a dict or a list. pandas and polars give a map as a list."""
    if isinstance(value, dict | Mapping):
        return value.keys(), value.values()
    if not isinstance(value, _LISTS) or getattr(value, "ndim", 1) != 1:
        return None
    if isinstance(value, set | frozenset):  # Whose order differs from one process to the next.
        return sorted(value, key=str), None
    if len(value) and isinstance(value[0], tuple | dict):
        if all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
            return [key for key, _ in value], [amount for _, amount in value]
        if all(isinstance(pair, dict) and pair.keys() == {"key", "value"} for pair in value):
            return [pair["key"] for pair in value], [pair["value"] for pair in value]
    return value, None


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
    """Names match as they do in a file."""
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
    """With the order of day and month, if the first date for which it matters shows it."""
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
        bags = [_entries(value) or self._no_bag(row) for row, value in enumerate(self.values)]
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

    def _no_bag(self, row: int) -> tuple[tuple[()], None]:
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


@lru_cache(maxsize=4096, typed=True)
def label_of(value: Any) -> str | None:
    if type(value) is int or isinstance(value, UUID):  # polars has no type for a long integer.
        return str(value)
    cells = np.array([value]) if isinstance(value, np.generic) else [value]
    label: str | None = as_labels(pl.Series(cells))[0]
    return label

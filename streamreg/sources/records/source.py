"""The columns of a record, and a list of records as a source."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import length_hint
from typing import Any, Self

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Kind, Piece, Reading, Source, find_column
from streamreg.sources.cleaning import Notation, infer_kind
from streamreg.sources.records.columns import NAME, Record, as_chunk, values_of, with_date_order
from streamreg.sources.records.values import HEAD_VALUES, kind_of
from streamreg.sources.typed import chunk_rows

_CHUNK_ENTRIES = 2**19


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
        return [RecordSchema.of(record, self._settings) for record in self.records[:HEAD_VALUES]]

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
    """Consecutive records, as a piece."""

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

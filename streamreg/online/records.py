"""Records, which are dicts of Python values: their columns' kinds, and their values by name."""

import datetime as dt
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from typing import Any, ClassVar, Self, cast

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.sources.cleaning import Notation, infer_kind

Record = Mapping[str, Any]
NAME = "The record"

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
    def of(cls, record: Record, settings: Settings, parsed: bool = False) -> Self:
        """With `parsed`, the record was text, so its strings may be numbers or dates."""
        notation, kinds = Notation.of(settings), {}
        for key, value in record.items():
            if not isinstance(key, str):
                raise DataError(f"{NAME}'s keys must be column names, and {key!r} is not text.")
            kind, categorical = kind_of(value), find_column(key, settings.categorical) is not None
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

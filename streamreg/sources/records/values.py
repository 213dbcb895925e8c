"""What single Python values are: their kinds, and their labels."""

import datetime as dt
import numbers
from collections.abc import Collection, Mapping
from decimal import Decimal
from functools import lru_cache
from itertools import dropwhile, islice
from operator import length_hint
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from streamreg.sources.base import Kind
from streamreg.sources.cleaning import is_number
from streamreg.sources.values import as_labels

HEAD_VALUES = 1000  # A column's kind is that of most of its first values.

_KINDS: tuple[tuple[Any, Kind], ...] = (
    (str | UUID, Kind.TEXT),
    (bool | np.bool_, Kind.BOOLEAN),
    (np.float32 | np.float16, Kind.SINGLE),
    (numbers.Real | Decimal | dt.timedelta, Kind.NUMBER),
    (dt.date | np.datetime64, Kind.DATE),
)
_LISTS = (list, tuple, set, frozenset, np.ndarray)


def kind_of(value: Any, categorical: bool = False, parsed: bool = False) -> Kind | None:
    """A list of integers is a bag only if it is `categorical`, as it could be a vector.

    With `parsed`, the value was text, so a map's strings may be numbers.
    """
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # The last two are pandas'.
        return None
    if kind := next((kind for types, kind in _KINDS if isinstance(value, types)), None):
        return kind
    if (entries := entries_of(value)) is None:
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
    head = [*filter(length_hint, islice(dropwhile(is_missing, values), HEAD_VALUES))]
    _, amounts = (head and entries_of(head[0])) or ((), None)
    return amounts is not None and all(kind_of(value) is Kind.BAG for value in head)


def is_missing(value: Any) -> bool:
    """pandas marks a missing object with NaN."""
    return kind_of(value) is None or (isinstance(value, float | np.floating) and value != value)


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else is_missing(value)


def entries_of(value: Any) -> tuple[Collection[Any], Collection[Any] | None] | None:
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


@lru_cache(maxsize=4096, typed=True)
def label_of(value: Any) -> str | None:
    if type(value) is int or isinstance(value, UUID):  # polars has no type for a long integer.
        return str(value)
    cells = np.array([value]) if isinstance(value, np.generic) else [value]
    label: str | None = as_labels(pl.Series(cells))[0]
    return label

"""One setting at a time: how it is written, and from a user's value to its declared type."""

import math
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from streamreg.errors import UsageError, suggestion
from streamreg.settings import durations
from streamreg.settings.fields import CUTS, FIELDS, ONE_COLUMN, ONE_LABEL, SPANS, Names
from streamreg.settings.losses import LOSSES
from streamreg.settings.products import product_of

# For the settings whose types are too intricate to explain themselves.
_HOW = {
    **dict.fromkeys(SPANS, durations.HOW),
    "tweedie_power": "Use a number between 1 and 2. For 1 use loss: poisson, and for 2 gamma.",
    "formula": "Use text of up to 100,000 characters.",
    "degree": "Use a whole number from 1 to 30, or give such a number for each of some columns.",
    "spline": "Give each column its degrees of freedom, from 1 to 100, or a list of rising knots.",
    "bins": "Give each column a number of bins, from 2 to 1,000, or rising edges, as [18, 65].",
}
_NOT_NUMBERS = {
    "Expected float, got str.": "Use a number, written as 0.2.",
    "Expected int, got str.": "Use a whole number, written as 1000.",
}


def description_of(name: str) -> str:
    return str(get_args(FIELDS[name].type)[1].description)


@cache
def shape_of(name: str) -> Literal["list", "mapping", "switch", "value"]:
    """How a setting is written: front ends need no more than this to collect its value."""
    types = _types_of(name)
    if Names in types:
        return "list"
    if get_origin(types[0]) is dict:
        return "mapping"
    return "switch" if bool in types else "value"


def takes_mapping(name: str) -> bool:
    """`degree` does, though it is more often one number."""
    return any(get_origin(one) is dict for one in _types_of(name))


def choices_of(name: str) -> tuple[str, ...]:
    if name == "loss":
        return tuple(LOSSES)
    return next((get_args(one) for one in _types_of(name) if get_origin(one) is Literal), ())


@cache
def _types_of(name: str) -> list[Any]:
    """The declared type and its parts, such as a union's members, without their annotations."""
    declared = get_args(FIELDS[name].type)[0]
    parts = (declared, *get_args(declared))
    return [get_args(part)[0] if get_origin(part) is Annotated else part for part in parts]


def convert(name: str, value: Any) -> Any:
    """One setting's value in its declared type. Numbers and switches may be given as text."""
    if name not in FIELDS:
        raise UsageError(f"There is no setting {name!r}.{suggestion(name, FIELDS)}", name)
    if value is None or name == "scheduler":
        return value
    try:
        converted = msgspec.convert(_plain(name, value), FIELDS[name].type, strict=False)
        if name == "loss" and converted not in LOSSES:
            raise msgspec.ValidationError
        if name in CUTS and not all(map(_rises, converted.values())):
            raise msgspec.ValidationError
    except msgspec.ValidationError as error:
        choices = choices_of(name)
        reason = str(error).replace("`", "").replace(" | null", "") + "."
        reason = _NOT_NUMBERS.get(reason, reason)
        if choices:
            also = "a number of at least 0 or " if name == "alpha" else ""
            reason = f"Use {also}{', '.join(choices)}.{suggestion(str(value), choices)}"
        reason = _HOW.get(name, reason)
        raise UsageError(f"{name} cannot be {value!r}. {reason}", name) from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise UsageError(f"{name} must be finite.", name)
    return converted


def _plain(name: str, value: Any) -> Any:
    """Accept what Python users naturally pass: numpy scalars, paths, one name for a list."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    match shape_of(name), value:
        case "list", str() | int() | float():
            return [str(value)]
        case "list", Collection() if not isinstance(value, Mapping):
            return list(map(_as_product if name in ("interact", "absorb") else str, value))
        case _, Mapping() if name in ("degree", *CUTS):
            return {str(key): _as_numbers(entry) for key, entry in value.items()}
        case "mapping", Mapping():
            return {str(key): as_label(entry) for key, entry in value.items()}
        case "value", os.PathLike():
            return os.fspath(value)
        case "value", int() if name in ONE_COLUMN:
            return str(value)
        case "value", int() | float() if name in (*ONE_LABEL, "offset"):
            return as_label(value)
        case "value", str() if float in _types_of(name):  # msgspec alone would refuse ".2".
            with suppress(ValueError):
                return float(value)
    return value


def _as_product(pair: Any) -> str:
    return product_of(map(str, pair)) if isinstance(pair, tuple | list) else str(pair)


def _as_numbers(entry: Any) -> Any:
    """A number, or a list of them, which as text has a comma or brackets: "18,65" or "[18]"."""
    if isinstance(entry, str) and {*entry} & {*",["}:
        entry = [word.strip() for word in entry.strip(" []").split(",") if word.strip()]
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    return list(map(_as_number, entry)) if isinstance(entry, list | tuple | range) else entry


def _as_number(value: Any) -> Any:
    """A date counts in days since 1970, as a column of dates does."""
    with suppress(ValueError):
        return float(str(value))
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(value))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
    return value


def _rises(cuts: int | tuple[float, ...]) -> bool:
    """Whether knots or edges are finite and rising. A count of them always is."""
    return isinstance(cuts, int) or all(a < b for a, b in pairwise((-math.inf, *cuts, math.inf)))


def as_label(value: Any) -> str:
    """True and 1.0 as a level spells them."""
    return str(value).lower().removesuffix(".0") if isinstance(value, bool | float) else str(value)

"""Arithmetic. Every number is a float64.

numpy computes it, as polars would divide by a constant through its reciprocal, in some chunks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.terms.expressions.functions.base import (
    FUNCTIONS,
    INTERVAL,
    NUMBER,
    by_numpy,
    define,
)


def _power(base: Array, exponent: Array) -> Array:
    # np.power takes shortcuts for a lone exponent, which round differently. And NaN ** 0 is 1.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, np.float_power(base, exponent))


def _round(x: Array) -> Array:
    """Halves go away from zero, where numpy's go to the even number."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_places(rounding: Callable[[Array], Array], x: Array, places: Array) -> Array:
    scale = np.float_power(10.0, np.minimum(np.abs(np.rint(places)), 308))
    rounded = np.where(places < 0, rounding(x / scale) * scale, rounding(x * scale) / scale)
    return np.where(np.isinf(rounded), x, rounded)


def _bitwise(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    bits = function(a.astype(np.int64), b.astype(np.int64))
    return np.where(np.maximum(np.abs(a), np.abs(b)) < 2.0**63, bits, np.nan)


_OF_ONE_NUMBER: dict[str, Callable[[Array], Any]] = {
    "unary plus, +": np.positive,
    "unary minus, -": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "ceil, ceiling": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "round": _round,
    "to integer": lambda x: np.where(np.isinf(x), np.nan, np.rint(x)),
    "to real": lambda x: x.astype(np.float32).astype(np.float64),
    "to square": np.square,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "exp": np.exp,
    "ln": np.log,
    "log10, log": np.log10,
    "log2": np.log2,
    "log1p": np.log1p,
    "degrees": np.degrees,
    "radians": np.radians,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "cot": lambda x: 1 / np.tan(x),
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sind": lambda x: np.sin(np.radians(x)),
    "cosd": lambda x: np.cos(np.radians(x)),
    "tand": lambda x: np.tan(np.radians(x)),
    "cotd": lambda x: 1 / np.tan(np.radians(x)),
    "asind": lambda x: np.degrees(np.arcsin(x)),
    "acosd": lambda x: np.degrees(np.arccos(x)),
    "atand": lambda x: np.degrees(np.arctan(x)),
}
_OF_TWO_NUMBERS: dict[str, Callable[[Array, Array], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "div, //": lambda a, b: np.trunc(a / b),
    "pow, power": _power,
    "log to base, log": lambda base, x: np.log10(x) / np.log10(base),
    "round to places, round": partial(_to_places, _round),
    "trunc to places, trunc": partial(_to_places, np.trunc),
    "atan2": np.arctan2,
    "atan2d": lambda y, x: np.degrees(np.arctan2(y, x)),
}
_OF_DIGITS: dict[str, Callable[[Array, Array], Any]] = {
    "mod, %": np.fmod,
    "&": partial(_bitwise, np.bitwise_and),
    "|": partial(_bitwise, np.bitwise_or),
    "bitwise xor, xor": partial(_bitwise, np.bitwise_xor),
}
for _names, _unary in _OF_ONE_NUMBER.items():
    define(_names, [NUMBER], NUMBER, by_numpy(_unary))
for _names, _binary in (_OF_TWO_NUMBERS | _OF_DIGITS).items():
    define(_names, [NUMBER] * 2, NUMBER, by_numpy(_binary), needs_digits=_names in _OF_DIGITS)
for _names, _takes in {  # Spans of time stay spans, so that they can be added to a date.
    "+, -, abs": [INTERVAL],
    "+, -, %": [INTERVAL, INTERVAL],
    "*, /": [INTERVAL, NUMBER],
    "*": [NUMBER, INTERVAL],
}.items():
    for _name in _names.split(", "):
        _plain = next(each for each in FUNCTIONS[_name] if len(each.parameters) == len(_takes))
        FUNCTIONS[_name].append(
            replace(_plain, parameters=tuple(_takes), result=INTERVAL, needs_digits=False)
        )
define("pi", [], NUMBER, lambda: pl.Series([np.pi]))

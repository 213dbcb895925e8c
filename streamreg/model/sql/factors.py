"""The SQL of each kind of factor. A new kind needs a case in `inputs_of`."""

from dataclasses import dataclass, field
from functools import partial

from streamreg.errors import UsageError
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects.base import Dialect
from streamreg.model.sql.keys import Key, category_key, number_key
from streamreg.model.sql.translator import Sql
from streamreg.terms.factors import Bins, Category, Factor, Power, Spline
from streamreg.terms.levels import Levels


@dataclass(frozen=True)
class Inputs:
    """A factor's numbers and category keys by name, for the rows that meet its `conditions`."""

    numbers: dict[str, str] = field(default_factory=dict)
    keys: dict[str, Key] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)


def inputs_of(factor: Factor, columns: SqlColumns, levels: dict[str, Levels]) -> Inputs:
    name = factor.column
    match factor:
        case Power():
            return _numbers(factor, columns, [columns.number(name)])
        case Spline():
            return _numbers(factor, columns, _spline(factor, columns))
        case Bins():
            return Inputs(keys={name: _bin_key(factor, columns, levels[name])})
        case Category():
            return Inputs(
                keys={name: category_key(columns, name, levels[name], columns.keeps_gaps)}
            )
    raise UsageError(
        f"The column {name!r} is a {type(factor).__name__.lower()}, which SQL cannot score. "
        "Use predict, or fit a model without it."
    )


def _numbers(factor: Factor, columns: SqlColumns, values: list[Sql]) -> Inputs:
    """A row needs a finite value, or else a missing one that the model fills with its mean."""
    translator, column = columns.translator, columns.number(factor.column)
    if (fill := columns.recipe.fill) is None:
        condition = finite(columns, column)
    else:
        condition = translator.compute("coalesce(abs(a) < 1e999, TRUE)", column).text
        means = [translator.constant(fill[name]) for name in factor.inputs]
        values = [
            translator.compute("coalesce(a, b)", *pair) for pair in zip(values, means, strict=True)
        ]
    numbers = {name: value.text for name, value in zip(factor.inputs, values, strict=True)}
    return Inputs(numbers, conditions=[condition])


def _spline(spline: Spline, columns: SqlColumns) -> list[Sql]:
    """Each input is a cubic between two knots, and a straight line beyond the outer ones."""
    dialect, x = columns.dialect, columns.number(spline.column).text
    distances = [minus(dialect, x, knot) for knot in (spline.knots[0], *spline.knots)]
    inputs = []
    for pieces in spline.pieces.transpose(2, 0, 1).tolist():
        *bounded, last = map(partial(_polynomial, dialect), pieces, distances)
        whens = "".join(
            f"\n      WHEN {x} < {dialect.constant(knot)} THEN {piece}"
            for knot, piece in zip(spline.knots, bounded, strict=True)
        )
        inputs.append(Sql(f"CASE{whens}\n      ELSE {last} END", may_be_nan=True))
    return inputs


def _polynomial(dialect: Dialect, coefficients: list[float], x: str) -> str:
    """By Horner's rule. Even a constant polynomial mentions x, so that it is null where x is."""
    constant, slope, *higher = coefficients
    inner = _polynomial(dialect, [slope, *higher], x) if any(higher) else dialect.constant(slope)
    return f"({dialect.constant(constant)} + {x} * {inner})"


def _bin_key(bins: Bins, columns: SqlColumns, levels: Levels) -> Key:
    """The key is the bin's position. A bin that had no training rows is an unseen level."""
    constant = columns.dialect.constant
    x = columns.translator.without_nan(columns.number(bins.column)).text
    whens = "".join(f" WHEN {x} < {constant(edge)} THEN {at}" for at, edge in enumerate(bins.edges))
    number = Sql(f"CASE{whens} WHEN {x} IS NOT NULL THEN {len(bins.edges)} END")
    codes = enumerate(levels.find(bins.labels).tolist())
    return number_key(
        columns, number, {at: code for at, code in codes if code >= 0}, levels, columns.keeps_gaps
    )


def minus(dialect: Dialect, number: str, shift: float) -> str:
    if not shift:
        return number
    return dialect.call("-" if shift > 0 else "+", number, dialect.constant(abs(shift)))


def finite(columns: SqlColumns, number: Sql) -> str:
    """The condition that a number is finite. NaN fails it, however a database orders NaN."""
    return f"ABS({number.text}) < {columns.dialect.call('infinity')}"

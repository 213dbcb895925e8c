"""SQL expressions that see the current row and nothing else.

`parser` reads the text, `steps` gives each operation its types, and `functions` computes it. No SQL
engine sees the text, so only what `functions` lists can run, also from a model file.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import polars as pl

from streamreg.errors import DataError, UsageError
from streamreg.sources.base import Kind
from streamreg.sources.values import lost_digits
from streamreg.terms.expressions.functions import Type
from streamreg.terms.expressions.functions.base import spread
from streamreg.terms.expressions.parser import Parser
from streamreg.terms.expressions.steps import Builder, Invalid, Step, in_order

MAX_LENGTH = 20_000
_KINDS = {Type.TEXT: Kind.TEXT, Type.BOOLEAN: Kind.BOOLEAN}
_KINDS |= dict.fromkeys((Type.DATE, Type.TIMESTAMP, Type.INSTANT), Kind.DATE)


class Expression:
    """The `text` of an expression over some of the `available` columns, compiled to `steps`."""

    def __init__(
        self, text: str, available: Collection[str], kind_of: Callable[[str], Kind]
    ) -> None:
        if len(text) > MAX_LENGTH:
            raise UsageError(f"An expression may have at most {MAX_LENGTH:,} characters.")
        self.text = text
        builder = Builder(kind_of)
        parser = Parser(text, available, builder)
        try:
            self.steps = in_order(parser.parse())
            # A run on no rows finds a bad format or zone before any data is read.
            self._run({name: pl.Series(dtype=s.type.dtype) for name, s in builder.columns.items()})
        except (Invalid, pl.exceptions.PolarsError) as error:
            raise UsageError(f"{text!r} is not valid SQL: {_first_line(error)}") from None
        except RecursionError:
            raise UsageError(f"{text!r} has too many levels of parentheses.") from None
        self.sql = " ".join(parser.tokens)  # With one spelling for each column.
        self.columns = tuple(builder.columns)
        self.kind = _KINDS.get(self.steps[-1].type, Kind.NUMBER)
        self._kinds = {name: kind_of(name) for name in self.columns}

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text, self.columns, self._kinds.get)

    def evaluate(self, operands: Mapping[str, pl.Series], rows: int) -> pl.Series:
        try:
            result = self._run(operands)
        except (Invalid, pl.exceptions.PolarsError) as error:
            raise DataError(f"{self.text!r} failed: {_first_line(error)}") from None
        return spread(result, rows)

    def _run(self, operands: Mapping[str, pl.Series]) -> pl.Series:
        last_use = {argument: step for step in self.steps for argument in step.arguments}
        values: dict[Step, pl.Series] = {}
        for step in self.steps:
            if step.function is None:
                values[step] = operands[step.name] if step.value is None else step.value
                continue
            values[step] = step.function.compute(*(values[each] for each in step.arguments))
            if step.function.needs_digits:
                _check_digits(step, values[step], operands)
            for spent in {each for each in step.arguments if last_use[each] is step}:
                del values[spent]
        return values[self.steps[-1]]


def _check_digits(step: Step, result: pl.Series, operands: Mapping[str, pl.Series]) -> None:
    """Refuse a result that depends on the last digits of a long identifier."""
    for name in sorted(step.numbers):
        # Numbers that differ in float64 differ in their digits too.
        doubtful = operands[name].filter(result) if step.type is Type.BOOLEAN else operands[name]
        if reason := lost_digits(name, doubtful):
            raise Invalid(f"it {reason}")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]

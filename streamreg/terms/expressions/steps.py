"""Typed operations: which function a name means for its arguments, and how they are converted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import count

import polars as pl

from streamreg.sources.base import Kind
from streamreg.terms.expressions.functions import CASTS, FUNCTIONS, GENERIC, Function, Type

_SERIALS = count()
_COLUMN_TYPES = {Kind.TEXT: Type.TEXT, Kind.BOOLEAN: Type.BOOLEAN, Kind.DATE: Type.INSTANT}
_IMPLICIT = {  # The types that each type is converted to without a CAST.
    Type.NULL: set(Type),
    Type.BOOLEAN: {Type.NUMBER},
    Type.NUMBER: {Type.BOOLEAN},
    Type.INTERVAL: {Type.NUMBER},
    Type.DATE: {Type.TIMESTAMP},
    Type.INSTANT: {Type.TIMESTAMP},
}


class Invalid(Exception):
    """A fault in an expression or its input, to be reported with the expression's text."""


@dataclass(frozen=True, eq=False)
class Step:
    """A column, a constant `value`, or a `function` of earlier steps."""

    type: Type
    name: str = ""  # Of the column or the function.
    value: pl.Series | None = None
    function: Function | None = None
    arguments: tuple["Step", ...] = field(default=(), repr=False)
    numbers: frozenset[str] = frozenset()  # The columns whose digits reach it.
    serial: int = field(default_factory=_SERIALS.__next__)


def constant(value: object, type_: Type) -> Step:
    return Step(type_, value=pl.Series([value], dtype=type_.dtype))


NULL, TRUE = constant(None, Type.NULL), constant(True, Type.BOOLEAN)


def in_order(last: Step) -> list[Step]:
    """The steps that `last` needs, each after its arguments."""
    found, waiting = {last}, [last]
    while waiting:
        new = set(waiting.pop().arguments) - found
        found |= new
        waiting += new
    return sorted(found, key=lambda step: step.serial)


def literal(step: Step, what: str) -> str:
    if step.value is None or step.type is not Type.TEXT or step.value.has_nulls():
        raise Invalid(f"{what} must be text in single quotes.")
    return str(step.value.item())


def _apply(function: Function, *arguments: Step) -> Step:
    """A function of constants is computed at once, and is a constant."""
    values = [each.value for each in arguments if each.value is not None]
    if len(values) == len(arguments):
        return Step(function.result, function.name, function.compute(*values))
    numbers = frozenset().union(*(each.numbers for each in arguments if each.type is Type.NUMBER))
    return Step(function.result, function.name, None, function, arguments, numbers)


def _require(result: pl.Series, text: pl.Series, wanted: str) -> pl.Series:
    if result.null_count() > text.null_count():
        raise Invalid(f"{text.filter(result.is_null()).drop_nulls()[0][:60]!r} is not {wanted}.")
    return result


class Builder:
    """Makes the steps of one expression."""

    def __init__(self, kind_of: Callable[[str], Kind]) -> None:
        self._kind_of = kind_of
        self.columns: dict[str, Step] = {}
        self._reached = TRUE  # The rows for which the part that is being built matters.

    def column(self, name: str) -> Step:
        type_ = _COLUMN_TYPES.get(self._kind_of(name), Type.NUMBER)
        return self.columns.setdefault(name, Step(type_, name, numbers=frozenset([name])))

    @contextmanager
    def only_where(self, condition: Step) -> Iterator[None]:
        """Steps are computed for every row, but those built here may fail only for these."""
        before, self._reached = self._reached, self.call("and", self._reached, condition)
        yield
        self._reached = before

    def call(self, name: str, *arguments: Step) -> Step:
        """The first function of that name which takes these arguments, as they are or converted."""
        types = tuple(each.type for each in arguments)
        for function in sorted(FUNCTIONS[name], key=lambda function: function.parameters != types):
            wanted = function.parameters
            if len(wanted) == len(types) and all(
                to is given or to in _IMPLICIT.get(given, ())
                for given, to in zip(types, wanted, strict=True)
            ):
                for option in arguments[len(types) - function.options :]:
                    literal(option, f"the last argument of {name}")
                return _apply(function, *map(self.cast, arguments, wanted))
        usual = min(FUNCTIONS[name], key=lambda each: len(each.parameters) != len(types)).parameters
        raise Invalid(f"{name} takes ({', '.join(usual)}), but was given ({', '.join(types)}).")

    def cast(self, step: Step, to: Type, strict: bool = True) -> Step:
        if step.type is to:
            return step
        if step.type is Type.NULL:
            return constant(None, to)
        if (step.type, to) not in CASTS:
            raise Invalid(f"{step.type} cannot be converted to {to}.")
        result = _apply(CASTS[step.type, to], step)
        if step.type is not Type.TEXT or not strict:
            return result
        is_date = to in (Type.DATE, Type.TIMESTAMP, Type.INSTANT)
        hint = " like 2024-03-25. For another format, use strptime" if is_date else ""
        return self.require(result, step, f"a {to}{hint}")

    def require(self, result: Step, text: Step, wanted: str) -> Step:
        """The `result` of parsing `text`, but an error where that could not be read."""
        if self._reached is not TRUE and text.value is None:
            result, text = (self.case([self._reached], [each, NULL]) for each in (result, text))
        check = Function("require", (), result.type, partial(_require, wanted=wanted))
        return _apply(check, result, text)

    def compare(self, name: str, *operands: Step) -> Step:
        """Text that is compared with another type is read as that type."""
        types = {each.type for each in operands}
        if Type.NUMBER in types and any(each.name == "elapsed" for each in operands):
            raise Invalid("compare a difference of times with a unit, as in INTERVAL '30 days'.")
        common = max(types, key=list(Type).index)
        exact = common is Type.NUMBER and name in ("=", "in")
        function = Function(name, (), Type.BOOLEAN, GENERIC[name], needs_digits=exact)
        return _apply(function, *(self.cast(each, common) for each in operands))

    def among(self, value: Step, members: Sequence[Step]) -> Step:
        if all(each.value is not None and each.type is not Type.NULL for each in members):
            return self.compare("in", value, *members)
        tests = (self.compare("=", value, each) for each in members)
        return reduce(lambda left, right: self.call("or", left, right), tests)

    def choose(self, name: str, results: Sequence[Step], conditions: Sequence[Step] = ()) -> Step:
        """One of the `results` for each row. Numbers that stand beside text become text."""
        types = {each.type for each in results}
        common = max(types, key=list(Type).index)
        if Type.TEXT in types and common in (Type.NUMBER, Type.BOOLEAN):
            common = Type.TEXT
        converted = (self.cast(each, common) for each in results)
        return _apply(Function(name, (), common, GENERIC[name]), *conditions, *converted)

    def case(self, conditions: Sequence[Step], results: Sequence[Step]) -> Step:
        """The last of the `results` is for rows that meet no condition."""
        return self.choose("case", results, [self.call("is true", each) for each in conditions])

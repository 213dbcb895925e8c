"""The expressions of `derive` and `offset` in a database's SQL, with the values that we give them.

Databases disagree on integers, time zones and what is not a number. So every number is a double,
every date or time is a number of microseconds since 1970, and NaN becomes null before it is tested.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import polars as pl

from streamreg.model.sql.definitions import DEFINITIONS
from streamreg.model.sql.dialects.base import Constant, Dialect, Inexpressible, chain, fill
from streamreg.sources.base import Kind
from streamreg.terms.expressions.functions import Type
from streamreg.terms.expressions.parser import Parser
from streamreg.terms.expressions.steps import Builder, Step, constant, in_order

_MOST_CHARACTERS = 1_000_000
# These functions give NaN for NaN, so a NaN among their arguments need not be made null.
_ARITHMETIC = {"+", "-", "*", "/", "abs", "floor", "ceil", "trunc", "to square"}
# These functions can give NaN from numbers, or pass one on.
_MAY_GIVE_NAN = {*_ARITHMETIC, "pow", "mod", "text to number"}
# Pairs of operators that need no parentheses between them. SQLite nests fewer than 100 deep.
_CHAINS = {*product("+-", "+-"), *((name, name) for name in ("*", "and", "or", "||"))}
_ORDERINGS = {"<", "<=", ">", ">=", "greatest", "least"}
_DATE_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M"}
_PLAIN_TYPES = {Type.TEXT: Type.TEXT, Type.MONTHS: Type.TEXT, Type.BOOLEAN: Type.BOOLEAN}


@dataclass(frozen=True)
class Sql:
    """A piece of SQL that is safe beside any operator. It is a number, text or a boolean."""

    text: str
    type: Type = Type.NUMBER
    is_constant: bool = False
    value: Constant | None = None  # Of a constant.
    may_be_nan: bool = False
    operator: str = ""  # The last function that was applied.


class Translator:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def constant(self, value: Constant | None, type_: Type = Type.NUMBER) -> Sql:
        if value is None:
            return Sql(self.dialect.call(f"{type_} column", "NULL"), type_, True)
        return Sql(self.dialect.constant(value), type_, True, value)

    def without_nan(self, sql: Sql) -> Sql:
        return Sql(self.dialect.call("NaN to null", sql.text)) if sql.may_be_nan else sql

    def compute(self, text: str, *arguments: Sql, defining: str = "") -> Sql:
        """Translate an expression that calls these arguments a, b and c, as in `definitions`."""
        builder, inputs = Builder(lambda _: Kind.NUMBER), {}
        for name, sql in [*zip("abc", arguments, strict=False), ("t", arguments[0])]:
            if sql.is_constant and name != "t":  # The parser then computes what it can.
                builder.columns[name] = constant(sql.value, sql.type)
            else:
                builder.columns[name] = Step(Type.TIMESTAMP if name == "t" else sql.type, name)
                inputs[name] = sql
        last = Parser(text, builder.columns, builder).parse()
        return self.translate(in_order(last), inputs, defining)

    def translate(
        self, steps: Sequence[Step], columns: Mapping[str, Sql], defining: str = ""
    ) -> Sql:
        """The SQL of an expression, whose result is the last of these steps.

        A function is replaced by its definition, unless it is the one that we are `defining`.
        """
        done: dict[Step, Sql] = {}
        for step in steps:
            type_ = _PLAIN_TYPES.get(step.type, Type.NUMBER)
            if step.value is not None:
                done[step] = self.constant(_plain_value(step.value), type_)
            elif step.function is None:
                done[step] = columns[step.name]
            else:
                # Every timestamp is in UTC here, with or without a zone.
                name = step.name.replace(Type.INSTANT, Type.TIMESTAMP)
                arguments = [done[each] for each in _arguments_of(step)]
                if name in DEFINITIONS and name != defining and name not in self.dialect.unguarded:
                    done[step] = self.compute(DEFINITIONS[name], *arguments, defining=name)
                else:
                    done[step] = self._apply(name, arguments, type_)
                # A guard repeats its argument, so the text can double with each function.
                if len(done[step].text) > _MOST_CHARACTERS:
                    raise Inexpressible("so many functions within each other")
        return done[steps[-1]]

    def _apply(self, name: str, arguments: list[Sql], type_: Type) -> Sql:
        if name == "require":  # Where we would raise an error, SQL gives null.
            return arguments[0]
        if name not in _ARITHMETIC:
            arguments = list(map(self.without_nan, arguments))
        if name in _ORDERINGS and arguments[0].type is Type.TEXT:
            first = self.dialect.call("in byte order", arguments[0].text)
            arguments[0] = replace(arguments[0], text=first)
        if name == "case":
            return self._case(arguments)
        text = self._write(name, arguments)
        return Sql(text, type_, may_be_nan=name in _MAY_GIVE_NAN, operator=name)

    def _write(self, name: str, arguments: list[Sql]) -> str:
        dialect, texts = self.dialect, [each.text for each in arguments]
        match name:
            case _ if (arguments[0].operator, name) in _CHAINS:
                return dialect.call(name, texts[0][1:-1], texts[1])
            case "in":
                return f"({texts[0]} IN ({', '.join(texts[1:])}))"
            case "coalesce":
                return _coalesce(*texts)
            case "greatest" | "least":
                return self._extreme(name, arguments)
            case "concat_ws":
                return self._joined(*arguments)
            case "regexp_like" | "regexp_like in any case":
                dialect.check_pattern(str(arguments[1].value) if arguments[1].is_constant else None)
            case "extract year" | "extract month" | "extract day":
                return dialect.call(f"{name.split()[1]} of", dialect.call("as timestamp", *texts))
            case "extract doy":
                return dialect.call("number column", self._formatted(texts[0], "%j"))
            case "strftime":
                return self._formatted(texts[0], str(arguments[1].value))
            case "at time zone":
                return self._on_timestamp("in zone", texts[0], "'UTC'", texts[1])
            case "from time zone":
                return self._on_timestamp("in zone", texts[0], texts[1], "'UTC'")
            case "add months" | "subtract months":
                return self._months_later(1 if name == "add months" else -1, *arguments)
        return dialect.call(name, *texts)

    def _case(self, arguments: list[Sql]) -> Sql:
        """The arguments are the conditions, then the result of each, and then that of ELSE."""
        count, other, whens = len(arguments) // 2, arguments[-1], ""
        for condition, result in zip(arguments[:count], arguments[count:], strict=False):
            if not condition.is_constant:
                whens += f" WHEN {condition.text} THEN {result.text}"
            elif condition.value:
                other = result
                break
        if not whens:
            return other
        rest = "" if other.is_constant and other.value is None else f" ELSE {other.text}"
        return Sql(f"CASE{whens}{rest} END", other.type)

    def _extreme(self, which: str, arguments: list[Sql]) -> str:
        texts = [each.text for each in arguments]
        if not self.dialect.extremes_skip_nulls:  # Replace a null by one of the other values.
            others = [each.text for each in arguments if each.value is not None][:1] or texts
            texts = [_coalesce(*dict.fromkeys([text, *others])) for text in texts]
        return self.dialect.extreme(which, texts)

    def _joined(self, separator: Sql, *parts: Sql) -> str:
        """Each part that is not null comes after a separator, and the first of those is cut off."""
        pieces = [self.compute("coalesce(a || b, '')", separator, part).text for part in parts]
        whole = Sql(chain(" || ", pieces), Type.TEXT)
        return self.compute("substr(a, length(b) + 1)", whole, separator).text

    def _formatted(self, moment: str, format: str) -> str:
        timestamp, parts = self.dialect.call("as timestamp", moment), []
        for part in re.findall("%.?|[^%]+", format, re.DOTALL):
            if part in _DATE_SHORTHANDS:
                parts.append(self._formatted(moment, _DATE_SHORTHANDS[part]))
            elif part == "%%" or part[0] != "%":
                parts.append(self.dialect.text(part.replace("%%", "%")))
            elif part[1:] in self.dialect.date_codes:
                parts.append(fill(self.dialect.date_codes[part[1:]], timestamp))
            else:
                raise Inexpressible(f"the date format {part}")
        return chain(" || ", parts or ["''"])

    def _on_timestamp(self, name: str, moment: str, *arguments: str) -> str:
        """Apply a function that takes and gives the database's own timestamps."""
        call = self.dialect.call
        return call("date column", call(name, call("as timestamp", moment), *arguments))

    def _months_later(self, sign: int, moment: Sql, offset: Sql) -> str:
        """The offset is text of `Type.MONTHS`: one sign, the months, and the microseconds."""
        if offset.value is None:
            raise Inexpressible("a number of months that varies")
        months, microseconds = map(int, re.findall(r"\d+", str(offset.value)))
        sign *= -1 if str(offset.value).startswith("-") else 1
        later = self._on_timestamp("months later", moment.text, str(sign * months))
        return self.dialect.call("+", later, self.dialect.constant(sign * microseconds))


def _arguments_of(step: Step) -> list[Step]:
    """A step's arguments, without any IS TRUE around a WHEN, which takes null as false anyway."""
    arguments = list(step.arguments)
    for at in range(len(arguments) // 2 if step.name == "case" else 0):
        while arguments[at].name == "is true" and arguments[at].arguments:
            (arguments[at],) = arguments[at].arguments
    return arguments


def _coalesce(*texts: str) -> str:
    return f"COALESCE({', '.join(texts)})" if len(texts) > 1 else texts[0]


def _plain_value(series: pl.Series) -> Constant | None:
    if series.dtype == pl.Time:
        series = series.to_physical() / 1000
    elif series.dtype.is_temporal():
        series = series.dt.epoch("us").cast(pl.Float64)
    value: Constant | None = series.item()
    return value

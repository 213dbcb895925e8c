"""A model's columns in SQL: the table's own, and those that are derived from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from streamreg.errors import UsageError
from streamreg.model.sql.dialects.base import Constant, Inexpressible
from streamreg.model.sql.translator import Sql, Translator
from streamreg.settings import Settings
from streamreg.sources.base import Kind
from streamreg.sources.cleaning import Notation, parse_numbers
from streamreg.terms.columns import Catalog
from streamreg.terms.expressions import Expression
from streamreg.terms.expressions.functions import Type
from streamreg.terms.recipe import Recipe


@dataclass(frozen=True)
class _TrainingSchema:
    """The training data's columns and kinds, which stand in for a source in a `Catalog`."""

    recipe: Recipe
    name = "the model"

    @property
    def columns(self) -> list[str]:
        return [name for name in self.recipe.kinds if name not in self.recipe.derive]

    def kind(self, column: str) -> Kind:
        return self.recipe.kinds[column]


class SqlColumns:
    """Writes a column in each of its roles: as an operand, as a number, or as a label."""

    def __init__(self, recipe: Recipe, settings: Settings, translator: Translator) -> None:
        self.recipe, self.translator, self.dialect = recipe, translator, translator.dialect
        self._catalog = Catalog(_TrainingSchema(recipe), recipe.derive, recipe.kinds)
        self.keeps_gaps = recipe.fill is not None  # With missing: mean, a missing label is a level.
        notation = Notation.of(settings)
        self._missing_labels = list(notation.na_values)
        numbers = parse_numbers(pl.Series(notation.na_values, dtype=pl.String), notation)
        self._missing_numbers = numbers.drop_nans().drop_nulls().to_list()
        self._operands: dict[str, Sql] = {}

    def kind(self, name: str) -> Kind:
        return self._catalog.kind(name)

    def operand(self, name: str) -> Sql:
        """A column as an expression of `derive` sees it. This mirrors `as_operand`."""
        if name not in self._operands:
            self._operands[name] = self._operand(name)
        return self._operands[name]

    def _operand(self, name: str) -> Sql:
        kind, call, column = self.kind(name), self.dialect.call, self.dialect.column(name)
        if kind is Kind.TEXT:
            return Sql(f"NULLIF({self.label(name)}, '')", Type.TEXT)
        if name in self._catalog.derived:
            return self._evaluate(self._catalog.derived[name])
        if kind is Kind.BOOLEAN:
            return Sql(call("boolean column", column), Type.BOOLEAN)
        if kind is Kind.DATE:
            return Sql(call("date column", column))
        return Sql(
            self._null_if_among(self._missing_numbers, call("number column", column)),
            may_be_nan=True,
        )

    def number(self, name: str) -> Sql:
        """A column as a term sees it: a boolean as 0 or 1, and a date as days since 1970."""
        conversions = {Kind.BOOLEAN: "a::DOUBLE", Kind.DATE: "a / 864e8"}
        return self.translator.compute(conversions.get(self.kind(name), "a"), self.operand(name))

    def label(self, name: str, every_space: bool = False) -> str:
        """A column as text that is trimmed, and may be blank."""
        if name in self._catalog.derived:
            return self.dialect.label(self._evaluate(self._catalog.derived[name]).text)
        stored = self.dialect.call("text column", self.dialect.column(name))
        return self._null_if_among(self._missing_labels, self.dialect.label(stored, every_space))

    def offset(self) -> Sql | None:
        expression = self._catalog.offset(self.recipe.offset)
        return self._evaluate(expression) if expression else None

    def _evaluate(self, expression: Expression) -> Sql:
        operands = {name: self.operand(name) for name in expression.columns}
        try:
            sql = self.translator.translate(expression.steps, operands)
        except Inexpressible as error:
            raise UsageError(
                f"The SQL of {self.dialect.name} cannot give the same values as "
                f"{expression.text!r}, because of {error}. Write it another way, or store it as a "
                "column and fit on that."
            ) from None
        is_time = expression.steps[-1].type is Type.TIME  # A time of day is used in seconds.
        return self.translator.compute("a / 1e6", sql) if is_time else sql

    def _null_if_among(self, missing: Sequence[Constant], value: str) -> str:
        if not missing:
            return value
        return f"CASE WHEN NOT {self.dialect.among(value, missing)} THEN {value} END"

"""The columns that a command can name: the data's own, and those derived from them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import polars as pl

from streamreg.errors import DataError, UsageError
from streamreg.sources.base import Chunk, Column, Kind, find_column, require_column
from streamreg.sources.values import as_operand, lost_digits
from streamreg.terms.expressions import Expression

_NUMERIC = (Kind.NUMBER, Kind.SINGLE)


class Schema(Protocol):
    """As much of a source as planning needs."""

    @property
    def name(self) -> str: ...
    @property
    def columns(self) -> list[str]: ...
    def kind(self, column: str) -> Kind: ...


class Catalog:
    """Names and kinds, before any row is read. A model's `known` kinds overrule the data's."""

    def __init__(
        self, data: Schema, derive: Mapping[str, str], known: Mapping[str, Kind] | None = None
    ) -> None:
        self._data = data
        self._texts = dict(derive)
        self._stored = dict.fromkeys(data.columns)
        self.names = list(self._stored | dict.fromkeys(derive))
        self._known = dict(known or {})
        self.kinds: dict[str, Kind] = {}
        self.derived: dict[str, Expression] = {}
        self.stored_as: dict[str, str] = {}

    def kind(self, name: str) -> Kind:
        """What `name` holds. Asking also resolves it, and whatever it is derived from."""
        if name not in self.kinds:
            if (defined := self._definition(name)) is not None:
                earlier = list(self._texts)[: list(self._texts).index(defined)]
                self.derived[name] = self._compile(self._texts[defined], earlier)
                self.kinds[name] = self.derived[name].kind
            else:
                self.stored_as[name] = self.stored(name)
                self.kinds[name] = self._known.get(name) or self._data.kind(self.stored_as[name])
        if self.kinds[name] is Kind.OTHER:
            raise DataError(
                f"Column {name!r} of {self._data.name} holds records, bytes or lists of numbers, "
                "which a model cannot use. Leave it out with exclude or features. If its lists "
                "are of whole numbers that stand for labels, name it in categorical."
            )
        return self.kinds[name]

    def scalar_kind(self, name: str) -> Kind:
        if (kind := self.kind(name)) is Kind.BAG:
            raise DataError(
                f"Column {name!r} of {self._data.name} holds lists or maps, "
                "so it can only be a feature."
            )
        return kind

    def stored(self, name: str) -> str:
        if name in self._stored:
            return name
        return find_column(name, self._stored) or require_column(name, self.names, self._data.name)

    def canonical(self, name: str) -> str:
        """The one spelling of a column, for comparing names."""
        return self._definition(name) or self.stored(name)

    def condition(self, text: str | None, setting: str) -> Expression | None:
        if text is None:
            return None
        expression = self._compile(text, self._texts)
        if expression.kind is not Kind.BOOLEAN:
            raise UsageError(f"{setting} must be true or false, but {text!r} is not.", setting)
        return expression

    def offset(self, text: str | None) -> Expression | None:
        if text is None:
            return None
        expression = self._compile(text, self._texts)
        if expression.kind is not Kind.NUMBER:
            raise UsageError(f"offset must be a number, but {text!r} is not.", "offset")
        return expression

    def ancestry(self, names: Iterable[str]) -> list[str]:
        """`names`, and every column that they are derived from."""
        found: dict[str, None] = {}
        for name in names:
            self.kind(name)
            parents = self.derived[name].columns if name in self.derived else ()
            found |= dict.fromkeys([*self.ancestry(parents), name])
        return list(found)

    def _definition(self, name: str) -> str | None:
        if name in self._stored and name not in self._texts:
            return None
        return find_column(name, self._texts)

    def _compile(self, text: str, derived: Collection[str]) -> Expression:
        # The model's own spellings come first, so that their kinds are found.
        own = [name for name in self._known if name not in self._texts]
        others = [name for name in self._stored if find_column(name, own) is None]
        available = [name for name in own + others if name not in self._texts] + list(derived)
        return Expression(text, available, self.scalar_kind)


class Columns:
    """How to get named columns out of a chunk. Unlike a catalog, it holds no source.

    `needs` is what a source must read to give the `plain` ones and those wanted as `labels`.
    """

    def __init__(self, catalog: Catalog, plain: Sequence[str], labels: Sequence[str]) -> None:
        catalog.ancestry([*labels, *plain])
        self.kinds, self.derived = catalog.kinds, catalog.derived
        self.stored: dict[tuple[str, bool], tuple[str, Kind]] = {}
        for name, column in catalog.stored_as.items():
            kind = self.kinds[name]
            self.stored[name, False] = column, kind
            self.stored[name, True] = column, Kind.CODE if kind in _NUMERIC else kind
        self.needs = tuple(dict.fromkeys([*self._needs(plain, False), *self._needs(labels, True)]))

    def _needs(self, names: Iterable[str], as_label: bool) -> Iterator[tuple[str, Kind]]:
        for name in names:
            if name in self.derived:
                yield from self._needs(self.derived[name].columns, False)
            else:
                yield self.stored[name, as_label]


class Cells:
    """One chunk's columns by name. Derived ones are computed once, when first asked for."""

    def __init__(self, columns: Columns, chunk: Chunk) -> None:
        self._columns, self._chunk = columns, chunk
        self._operands: dict[str, pl.Series] = {}

    def get(self, name: str, as_label: bool = False) -> "Column | pl.Series":
        # Files hold a boolean as one or as a number, and its labels must not depend on which.
        if name in self._columns.derived or (
            as_label and self._columns.kinds[name] is Kind.BOOLEAN
        ):
            value = self._operand(name)
            if as_label and (reason := lost_digits(name, value)):
                raise DataError(f"A derived label {reason}")
            return value
        return self._chunk.columns[self._columns.stored[name, as_label]]

    def evaluate(self, expression: Expression) -> pl.Series:
        operands = {name: self._operand(name) for name in expression.columns}
        return expression.evaluate(operands, self._chunk.rows)

    def _operand(self, name: str) -> pl.Series:
        if name not in self._operands:
            derived = self._columns.derived.get(name)
            value = self.get(name) if derived is None else self.evaluate(derived)
            self._operands[name] = as_operand(value, self._columns.kinds[name])
        return self._operands[name]

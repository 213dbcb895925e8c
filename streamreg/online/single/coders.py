"""The labels of one ordinary record, as codes in the record that the kernel takes.

A coder declines by returning False, or by one of the errors that the fast path catches.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array, bound
from streamreg.kernels.online.labels import (
    ADDED,
    INDEX_FIELDS,
    KEYS,
    SALT,
    code_bag,
    code_categories,
)
from streamreg.online.learner.learner import Learner
from streamreg.sources.base import Kind
from streamreg.sources.records import Record
from streamreg.terms.hashing import Hasher
from streamreg.terms.levels import JOIN, Levels

MOST_SPELLINGS = 1000  # That are remembered. A level has any number, such as with added spaces.
_MOST_KEYS = 1000  # With more, the encoder's fixed cost matters little.


class Coder(ABC):
    """Looks labels up in level indexes by address, which it renews after each `Learner.run`."""

    def __init__(self, learner: Learner, levels: Sequence[Levels]) -> None:
        self._learner, self._levels = learner, levels
        self._indexes, self._runs = np.zeros((len(levels), INDEX_FIELDS), np.int64), -1

    @abstractmethod
    def code(self, x: Record, add: bool) -> bool:
        """Write the codes. If it declines or raises an error, it has added no level."""

    def undo(self) -> None:
        """Forget the levels that the latest call of `code` added."""
        for levels, added in zip(self._levels, self._indexes[:, ADDED], strict=True):
            levels.truncate(len(levels) - added)
        self._indexes[:, ADDED] = 0

    def _point(self) -> None:
        for row, levels in zip(self._indexes, self._levels, strict=True):
            row[:] = levels.index.ctypes.data, len(levels.index), 0, 0
        self._runs = self._learner.runs


class Categories(Coder):
    """All of a record's categories, in one call of a kernel."""

    def __init__(self, learner: Learner, record: Array) -> None:
        design, recipe = learner.design, learner.design.recipe
        super().__init__(learner, learner.levels[: design.first_bag])
        self._codes, self._values = record[learner.state.codes], getter(recipe.categories)
        self._crossed = [itemgetter(*parts) for parts in design.factors if len(parts) > 1]
        self._kinds = [recipe.kinds[name] for name in recipe.categories]
        # Whether each value is its own label, so far.
        self._verbatim = {*self._kinds} == {Kind.TEXT} and not self._crossed
        self._spellings: list[dict[Any, str]] = [{} for _ in recipe.categories]
        self._added = self._indexes[:, ADDED].data
        self._starts = np.zeros(2 * len(self._codes) + 1, np.int64)
        self._find = bound(code_categories, b"", self._indexes, False, self._codes, self._starts)

    def code(self, x: Record, add: bool) -> bool:
        if self._runs != self._learner.runs:
            self._point()
        text = self._text(x)
        added = self._find(text, self._indexes, add, self._codes, self._starts)
        if not added:
            return True
        if added < 0 and add:  # An index may only have been full.
            self.undo()
            for levels in self._levels:
                levels.reserve(1, len(text))
            self._learner.state.reserve(self._learner.levels)
            self._point()
            added = self._find(text, self._indexes, add, self._codes, self._starts)
        with suppress(DataError):
            if added >= 0:
                self._admit()
                return True
        self.undo()
        return False

    def remember(self, x: Record, record: Array) -> None:
        """Note what the encoder made of a record's labels."""
        parts = self._values(x), record[self._learner.state.codes], self._spellings, self._levels
        for value, code, spellings, levels in zip(*parts, strict=False):
            if code >= 0 and len(spellings) < MOST_SPELLINGS:
                spellings[value] = label = levels.label(int(code))
                self._verbatim &= label == value

    def _admit(self) -> None:
        """Check the levels that were just added, as a batch would, and make room for them."""
        learner = self._learner
        least, most = learner.safe_codes()
        for factor, code in compress(enumerate(self._codes.tolist()), self._added):
            if not least <= code < most and factor in learner.inferred:
                codes, rows = np.array([[code], [learner.state.rows + 1]], int)
                learner.check_arrivals(factor, int(code), codes, rows)
        if learner.least_squares:
            learner.make_room()

    def _text(self, x: Record) -> bytes:
        values = self._values(x)
        if self._verbatim:
            try:
                return ("\0".join(values) + "\0").encode()
            except TypeError:
                pass
        labels = list(map(_spelled, values, self._kinds, self._spellings))
        labels += [JOIN.join(parts(labels)) for parts in self._crossed]
        return ("\0".join(labels) + "\0").encode()


class Bag(Coder):
    """One of the design's bags: a column's, or that of all the columns that are hashed."""

    def __init__(self, learner: Learner, record: Array, which: int) -> None:
        recipe, state = learner.design.recipe, learner.state
        super().__init__(learner, learner.levels[learner.design.first_bag + which :][:1])
        self._bits = recipe.hash_bits or 0
        labels = recipe.inputs("labels") if self._bits else ()
        self._bags = recipe.inputs("entries") if self._bits else [recipe.bags[which]]
        self._labels, self._kinds = getter(labels), [recipe.kinds[name] for name in labels]
        self._verbatim = {*self._kinds} <= {Kind.TEXT}
        self._columns = np.ones((len(labels) + len(self._bags), 2), np.int64)
        self._columns[:, SALT] = getter([*labels, *self._bags])(Hasher(recipe).salts)
        self._counts = self._columns[len(labels) :, KEYS]
        most = len(labels) + _MOST_KEYS
        self._values = np.ones(most)  # Those of the categories stay at one.
        scratch = np.zeros(2 * most + 1, np.int64), np.zeros(most, np.int32), np.zeros(most)
        self._room = self._values, *scratch, record[None, state.bags[which]]
        self._find = bound(code_bag, b"", self._columns, self._indexes, 0, False, *self._room)

    def code(self, x: Record, add: bool) -> bool:
        if self._runs != self._learner.runs:
            self._point()
        keys = self._labels(x)
        if not self._verbatim:
            keys = [_spelled(key, kind, {}) for key, kind in zip(keys, self._kinds, strict=True)]
        for at, name in enumerate(self._bags):
            if isinstance(bag := x[name], dict):
                struct.pack_into(f"{len(bag)}d", self._values.data, 8 * len(keys), *bag.values())
            elif isinstance(bag, list) and len(keys) + len(bag) <= len(self._values):
                self._values[len(keys) : len(keys) + len(bag)] = 1.0
            else:
                return False
            keys, self._counts[at] = [*keys, *bag], len(bag)
        text = ("\0".join(keys) + "\0" * bool(keys)).encode()
        if self._find(text, self._columns, self._indexes, self._bits, add, *self._room):
            return True
        self.undo()
        return False


def _spelled(value: Any, kind: Kind, spellings: dict[Any, str]) -> str:
    """Text and whole numbers are their own labels. Anything else must have been seen before."""
    if value in spellings:
        return spellings[value]
    is_own_label = type(value) is (str if kind is Kind.TEXT else int) and kind is not Kind.BOOLEAN
    return str(value) if is_own_label else spellings[value]


def getter(names: Sequence[str]) -> Callable[[Record], Sequence[Any]]:
    """As `itemgetter`, but it gives a tuple for any number of names."""
    if len(names) > 1:
        return itemgetter(*names)
    return (lambda x: (x[names[0]],)) if names else lambda x: ()

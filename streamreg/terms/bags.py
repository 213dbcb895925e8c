"""A chunk of a bag column: each row's keys, and their values."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels.compiler import Array
from streamreg.kernels.entries import LARGEST
from streamreg.sources.values import as_floats, as_plain
from streamreg.terms.entries import Entries
from streamreg.terms.marks import Marks


class Bagged(NamedTuple):
    starts: Array
    keys: pa.Array
    values: Array  # Zero where a value is missing.

    @classmethod
    def read(cls, name: str, column: pa.Array, marks: Marks) -> Self:
        """The chosen rows of a column of `Kind.BAG`."""
        if marks.chosen is not None:
            column = column.take(pl.Series(marks.chosen).to_arrow())
        lengths = column.value_lengths()
        counts = pl.Series(lengths).fill_null(0).to_numpy() if column.null_count else None
        starts = np.append(0, np.cumsum(as_plain(lengths) if counts is None else counts))
        items = column.flatten()
        if not pa.types.is_struct(items.type):
            return cls(starts, items, np.ones(len(items)))
        keys, values = items.flatten()
        values = np.array(as_floats(values))
        if not -LARGEST <= values.min(initial=0) <= values.max(initial=0) <= LARGEST:
            rows = np.arange(len(marks)).repeat(np.diff(starts))[np.abs(values) > LARGEST]
            reason = f"a value is out of range; the limit is {LARGEST:g}"
            marks.refuse(name, np.isin(np.arange(len(marks)), rows), reason)
            values[np.isnan(values)] = 0.0
        return cls(starts, keys, values)

    def counting(self, usable: Array | None) -> Array:
        """Which keys have a value other than zero, in a row that is `usable`."""
        present: Array = self.values != 0
        return present if usable is None else present & usable.repeat(np.diff(self.starts))

    def entries(self, codes: Array) -> Entries:
        """Given each key's code. A key that has none, as it is blank or unseen, is left out."""
        codes = np.where(self.values != 0, codes, np.int32(-1))
        return Entries(self.starts.copy(), codes, self.values.copy()).merged()

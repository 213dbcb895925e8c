"""A polars LazyFrame, run again for each pass with only the columns that the pass needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import polars as pl

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Piece, Reading, Source
from streamreg.sources.cleaning import Notation
from streamreg.sources.files.copies import open_tables
from streamreg.sources.tables import NAME, Table, digest_of
from streamreg.sources.typed import Cutter, Loaded, piece_rows

# Steps after which two runs of a query may give other rows, or the same in another order.
_UNREPEATABLE = re.compile(r"AGGREGATE|JOIN|UNIQUE|SORT|PYTHON|(?i:python_udf|sample|shuffle|uniq)")


def open_lazy(frame: pl.LazyFrame, settings: Settings) -> Source:
    with _query_errors():
        if _UNREPEATABLE.search(frame.explain(optimized=False)):
            return open_tables(_run(frame, 2**16), settings)
        return LazySource(frame, settings)


@contextmanager
def _query_errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"The LazyFrame's query failed: {reason}") from error


def _run(frame: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    with _query_errors():
        yield from frame.collect_batches(chunk_size=rows, maintain_order=True)


class LazySource(Source):
    def __init__(self, frame: pl.LazyFrame, settings: Settings) -> None:
        self._frame = frame
        self._empty = Table(pl.DataFrame(schema=frame.collect_schema()))
        self._notation = Notation.of(settings)

    @property
    def name(self) -> str:
        return NAME

    @property
    def columns(self) -> list[str]:
        return self._empty.header.names

    @property
    def estimated_rows(self) -> int:
        return self._rows

    @cached_property
    def _rows(self) -> int:
        with _query_errors():
            return int(self._frame.select(pl.len()).collect(engine="streaming").item())

    def kind(self, column: str) -> Kind:
        return self._empty.kind(column) or Kind.NUMBER

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        positions = self._empty.header.positions(reading)
        wanted = [pl.nth(position).alias(name) for name, position in positions.items()]
        cutter, first_row = Cutter(reading, self._notation, NAME), 0
        for frame in _run(self._frame.select(wanted or pl.first()), piece_rows(reading) // 2):
            yield Loaded(cutter, frame.to_dict(), frame.height, first_row)
            first_row += frame.height

    def fingerprint(self) -> str:
        frames = _run(self._frame, 2**16)
        return digest_of(batch for frame in frames for batch in Table(frame).batches())

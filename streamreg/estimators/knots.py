"""Placing a spline's knots, and the edges of bins, at quantiles of the training rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.task import Task
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Bundle
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.plan import ChunkEncoder, Feed, Plan, fold
from streamreg.sources.bags import as_arrow
from streamreg.sources.base import Chunk, Column, Kind
from streamreg.terms.design import Design
from streamreg.terms.encoder import FILE_BIT, Encoder, Part
from streamreg.terms.factors import Cut, Factor, Power
from streamreg.terms.rows import Draw, Rows, uniform

SAMPLE_ROWS = 100_000
_NO_TARGET = "(no target)"  # A derived constant, so that a gap in the real one costs no row.


def with_knots(task: Task) -> Plan[tuple[Task, list[str]]]:
    """The task with every knot and edge in place, and notes on those that tied values merged."""
    recipe = task.design.recipe
    if not recipe.unplaced:
        return task, []
    sample = yield from _sample(task, [factor.column for factor in recipe.unplaced])
    placed, notes = dict[Factor, Cut](), []
    for factor, values in zip(recipe.unplaced, sample, strict=True):
        values = values[~np.isnan(values)]
        if not len(values) or values.min() == values.max():
            has = f"only the value {values[0]:g}" if len(values) else "no values"
            raise DataError(f"Column {factor.column!r} has {has}, so it has no {factor.units}.")
        placed[factor] = factor.placed(values)
        if placed[factor].size < factor.size:
            notes.append(
                f"Many rows share a value of {factor.column!r}, so its {factor.units} are "
                f"{placed[factor].size}, not {factor.size}."
            )
    terms = tuple(tuple(placed.get(factor, factor) for factor in term) for term in recipe.terms)
    return replace(task, design=Design(recipe.replace(terms=terms))), notes


def _sample(task: Task, columns: list[str]) -> Plan[Array]:
    """A row for each column, with NaN in its gaps. As in R, gaps elsewhere do not matter.

    Every row has the same chance, so that a sorted file is covered, but no other column is read.
    """
    recipe = task.design.recipe
    recipe = recipe.replace(
        target=_NO_TARGET,
        derive=recipe.derive | {_NO_TARGET: "0"},
        terms=tuple((Power(column),) for column in columns),
        fill=dict.fromkeys(columns, np.nan),
        offset=None,
        absorb=(),
        by=(),
        hash_bits=None,
    )
    settings = task.settings.replace(loss="squared", cluster=())
    encoder: ChunkEncoder = Encoder(task.source, Design(recipe), settings, "training")
    stride = task.source.estimated_rows // SAMPLE_ROWS
    if stride > 1 and not (task.source.parsed or settings.where or settings.holds_out):
        encoder = _Thinned(encoder, stride, settings.seed)
    feed = Feed(task.source, encoder)
    start = partial(Sample, Lottery(SAMPLE_ROWS, settings.seed, _equal))
    totals = yield from fold(
        feed, partial(Bundle, {"sample": start, "tally": Tally}), "Placing knots"
    )
    if not totals["tally"].rows:
        return np.empty((len(columns), 0))
    values: Array = totals["sample"].rows().numbers.matrix[:-1]
    return values


@dataclass(eq=False)
class _Thinned:
    """Encodes one random row of each `stride` rows, so that the pass costs only its decoding."""

    encoder: ChunkEncoder
    stride: int
    seed: int
    part: Part = "training"

    @property
    def needs(self) -> tuple[tuple[str, Kind], ...]:
        return self.encoder.needs

    def encode(self, chunk: Chunk) -> Any:
        first, end = chunk.first_row, chunk.first_row + chunk.rows
        strata = np.arange(first // self.stride, -(-end // self.stride))
        draws = uniform((strata + (chunk.file << FILE_BIT)).view(np.uint64), self.seed, Draw.FOLD)
        rows = strata * self.stride + (draws * self.stride).astype(np.int64) - first
        inside = (rows >= 0) & (rows < chunk.rows)
        strata, rows = strata[inside], rows[inside]
        thinned = replace(
            chunk,
            columns={key: _take(chunk.columns[key], rows) for key in self.needs},
            rows=len(rows),
            first_row=int(strata[0]) if len(strata) else 0,  # A stratum's number is its identity.
            place=lambda at: chunk.place(int(rows[at])),
        )
        return self.encoder.encode(thinned)


def _equal(rows: Rows) -> Array:
    return np.ones(len(rows))


def _take(column: Column, rows: Array) -> Column:
    return column.take(rows if isinstance(column, np.ndarray) else as_arrow(rows))

"""Placing a spline's knots, and the edges of bins, at quantiles of the training rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.task import Task
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Bundle
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.factors import Cut, Factor, Power
from streamreg.terms.rows import Rows

SAMPLE_ROWS = 100_000
_NO_TARGET = "(no target)"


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
    feed = Feed(task.source, Encoder(task.source, Design(recipe), settings, "training"))
    start = partial(Sample, Lottery(SAMPLE_ROWS, settings.seed, _equal))
    totals = yield from fold(
        feed, partial(Bundle, {"sample": start, "tally": Tally}), "Placing knots"
    )
    if not totals["tally"].rows:
        return np.empty((len(columns), 0))
    values: Array = totals["sample"].rows().numbers.matrix[:-1]
    return values


def _equal(rows: Rows) -> Array:
    return np.ones(len(rows))

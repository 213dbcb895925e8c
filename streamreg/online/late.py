"""Late labels: from lines that are records and labels, to the rows that a learner runs.

A record is a row to predict. Its label, or `default_label` once it has waited too long, makes a
second row, with the same features, that is learned from and counts the first one's prediction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamreg.errors import DataError, UsageError
from streamreg.kernels import held as at
from streamreg.kernels.compiler import Array
from streamreg.kernels.online.layout import PREDICT, SKIP
from streamreg.online.batch import Batch
from streamreg.online.held import Held
from streamreg.online.learner import Learner
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Column, Kind, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import RecordSchema, as_column
from streamreg.sources.values import as_floats, as_labels, as_operand, as_series
from streamreg.terms.columns import Catalog
from streamreg.terms.encoder import Encoder

Plain = Array | pl.Series

NUMERIC = (Kind.NUMBER, Kind.SINGLE, Kind.BOOLEAN)
EXPIRIES = (at.EXPIRE, at.CROWD_OUT)

_OVERDUE = "A held record, with default_label"


class Steps(NamedTuple):
    """A batch, and for each of its rows the step that it takes, as in `kernels.held`."""

    batch: Batch
    actions: Array
    places: Array
    lines: Array

    @property
    def bad_lines(self) -> Array:
        """Those whose own record is skipped, as for a missing value."""
        skipped = self.batch.skipped
        return self.lines.take(skipped[self.actions[skipped] <= at.SERVE])


class LateLabels:
    """A column is known by its position in an encoder's `needs`, as sources may spell it apart."""

    def __init__(self, learner: Learner, settings: Settings) -> None:
        recipe = learner.design.recipe
        self.needs = needs = learner.record_encoder("either").needs
        inputs = {name for name, _ in learner.record_encoder("predict").needs}
        catalog = Catalog(RecordSchema(dict(needs)), recipe.derive, recipe.kinds)
        outcomes = {*catalog.ancestry([recipe.target])} - inputs
        # A label gives the `outcomes`. The other columns are held, as `numbers` or as `others`.
        self._outcomes = [j for j, (name, _) in enumerate(needs) if name in outcomes]
        kept = [j for j in range(len(needs)) if j not in self._outcomes]
        self.numbers = [j for j in kept if needs[j][1] in NUMERIC]
        self.others = [j for j in kept if j not in self.numbers]
        roles = [name for name in (settings.id, settings.time) if name]
        self._features = [
            j for j in kept if needs[j][0] in inputs and not find_column(needs[j][0], roles)
        ]
        self.default = self._default(learner, settings)
        self.held = Held(len(self.numbers), settings)

    def stage(self, encoder: Encoder, chunk: Chunk, keys: Array) -> tuple[Array, list[Plain]]:
        """Returns what kind of line each is, and the columns of their outcomes."""
        columns = [_plain(chunk.columns[need], need[1]) for need in encoder.needs]
        others = [as_series(columns[j]).to_list() for j in self.others]
        self.held.stage(keys, [columns[j] for j in self.numbers], others)
        labelled, featured = np.ones(len(keys), bool), np.zeros(len(keys), bool)
        for j in self._outcomes:
            labelled &= _present(columns[j])
        for j in self._features:
            featured |= _present(columns[j])
        kinds = np.where(labelled, np.where(featured, at.COMPLETE, at.LABEL), at.RECORD)
        return kinds, [columns[j] for j in self._outcomes]

    def steps(
        self,
        learner: Learner,
        encoder: Encoder,
        chunk: Chunk,
        outcomes: Sequence[Plain],
        taken: Array,
        learns_overdue: bool,
    ) -> Steps:
        """The rows for those of the `taken` steps that predict or learn."""
        actions = taken[:, at.ACTION]
        wanted = actions <= (at.CROWD_OUT if learns_overdue else at.LEARN)
        actions, places, lines = taken.compress(wanted, axis=0).T.copy()

        def place(row: int) -> str:
            return _OVERDUE if actions[row] in EXPIRIES else chunk.place(int(lines[row]))

        numbers, others = self.held.values(places)
        columns: dict[int, Column] = dict(zip(self.numbers, numbers, strict=True))
        for j, values in zip(self.others, others or [()] * len(self.others), strict=True):
            columns[j] = as_column(values, *encoder.needs[j], Notation(), place)
        sources = np.where(actions >= at.EXPIRE, chunk.rows, lines)
        for j, given in zip(self._outcomes, outcomes, strict=True):
            columns[j] = _taken(given, self.default, sources)
        delivered = {need: columns[j] for j, need in enumerate(encoder.needs)}
        batch = Batch(encoder, Chunk(delivered, len(lines), 0, 0, place), "either", learner.state)

        # A derived target may have a value before its label has come.
        batch.weights[(actions == at.SERVE) & (batch.weights != SKIP)] = PREDICT
        self._recall_scores(batch, actions, places)
        return Steps(batch, actions, places, lines)

    def keep_scores(self, steps: Steps) -> None:
        served = steps.actions == at.SERVE
        self.held.keep_scores(steps.places[served], np.atleast_2d(steps.batch.scores[served].T))

    def _recall_scores(self, batch: Batch, actions: Array, places: Array) -> None:
        """Give each row that learns late the score of its record, which may be yet to come."""
        served, late = np.flatnonzero(actions == at.SERVE), np.flatnonzero(actions >= at.LEARN)
        is_new = places[late] >= places[served[0]] if len(served) else np.zeros(len(late), bool)
        new, old = late[is_new], late[~is_new]
        batch.link(served[np.searchsorted(places[served], places[new])], new)
        batch.recall(old, self.held.contents.scores[:, places[old]].T)

    def _default(self, learner: Learner, settings: Settings) -> Any:
        if (label := settings.default_label) is None:
            return None
        (name, kind), family = self.needs[self._outcomes[0]], learner.state.family
        try:
            column = _plain(as_column([label], name, kind, Notation(), lambda _: ""), kind)
            if _present(column)[0] and (family.classifies or _accepts(learner, column)):
                return as_series(column)[0]
        except DataError:
            pass
        wanted = "a class" if family.classifies else family.targets
        raise UsageError(f"default_label must be {wanted}, and {label!r} is not.", "default_label")


def _accepts(learner: Learner, column: Plain) -> bool:
    y = as_floats(column)
    return bool(np.isfinite(y[0]) and learner.state.family.accepts(y)[0])


def _plain(column: Column, kind: Kind) -> Any:
    """A column in one form for each kind, whatever its source: an array of floats, or a series."""
    if kind in NUMERIC:
        return as_floats(column)
    if kind is Kind.DATE:
        return as_operand(column, kind)
    return as_series(column) if kind is Kind.BAG else as_labels(as_series(column))


def _taken(column: Plain, last: Any, positions: Array) -> Column:
    """The values at these positions of a column that has one more at its end."""
    if isinstance(column, np.ndarray):
        return np.append(column, np.array(last, float)).take(positions)
    return pl.concat([column, pl.Series([last], dtype=column.dtype)]).gather(positions).to_arrow()


def _present(column: Plain) -> Array:
    if isinstance(column, np.ndarray):
        return ~np.isnan(column)
    filled = column.list.len() > 0 if column.dtype == pl.List else column.is_not_null()
    return filled.fill_null(False).to_numpy()

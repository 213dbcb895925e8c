"""Late labels: from lines that are records and labels, to the rows that a learner runs.

A record is a row to predict. Its label, or `default_label` once it has waited too long, makes a
second row, with the same features, that is learned from and counts the first one's prediction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamreg.errors import DataError, TooManyLevelsError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import held as at
from streamreg.kernels.online.layout import PREDICT, SKIP
from streamreg.online.intake.held import Held
from streamreg.online.intake.ledger import Ledger
from streamreg.online.intake.lines import Answers, Check, Lines, run_batch
from streamreg.online.learner.batch import Batch
from streamreg.online.learner.learner import Learner
from streamreg.online.options import id_and_time
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Column, Kind, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import RecordSchema, as_column
from streamreg.sources.values import as_floats, as_labels, as_operand, as_series
from streamreg.terms.columns import Catalog
from streamreg.terms.encoder import Encoder

Plain = Array | pl.Series

_NUMERIC = (Kind.NUMBER, Kind.SINGLE, Kind.BOOLEAN)
_OVERDUE = "A held record, with default_label"  # Its place, in a message.
_NO_ID = "A record has no id. Such records are predicted, but no label can find them."


class Steps(NamedTuple):
    """A batch, and for each of its rows the step that it takes, as in `kernels.online.held`."""

    batch: Batch
    actions: Array
    places: Array
    lines: Array

    @property
    def bad_lines(self) -> Array:
        """Those whose own record is skipped, as for a missing value."""
        skipped = self.batch.skipped
        return self.lines.take(skipped[self.actions[skipped] <= at.SERVE])

    def rows_of_lines(self, count: int) -> Array:
        """The row that answers each line, or −1 if none does."""
        rows, answering = np.full(count, -1), np.flatnonzero(self.actions <= at.LEARN)
        rows[self.lines[answering]] = answering
        return rows


class LateLabels:
    """A column is known by its position in an encoder's `needs`, as its spelling may vary."""

    def __init__(self, learner: Learner, settings: Settings, ledger: Ledger) -> None:
        recipe, self._ledger = learner.design.recipe, ledger
        self.needs = needs = learner.record_encoder("either").needs
        inputs = {name for name, _ in learner.record_encoder("predict").needs}
        catalog = Catalog(RecordSchema(dict(needs)), recipe.derive, recipe.kinds)
        outcomes = {*catalog.ancestry([recipe.target])} - inputs
        # A label gives the `outcomes`. The other columns are held, as `numbers` or as `others`.
        self._outcomes = [j for j, (name, _) in enumerate(needs) if name in outcomes]
        kept = [j for j in range(len(needs)) if j not in self._outcomes]
        self.numbers = [j for j in kept if needs[j][1] in _NUMERIC]
        self.others = [j for j in kept if j not in self.numbers]
        roles = id_and_time(settings)
        self._features = [
            j for j in kept if needs[j][0] in inputs and not find_column(needs[j][0], roles)
        ]
        self.default = self._default(learner, settings)
        self.held = Held(len(self.numbers), settings)

    def take(self, lines: Lines, keys: Array, times: Array | None, check: Check | None) -> Answers:
        """Hold the records among these lines, and learn from those that are labelled or overdue."""
        learner, ledger = lines.reader.learner, self._ledger
        kinds, outcomes = self._stage(lines.reader.encoder, lines.chunk, keys)
        times = np.full(len(keys), np.nan) if times is None else times

        def attempt(learns_overdue: bool) -> tuple[Array, Steps, Array]:
            while True:
                taken = self.held.match(kinds, times)
                try:
                    steps = self._steps(lines, outcomes, taken, learns_overdue)
                    if (kinds[steps.bad_lines] == at.BAD).all():
                        predictions = run_batch(learner, steps.batch, times[steps.lines], check)
                        self._keep_scores(steps)
                        return taken, steps, predictions
                except DataError:
                    self.held.undo()
                    raise
                kinds[steps.bad_lines] = at.BAD  # They must not be held, so match the lines again.
                self.held.undo()

        try:
            taken, steps, predictions = attempt(learns_overdue=self.default is not None)
        except DataError as error:
            if self.default is None or len(keys) > 1 or isinstance(error, TooManyLevelsError):
                raise
            # An overdue record may be at fault, and would spoil every later line. So take the
            # line without them, and then each of them by itself.
            taken, steps, predictions = attempt(learns_overdue=False)
            for step in taken[np.isin(taken[:, at.ACTION], at.EXPIRIES)]:
                try:
                    batch = self._steps(lines, outcomes, step[None], learns_overdue=True).batch
                    run_batch(learner, batch, times, None)
                    ledger.add_batch(batch)
                except DataError as fault:
                    ledger.warn_of_dropped(fault)
        if (kinds[keys == 0] == at.RECORD).any():
            ledger.warn_once(_NO_ID)
        for action, count in enumerate(np.bincount(taken[:, at.ACTION]).tolist()):
            ledger.add_steps(action, count)
        return Answers(steps.batch, predictions, steps.rows_of_lines(len(keys)))

    def _stage(self, encoder: Encoder, chunk: Chunk, keys: Array) -> tuple[Array, list[Plain]]:
        """Put the lines in the queue. Returns each one's kind, and the columns of the outcomes."""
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

    def _steps(
        self, given: Lines, outcomes: Sequence[Plain], taken: Array, learns_overdue: bool
    ) -> Steps:
        """The rows for those of the `taken` steps that predict or learn."""
        encoder, chunk, state = given.reader.encoder, given.chunk, given.reader.learner.state
        actions = taken[:, at.ACTION]
        wanted = actions <= (at.CROWD_OUT if learns_overdue else at.LEARN)
        actions, places, lines = taken.compress(wanted, axis=0).T.copy()

        def place(row: int) -> str:
            return _OVERDUE if actions[row] in at.EXPIRIES else chunk.place(int(lines[row]))

        numbers, others = self.held.values(places)
        columns: dict[int, Column] = dict(zip(self.numbers, numbers, strict=True))
        for j, values in zip(self.others, others or [()] * len(self.others), strict=True):
            columns[j] = as_column(values, *encoder.needs[j], Notation(), place)
        sources = np.where(actions >= at.EXPIRE, chunk.rows, lines)
        for j, outcome in zip(self._outcomes, outcomes, strict=True):
            columns[j] = _taken(outcome, self.default, sources)
        delivered = {need: columns[j] for j, need in enumerate(encoder.needs)}
        batch = Batch(encoder, Chunk(delivered, len(lines), 0, 0, place), "either", state)

        # A derived target may have a value before its label has come.
        batch.weights[(actions == at.SERVE) & (batch.weights != SKIP)] = PREDICT
        self._recall_scores(batch, actions, places)
        return Steps(batch, actions, places, lines)

    def _keep_scores(self, steps: Steps) -> None:
        served = steps.actions == at.SERVE
        self.held.keep_scores(steps.places[served], np.atleast_2d(steps.batch.scores[served].T))

    def _recall_scores(self, batch: Batch, actions: Array, places: Array) -> None:
        """Give each row that learns late the score of its record, from this batch or before."""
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
    if kind in _NUMERIC:
        return as_floats(column)
    if kind is Kind.DATE:
        return as_operand(column, kind)
    return as_series(column) if kind is Kind.BAG else as_labels(as_series(column))


def _taken(column: Plain, last: Any, positions: Array) -> Column:
    """The values at these positions of the column with `last` appended."""
    if isinstance(column, np.ndarray):
        return np.append(column, np.array(last, float)).take(positions)
    return pl.concat([column, pl.Series([last], dtype=column.dtype)]).gather(positions).to_arrow()


def _present(column: Plain) -> Array:
    if isinstance(column, np.ndarray):
        return ~np.isnan(column)
    filled = column.list.len() > 0 if column.dtype == pl.List else column.is_not_null()
    return filled.fill_null(False).to_numpy()

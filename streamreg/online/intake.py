"""The way in to a learner: the clock, the held records, and the account of what came of each line.

A stream, a replayed log and a call from Python all come this way, and so give the same model.
"""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamreg.errors import DataError, TooManyLevelsError
from streamreg.families import Figures, family_for
from streamreg.kernels import held as at
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit, Live
from streamreg.model.summary import count_of
from streamreg.online.batch import Batch, Purpose
from streamreg.online.clock import Clock, kind_of_time
from streamreg.online.late import EXPIRIES, LateLabels, Steps
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.monitor import Monitor
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Kind, Source, require_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import Record, RecordSource, as_chunk, with_date_order
from streamreg.terms.encoder import Encoder
from streamreg.terms.hashing import label_hashes

Need = tuple[str, Kind]
Vet = Callable[[Batch], None]  # It may refuse a batch, before anything has changed.

_CROWDED = (
    "The held records have filled their share of memory, so the oldest expire early. "
    "Raise memory, or lower label_wait."
)
_NO_ID = "A record has no id. Such records are predicted, but no label can find them."
_log = logging.getLogger("streamreg")


class Reader(NamedTuple):
    """How the lines of some data are read. Reading changes nothing, so any thread may do it."""

    encoder: Encoder
    purpose: Purpose
    id: str | None
    time: Need | None

    @property
    def needs(self) -> tuple[Need, ...]:
        roles = (self.id, Kind.TEXT) if self.id else None, self.time
        return tuple(dict.fromkeys([*self.encoder.needs, *filter(None, roles)]))

    def read(self, learner: Learner, chunk: Chunk) -> "Lines":
        if self.id:
            keys = label_hashes(chunk.columns[self.id, Kind.TEXT], 0)
            return Lines(self.encoder, chunk, self.time, keys)
        batch = Batch(self.encoder, chunk, self.purpose, learner.state)
        return Lines(self.encoder, chunk, self.time, batch)


class Lines(NamedTuple):
    encoder: Encoder
    chunk: Chunk
    time: Need | None
    # Their batch. With `id` that depends on what is held by then, so this has the ids' hashes.
    ready: "Batch | Array"


class Answers(NamedTuple):
    batch: Batch
    predictions: Array  # For the batch's rows.
    rows: Array | None  # Each line's row, or −1 for an unmatched label; None if they are the same.


def as_values(predictions: Array, classes: Sequence[str]) -> list[Any]:
    """A number for each row; or from a matrix, the probabilities of the classes known by then."""
    if predictions.ndim == 1:
        return list(predictions.tolist())
    rows = (zip(classes, row, strict=True) for row in predictions.tolist())
    return [{label: p for label, p in row if not math.isnan(p)} for row in rows]


class Counts(msgspec.Struct):
    lines: int = 0
    labels: int = 0  # That found their record.
    expired: int = 0
    unmatched: int = 0
    repeated: int = 0


class Intake:
    def __init__(self, settings: Settings, unlearned: Unlearned | None = None, rows: int = 0):
        """`rows` have been learned already."""
        self._settings, self.unlearned, self.counts = settings, unlearned or Unlearned(), Counts()
        self.clock, self._notation = Clock.of(settings), Notation.of(settings)
        self.late: LateLabels | None = None  # With `id`, once there are columns to hold.
        self.day_first: bool | None = None  # As the dates so far have shown it.
        self.costs: list[float] = []  # Of rows learned one at a time, until they are monitored.
        self._monitor = Monitor.of(family_for(settings), rows)
        self._said: set[str] = set()

    @property
    def held(self) -> int:
        return len(self.late.held) if self.late else 0

    @property
    def lines(self) -> int:
        return self.counts.lines + len(self.costs)

    @property
    def monitor(self) -> Monitor:
        self.flush()
        return self._monitor

    def flush(self) -> None:
        if self.costs:
            self._monitor.observe(np.array(self.costs))
            self.counts.lines += len(self.costs)
            self.costs.clear()

    def reader(self, learner: Learner, source: Source, purpose: Purpose) -> Reader:
        if isinstance(source, RecordSource):  # Any record may lack a column, the first ones too.
            return self._record_reader(learner, source.records, purpose)
        key, time = self._roles(purpose)
        key, time = (n and require_column(n, source.columns, source.name) for n in (key, time))
        is_number = time and source.kind(time) in (Kind.NUMBER, Kind.SINGLE)
        timed = (time, Kind.NUMBER if is_number else Kind.DATE) if time else None
        return Reader(learner.encoder(source, purpose), purpose, key, timed)

    def read(self, learner: Learner, record: Record, purpose: Purpose) -> Batch:
        """One record by itself, with no regard to its id or time."""
        needs = learner.record_encoder(purpose).needs
        return learner.read([record], purpose, self._dated(self._notation, [record], needs))

    def take_records(
        self,
        learner: Learner,
        records: Sequence[Any],
        purpose: Purpose,
        notation: Notation | None = None,
        vet: Vet | None = None,
    ) -> Answers:
        reader = self._record_reader(learner, records, purpose)
        notation = self._dated(notation or self._notation, records, reader.needs)
        lines = reader.read(learner, as_chunk(records, reader.needs, notation))
        answers = self.take(learner, lines, vet)
        self.day_first = notation.day_first
        return answers

    def take(self, learner: Learner, lines: Lines, vet: Vet | None = None) -> Answers:
        """Predict, hold and learn. An error comes before any change."""
        before = copy.deepcopy(self.clock)
        times = None
        if self.clock and lines.time:
            times = self.clock.tell(self.clock.stamps_of(lines.chunk, *lines.time))
        try:
            if isinstance(batch := lines.ready, Batch):
                answers = Answers(batch, _run(learner, batch, times, vet), None)
            else:
                answers = self._take_late(learner, lines, batch, times, vet)
        except DataError:
            self.clock = before
            raise
        self._record_outcomes(answers.batch)
        self.counts.lines += lines.chunk.rows
        return answers

    def late_labels(self, learner: Learner) -> LateLabels:
        """Until a record has been held or learned, each may bring a learner with other columns."""
        if self.late is None or self.late.needs != learner.record_encoder("either").needs:
            self.late = LateLabels(learner, self._settings)
        return self.late

    def count(self, action: int, times: int = 1) -> None:
        """Count steps that have been taken."""
        if action == at.LEARN:
            self.counts.labels += times
        elif action in EXPIRIES:
            self.counts.expired += times
        elif action == at.REPLACE:
            self.counts.repeated += times
        elif action == at.UNMATCHED:
            self.counts.unmatched += times
        if action == at.CROWD_OUT and times:
            self._warn_once(_CROWDED)

    def count_unmatched(self, labels: int = 1) -> None:
        """Labels that came before any record."""
        self.counts.unmatched += labels
        self.counts.lines += labels

    def note_dropped(self, error: DataError) -> None:
        self._warn_once(f"A held record could not be learned, and was dropped. {error}")

    def snapshot(self, learner: Learner | None, metrics: Figures) -> Callable[[Fit], Fit]:
        """A function that adds to a fit, on any thread, how things stand now."""
        monitor, counts = copy.deepcopy(self.monitor), copy.copy(self.counts)
        live = Live(
            records=counts.lines,
            recent={
                name: metrics[f"recent_{name}"] for name in metrics if f"recent_{name}" in metrics
            },
            history=monitor.history(family_for(self._settings)),
            drifts=monitor.drifts,
            held=self.held,
            expired=counts.expired,
            unmatched=counts.unmatched,
            repeated=counts.repeated,
        )
        note, held = self._note(), self.late.held.snapshot() if learner and self.late else None
        clock = self.clock and self.clock.state.copy()
        state: dict[str, Any] = {
            "counts": counts,
            "monitor": monitor,
            "clock": clock,
            "day_first": self.day_first,
        }
        if learner and not learner.rows:  # Its fit has no terms yet, but its held records do.
            state |= {"recipe": learner.design.recipe, "guessed": learner.guessed}

        def added_to(fit: Fit) -> Fit:
            own = {"intake": state | {"held": held and held()}}
            return fit.replace(live=live, notes=[note, *fit.notes], state=fit.state | own)

        return added_to

    def restore(self, state: dict[str, Any], learner: Learner | None) -> None:
        self.counts, self.day_first = msgspec.convert(state["counts"], Counts), state["day_first"]
        self._monitor = msgspec.convert(state["monitor"], Monitor)
        if self.clock and state["clock"] is not None:
            self.clock.state[:] = state["clock"]
        if learner and state["held"]:
            self.late_labels(learner).held.restore(state["held"])

    def _note(self) -> str:
        seen = f"Learned online. It has seen {count_of(self.lines, 'record')}"
        if self._settings.id:
            labels = self.counts.labels + self.counts.unmatched
            return f"{seen}, {labels:,} of them late labels."
        unlabelled = self.unlearned.unlabelled
        return f"{seen}, {unlabelled:,} of them without a target." if unlabelled else f"{seen}."

    def _roles(self, purpose: Purpose) -> tuple[str | None, str | None]:
        """The columns of the id and the time, where they are to be read."""
        if purpose == "predict":
            return None, None
        return self._settings.id, self._settings.time if self.clock else None

    def _dated(self, notation: Notation, records: Sequence[Any], needs: Sequence[Need]) -> Notation:
        if self.day_first is None:
            return with_date_order(notation, records, needs)
        return replace(notation, day_first=self.day_first)

    def _record_reader(self, learner: Learner, records: Sequence[Any], purpose: Purpose) -> Reader:
        key, time = self._roles(purpose)
        timed = (time, kind_of_time(records, time, self._notation)) if time else None
        return Reader(learner.record_encoder(purpose), purpose, key, timed)

    def _take_late(
        self, learner: Learner, lines: Lines, keys: Array, times: Array | None, vet: Vet | None
    ) -> Answers:
        late = self.late_labels(learner)
        kinds, outcomes = late.stage(lines.encoder, lines.chunk, keys)
        times = np.full(len(keys), np.nan) if times is None else times
        steps_of = partial(late.steps, learner, lines.encoder, lines.chunk, outcomes)

        def attempt(learns_overdue: bool) -> tuple[Array, Steps, Array]:
            while True:
                taken = late.held.match(kinds, times)
                try:
                    steps = steps_of(taken, learns_overdue)
                    if (kinds[steps.bad_lines] == at.BAD).all():
                        return taken, steps, _run(learner, steps.batch, times[steps.lines], vet)
                except DataError:
                    late.held.undo()
                    raise
                kinds[steps.bad_lines] = at.BAD  # They must not be held, so match the lines again.
                late.held.undo()

        try:
            taken, steps, predictions = attempt(learns_overdue=late.default is not None)
            late.keep_scores(steps)
        except DataError as error:
            if late.default is None or len(keys) > 1 or isinstance(error, TooManyLevelsError):
                raise
            # An overdue record may be at fault, and would spoil every later line. So take the
            # line without them, and then each of them by itself.
            taken, steps, predictions = attempt(learns_overdue=False)
            late.keep_scores(steps)
            for step in taken[np.isin(taken[:, at.ACTION], EXPIRIES)]:
                try:
                    _run(learner, batch := steps_of(step[None], True).batch, times, None)
                    self._record_outcomes(batch)
                except DataError as fault:
                    self.note_dropped(fault)
        if (kinds[keys == 0] == at.RECORD).any():
            self._warn_once(_NO_ID)
        for action, count in enumerate(np.bincount(taken[:, at.ACTION]).tolist()):
            self.count(action, count)
        return Answers(steps.batch, predictions, _rows_of_lines(steps, len(keys)))

    def _record_outcomes(self, batch: Batch) -> None:
        """Give the monitor the costs of the rows that were learned, and count the others."""
        costs = batch.costs.copy()
        unlearned = np.isnan(costs)
        self.monitor.observe(costs[~unlearned] if unlearned.any() else costs)
        self.unlearned.add(batch)

    def _warn_once(self, message: str) -> None:
        if (opening := message.partition(".")[0]) not in self._said:
            self._said.add(opening)
            _log.warning("%s", message)


def _run(learner: Learner, batch: Batch, times: Array | None, vet: Vet | None) -> Array:
    if vet:
        vet(batch)
    if times is not None:
        batch.times[:] = times
    return learner.run(batch)


def _rows_of_lines(steps: Steps, lines: int) -> Array:
    rows, answering = np.full(lines, -1), np.flatnonzero(steps.actions <= at.LEARN)
    rows[steps.lines[answering]] = answering
    return rows

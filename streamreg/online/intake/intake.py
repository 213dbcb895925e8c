"""The way in to a learner: through the clock and the held records, and into the ledger.

A stream, a replayed log and a call from Python all come this way, and so give the same model.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamreg.errors import DataError
from streamreg.families import family_for
from streamreg.online.intake.clock import Clock, kind_of_time
from streamreg.online.intake.late import LateLabels
from streamreg.online.intake.ledger import Ledger
from streamreg.online.intake.lines import Answers, Check, Lines, Need, Reader, run_batch
from streamreg.online.intake.monitor import Monitor
from streamreg.online.learner.batch import Batch, Purpose
from streamreg.online.learner.learner import Learner
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Source, require_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import Record, RecordSource, as_chunk, with_date_order


class Intake:
    def __init__(self, settings: Settings, rows: int = 0) -> None:
        """`rows` have been learned already."""
        self._settings, self._notation = settings, Notation.of(settings)
        self.clock = Clock.of(settings)
        self.ledger = Ledger(Monitor.of(family_for(settings), rows))
        self.late: LateLabels | None = None  # With `id`, once there are columns to hold.
        self.day_first: bool | None = None  # As the dates so far have shown it.

    @property
    def held(self) -> int:
        return len(self.late.held) if self.late else 0

    def late_labels(self, learner: Learner) -> LateLabels:
        """The queue for this learner's columns, which can change until a record has been taken."""
        if self.late is None or self.late.needs != learner.record_encoder("either").needs:
            self.late = LateLabels(learner, self._settings, self.ledger)
        return self.late

    def reader(self, learner: Learner, source: Source, purpose: Purpose) -> Reader:
        if isinstance(source, RecordSource):  # Any record may lack a column, the first ones too.
            return self._record_reader(learner, source.records, purpose)
        key, time = (
            name and require_column(name, source.columns, source.name)
            for name in self._id_and_time(purpose)
        )
        is_number = time and source.kind(time) in (Kind.NUMBER, Kind.SINGLE)
        timed = (time, Kind.NUMBER if is_number else Kind.DATE) if time else None
        return Reader(learner, learner.encoder(source, purpose), purpose, key, timed)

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
        check: Check | None = None,
    ) -> Answers:
        reader = self._record_reader(learner, records, purpose)
        notation = self._dated(notation or self._notation, records, reader.needs)
        answers = self.take(reader.read(as_chunk(records, reader.needs, notation)), check)
        self.day_first = notation.day_first
        return answers

    def take(self, lines: Lines, check: Check | None = None) -> Answers:
        """Predict, hold and learn. An error comes before any change."""
        reader, chunk, prepared = lines
        before, times = copy.deepcopy(self.clock), None
        if self.clock and reader.time:
            times = self.clock.tell(self.clock.stamps_of(chunk, *reader.time))
        try:
            if isinstance(prepared, Batch):
                answers = Answers(prepared, run_batch(reader.learner, prepared, times, check), None)
            else:
                answers = self.late_labels(reader.learner).take(lines, prepared, times, check)
        except DataError:
            self.clock = before
            raise
        self.ledger.add_batch(answers.batch)
        self.ledger.counts.lines += chunk.rows
        return answers

    def _record_reader(self, learner: Learner, records: Sequence[Any], purpose: Purpose) -> Reader:
        key, time = self._id_and_time(purpose)
        timed = (time, kind_of_time(records, time, self._notation)) if time else None
        return Reader(learner, learner.record_encoder(purpose), purpose, key, timed)

    def _id_and_time(self, purpose: Purpose) -> tuple[str | None, str | None]:
        """The names of those columns, or None for one that need not be read."""
        if purpose == "predict":
            return None, None
        return self._settings.id, self._settings.time if self.clock else None

    def _dated(self, notation: Notation, records: Sequence[Any], needs: Sequence[Need]) -> Notation:
        """The notation with the order of day and month, if any date so far has shown it."""
        if self.day_first is None:
            return with_date_order(notation, records, needs)
        return replace(notation, day_first=self.day_first)

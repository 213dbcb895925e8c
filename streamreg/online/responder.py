"""A learner that answers every line, good or bad, and then learns from it if it can."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, cast

import numpy as np

from streamreg.errors import DataError, TooManyLevelsError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.model.summary import listed
from streamreg.online.intake import as_values
from streamreg.online.learner import Learner
from streamreg.online.planning import is_label, plan_from
from streamreg.online.regressor import OnlineRegressor
from streamreg.sources.base import Kind, find_column, require_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import Record, Slots, values_of
from streamreg.sources.text.delimited_lines import Parsed

# A prediction, or each class's probability; why a record is bad; or None, for a stray label.
Answer = float | dict[str, float] | str | None

_log = logging.getLogger("streamreg")


class Responder(OnlineRegressor):
    keep: Sequence[str] = ()  # Text among these is taken for an identifier, not a default feature.
    notation: Notation | None = None
    fault: DataError | None = None  # Why no later record can be learned.

    def answer(self, items: Sequence[Parsed]) -> list[Answer]:
        """An answer for each item, or for each up to the one that showed a `fault`."""
        if (items and isinstance(items[0], Slots)) or str not in map(type, items):
            return self._answer(items)
        pending = deque(self._answer([item for item in items if isinstance(item, dict)]))
        reached = takewhile(lambda item: pending or not self.fault, items)
        return [self._refuse(i) if isinstance(i, str) else pending.popleft() for i in reached]

    def snapshot(self) -> Callable[[], Fit]:
        return self._snapshot()

    @property
    def columns(self) -> dict[str, Kind]:
        """Those that a record is read for; none until they are settled."""
        if self._learner is None:
            return {}
        roles = filter(None, (self.settings.id, self.settings.time))
        return dict.fromkeys(roles, Kind.RAW) | dict(self._learner.record_encoder("either").needs)

    def check_header(self, columns: list[str]) -> None:
        """Refuse a CSV header under which every record would be bad."""
        settings = self.settings
        if self._learner:
            needed = [name for name, _ in self._learner.record_encoder("predict").needs]
        else:
            needed = [settings.target or "", *(settings.features or ())]
        for name in (*needed, *self.keep, *filter(None, [settings.id, settings.time])):
            if not find_column(name, settings.derive):
                require_column(name, columns, "The CSV header")

    def _answer(self, records: Sequence[Any]) -> list[Answer]:
        answers: list[Answer] = []
        while self._learner is None and len(answers) < len(records) and not self.fault:
            answers.append(self._answer_first(records[len(answers)]))
        if self._learner and len(answers) < len(records):
            answers += self._answer_by(self._learner, records[len(answers) :])
        return answers

    def _answer_first(self, record: Record) -> Answer:
        settings = self.settings
        target = settings.target or ""
        if is_label(record, settings):
            self._intake.count_unmatched()
            return None
        is_stored = not find_column(target, settings.derive)
        if not settings.id and is_stored and values_of([record], target) == [None]:
            self._intake.unlearned.unlabelled += 1
            self._intake.counts.lines += 1
            return cast(Answer, self._first_guess)
        try:
            learner = plan_from(record, settings, self._automatic, parsed=True, kept=self.keep)
        except (DataError, UsageError) as error:  # Either may be the fault of this record alone.
            return self._refuse(str(error))
        (answer,) = self._answer_by(learner, [record])
        self._adopt(learner)
        if self._learner:
            recipe = learner.design.recipe
            names = [name + " (category)" * (name in recipe.categories) for name in recipe.features]
            _log.info("Learning %s from %s.", target, listed(names) or "no features")
        return answer

    def _answer_by(self, learner: Learner, records: Sequence[Any]) -> list[Answer]:
        try:
            batch, predictions, rows = self._intake.take_records(
                learner, records, "either", self.notation
            )
        except DataError as error:  # Nothing has changed, so halving finds the records at fault.
            if len(records) == 1:
                self.fault = error if isinstance(error, TooManyLevelsError) else None
                return [self._refuse(str(error))]
            half = len(records) // 2
            first = self._answer_by(learner, records[:half])
            return first if self.fault else first + self._answer_by(learner, records[half:])
        predictions = predictions if rows is None else _taken(predictions, rows)
        answers: list[Answer] = as_values(predictions, learner.class_names)
        if len(skipped := batch.skipped):
            rows = np.arange(len(records)) if rows is None else rows
            for line in np.flatnonzero(np.isin(rows, skipped)).tolist():
                answers[line] = batch.marks.about_gap(rows[line]) + "."
        for line in () if rows is None else np.flatnonzero(rows < 0).tolist():
            answers[line] = None
        return answers

    def _refuse(self, reason: str) -> str:
        self._intake.unlearned.skipped += 1
        self._intake.counts.lines += 1
        return reason


def _taken(predictions: Array, rows: Array) -> Array:
    """Any value serves for a line that has no row."""
    return predictions.take(rows, axis=0) if len(predictions) else np.zeros(len(rows))

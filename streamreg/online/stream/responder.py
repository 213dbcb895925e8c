"""An answer to every line of a stream, good or bad, from a live model that then learns from it."""

import logging
from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, cast

import numpy as np

from streamreg.errors import DataError, TooManyLevelsError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.model.formatting import listed
from streamreg.online.intake.lines import as_values
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.planning import is_label, plan_from
from streamreg.online.live import LiveModel
from streamreg.online.options import id_and_time
from streamreg.sources.base import Kind, find_column, is_named_like_id, require_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import Record, Slots, values_of
from streamreg.sources.text.delimited_lines import Parsed

# A prediction, or each class's probability; why a record is bad; or None, for an unmatched label.
Answer = float | dict[str, float] | str | None

_log = logging.getLogger("streamreg")


class Responder:
    def __init__(self, live: LiveModel, keep: Sequence[str] = ()) -> None:
        """Text in a column to `keep` is taken for an identifier, not for a default feature."""
        self._live, self._keep = live, keep
        self.notation: Notation | None = None
        self.fault: DataError | None = None  # Why no later record can be learned.

    def answer(self, items: Sequence[Parsed]) -> list[Answer]:
        """An answer for each item, or for each up to the one that showed a `fault`."""
        if (items and isinstance(items[0], Slots)) or str not in map(type, items):
            return self._answer(items)
        pending = deque(self._answer([item for item in items if isinstance(item, dict)]))
        reached = takewhile(lambda item: pending or not self.fault, items)
        return [self._refuse(i) if isinstance(i, str) else pending.popleft() for i in reached]

    @property
    def columns(self) -> dict[str, Kind]:
        """The columns that are read from a record. There are none until there is a learner."""
        if self._live.learner is None:
            return {}
        roles = id_and_time(self._live.settings)
        return dict.fromkeys(roles, Kind.RAW) | dict(
            self._live.learner.record_encoder("either").needs
        )

    def check_header(self, columns: list[str]) -> None:
        """Refuse a CSV header under which every record would be bad."""
        settings = self._live.settings
        if self._live.learner:
            needed = [name for name, _ in self._live.learner.record_encoder("predict").needs]
        else:
            needed = [settings.target or "", *(settings.features or ())]
        for name in (*needed, *self._keep, *id_and_time(settings)):
            if not find_column(name, settings.derive):
                require_column(name, columns, "The CSV header")

    def _answer(self, records: Sequence[Any]) -> list[Answer]:
        answers: list[Answer] = []
        while self._live.learner is None and len(answers) < len(records) and not self.fault:
            answers.append(self._answer_first(records[len(answers)]))
        if self._live.learner and len(answers) < len(records):
            answers += self._answer_by(self._live.learner, records[len(answers) :])
        return answers

    def _answer_first(self, record: Record) -> Answer:
        """Answer a record that comes before there is a learner. It may settle the columns."""
        settings = self._live.settings
        target = settings.target or ""
        if is_label(record, settings):
            self._live.ledger.add_early_labels()
            return None
        is_stored = not find_column(target, settings.derive)
        if not settings.id and is_stored and values_of([record], target) == [None]:
            self._live.ledger.add_early_record()
            return cast(Answer, self._live.first_guess)
        try:
            learner = plan_from(
                record, settings, self._live.automatic, parsed=True, kept=self._keep
            )
        except (DataError, UsageError) as error:  # Either may be the fault of this record alone.
            return self._refuse(str(error))
        (answer,) = self._answer_by(learner, [record])
        self._live.adopt(learner, self._live.intake)
        if self._live.learner:
            _announce(learner)
        return answer

    def _answer_by(self, learner: Learner, records: Sequence[Any]) -> list[Answer]:
        try:
            batch, predictions, rows = self._live.intake.take_records(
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
        self._live.ledger.add_bad_line()
        return reason


def _announce(learner: Learner) -> None:
    """Say which features the first record has settled, and warn of ids among the numbers."""
    recipe = learner.design.recipe
    names = [name + " (category)" * (name in recipe.categories) for name in recipe.features]
    _log.info("Learning %s from %s.", recipe.target, listed(names) or "no features")
    for name in filter(is_named_like_id, recipe.numbers):
        _log.warning(
            "%s is named like an identifier, but is learned as a quantity. If it is an id, start "
            "a new model with it in categorical or in exclude.",
            name,
        )


def _taken(predictions: Array, rows: Array) -> Array:
    """Any value serves for a line that has no row."""
    return predictions.take(rows, axis=0) if len(predictions) else np.zeros(len(rows))

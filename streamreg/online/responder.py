"""A learner that answers every record, good or bad, and then learns from it if it can."""

import logging
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from streamreg.errors import DataError, TooManyLevelsError, UsageError
from streamreg.model.summary import listed
from streamreg.online.learner import Learner
from streamreg.online.regressor import OnlineRegressor
from streamreg.sources.base import find_column, require_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import Record, RecordSchema, values_of
from streamreg.sources.text.delimited_lines import Parsed

Answer = float | str  # A prediction, or why there is none.

_log = logging.getLogger("streamreg")


class Responder(OnlineRegressor):
    keep: Sequence[str] = ()  # Text among these is taken for an identifier, not a default feature.
    notation: Notation | None = None
    fault: DataError | None = None  # Why no later record can be learned.

    def answer(self, items: Sequence[Parsed]) -> list[Answer]:
        """An answer for each item, or for each up to the one that showed a `fault`."""
        if str not in map(type, items):
            return self._answer(items)  # type: ignore[arg-type]
        pending = deque(self._answer([item for item in items if isinstance(item, dict)]))
        reached = takewhile(lambda item: pending or not self.fault, items)
        return [self._refuse(i) if isinstance(i, str) else pending.popleft() for i in reached]

    @property
    def columns(self) -> list[str]:
        """Those that a record is read for; none until they are settled."""
        needs = self._learner.record_encoder("either").needs if self._learner else ()
        return [name for name, _ in needs]

    def check_header(self, columns: list[str]) -> None:
        """Refuse a CSV header under which every record would be bad."""
        settings = self.settings
        if self._learner:
            needed = [name for name, _ in self._learner.record_encoder("predict").needs]
        else:
            needed = [settings.target or "", *(settings.features or ())]
        for name in (*needed, *self.keep):
            if not find_column(name, settings.derive):
                require_column(name, columns, "The CSV header")

    def _answer(self, records: Sequence[Record]) -> list[Answer]:
        answers: list[Answer] = []
        while self._learner is None and len(answers) < len(records) and not self.fault:
            answers.append(self._answer_first(records[len(answers)]))
        if self._learner and len(answers) < len(records):
            answers += self._answer_by(self._learner, records[len(answers) :])
        return answers

    def _answer_first(self, record: Record) -> Answer:
        settings = self.settings
        target = settings.target or ""
        if not find_column(target, settings.derive) and values_of([record], target) == [None]:
            self._unlearned.unlabelled += 1
            return self._first_guess
        try:
            schema = RecordSchema.of(record, settings, parsed=True)
            if settings.features is None:
                named = [target, *settings.categorical, *settings.exclude]
                schema = schema.without_text([k for k in self.keep if not find_column(k, named)])
            learner = Learner.plan(schema, settings, self._automatic)
        except (DataError, UsageError) as error:  # Either may be the fault of this record alone.
            return self._refuse(str(error))
        (answer,) = self._answer_by(learner, [record])
        self._adopt(learner)
        if self._learner:
            recipe = learner.design.recipe
            names = [name + " (category)" * (name in recipe.categories) for name in recipe.features]
            _log.info("Learning %s from %s.", target, listed(names) or "no features")
        return answer

    def _answer_by(self, learner: Learner, records: Sequence[Record]) -> list[Answer]:
        try:
            batch = learner.read(records, "either", self.notation)
            answers: list[Answer] = learner.run(batch).tolist()
        except DataError as error:  # Nothing has changed, so halving finds the records at fault.
            if len(records) == 1:
                self.fault = error if isinstance(error, TooManyLevelsError) else None
                return [self._refuse(str(error))]
            half = len(records) // 2
            first = self._answer_by(learner, records[:half])
            return first if self.fault else first + self._answer_by(learner, records[half:])
        self._unlearned.add(batch)
        for row in batch.skipped.tolist():
            answers[row] = batch.marks.about_gap(row) + "."
        return answers

    def _refuse(self, reason: str) -> str:
        self._unlearned.skipped += 1
        return reason

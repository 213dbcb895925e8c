"""A live model: a learner with its intake, and what it does with one record.

A record is first offered to the fast path. If that declines, it is taken as a batch of one line.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.families import Figures, family_for
from streamreg.kernels.online.layout import SKIP
from streamreg.online import options
from streamreg.online.intake.intake import Intake
from streamreg.online.intake.ledger import MOST_WAITING_COSTS
from streamreg.online.intake.lines import as_values
from streamreg.online.learner import figures
from streamreg.online.learner.batch import Batch, Purpose
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.planning import is_label, plan_from
from streamreg.online.single.fast_path import FastPath
from streamreg.online.single.lines import SingleLines
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.forks import refuse_forked_child
from streamreg.sources.records import Record, as_record, is_blank, is_missing, values_of
from streamreg.sources.targets import naming_target, replacing


class LiveModel:
    """It is for one thread at a time. `automatic` says that the user chose no solver."""

    def __init__(
        self, settings: Settings, automatic: bool, intake: Intake, learner: Learner | None = None
    ) -> None:
        self._settings, self.automatic = settings, automatic
        self.learner: Learner | None = None  # Until a record has been learned or held.
        self.fast_path: FastPath | None = None
        self._lines: SingleLines | None = None  # Leads to the fast path, with an id or a clock.
        self.adopt(learner, intake)

    @classmethod
    def start(cls, given: Mapping[str, Any]) -> Self:
        settings = options.parse(given)
        return cls(settings, given.get("solver") is None, Intake(settings))

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveModel, (self.settings, self.automatic, self.intake, self.learner)

    def adopt(self, learner: Learner | None, intake: Intake) -> None:
        """Go on with these. A learner settles the columns only if it has learned or held a row."""
        self.intake, self.ledger = intake, intake.ledger
        if learner and learner is not self.learner and (learner.rows or intake.held):
            self.learner, self.fast_path = learner, FastPath.of(learner)
            if self.fast_path and (learner.settings.id or intake.clock):
                self._lines = SingleLines(learner, self.fast_path, intake)

    @property
    def settings(self) -> Settings:
        return self.learner.settings if self.learner else self._settings

    @property
    def purpose(self) -> Purpose:
        """With `id`, a record that has no target is held; without, it is a bad one."""
        return "either" if self._settings.id else "learn"

    @property
    def first_guess(self) -> Any:
        """The prediction before there is a learner."""
        family = family_for(self._settings)
        return {} if family.per_class else float(family.respond(np.zeros(1))[0])

    @property
    def rows(self) -> int:
        return self.learner.rows if self.learner else 0

    @property
    def figures(self) -> tuple[Figures, Figures]:
        """The progressive figures: overall, and recent."""
        if self.learner:
            return figures.overall(self.learner.state), figures.recent(self.learner.state)
        unknown = figures.unknown(family_for(self._settings))
        return unknown, unknown

    @property
    def metrics(self) -> Figures:
        overall, recent = self.figures
        return overall | {f"recent_{name}": value for name, value in recent.items()}

    @property
    def counts(self) -> dict[str, int]:
        ledger = self.ledger
        return {
            "records": ledger.lines,
            "held": self.intake.held,
            "expired": ledger.counts.expired,
            "unmatched": ledger.counts.unmatched,
            "repeated": ledger.counts.repeated,
            "bad": ledger.unlearned.skipped,
        }

    def predict_as_batch(self, x: Record) -> Any:
        """For a record that `fast_path` has declined."""
        refuse_forked_child()
        record = as_record(x)
        if self.learner is None:
            return self.first_guess
        batch = self.intake.read(self.learner, record, "predict")
        refuse_gaps(self._settings, batch)
        (prediction,) = as_values(self.learner.run(batch), self.learner.class_names)
        if self.fast_path and batch.weights[0] != SKIP:
            self.fast_path.remember(record, None, batch.records[0])
        return prediction

    def learn(self, x: Record, y: Any) -> None:
        fast_path, costs = self.fast_path, self.ledger.costs
        if fast_path and not self._lines and fast_path.learn(x, y):
            costs.append(fast_path.cost)
        else:
            self._learn_line(as_record(x), y)
        if len(costs) > MOST_WAITING_COSTS:
            self.ledger.flush()

    def serve(self, x: Record) -> Any:
        self._require_id("serve")
        if self._lines and (prediction := self._lines.serve(x)) is not None:
            return prediction
        record, settings = as_record(x), self.settings
        if is_blank(values_of([record], settings.id or "")[0]):
            raise DataError(f"The record has no {settings.id!r}, so no label could find it.")
        if not find_column(settings.target or "", settings.derive):
            settings = naming_target(settings, record)
            record = replacing(record, settings.target, None)
        return self._take(record, settings)

    def label(self, id: Any, y: Any, time: Any) -> bool:
        self._require_id("label")
        settings = self.settings
        if time is not None and settings.time is None:
            raise UsageError("A label's time has no effect without the setting time.", "time")
        if is_missing(y):
            raise DataError("The label is missing.")
        if self._lines and (found := self._lines.label(id, y, time)) is not None:
            return found
        if self.learner is None:
            self.ledger.add_early_labels()
            return False
        if not isinstance(y, Mapping):
            y = {naming_target(settings, ()).target: y}
        line = {**y, settings.id or "": id, settings.time or "": time}
        return self._take(line, settings) is not None

    def _require_id(self, method: str) -> None:
        if self._settings.id is None:
            raise UsageError(f"{method} needs id, the column that ties a label to a record.", "id")

    def _learn_line(self, record: Record, y: Any) -> None:
        settings = self.settings
        if self._lines and not settings.id and self._lines.learn(record, y):
            return
        if y is not None:
            settings = naming_target(settings, record)
            record = replacing(record, settings.target, y)
        options.require_target(settings)
        if not (self._lines and settings.id and self._lines.serve_or_label(record)):
            self._take(record, settings)

    def _take(self, record: Record, settings: Settings) -> Any:
        """Take one line as a batch. Returns its prediction, or None for an unmatched label."""
        refuse_forked_child()
        if self.learner is None and is_label(record, settings):
            self.ledger.add_early_labels()
            return None
        learner = self.learner or plan_from(record, settings, self.automatic)
        batch, predictions, rows = self.intake.take_records(
            learner, [record], self.purpose, check=partial(refuse_gaps, settings)
        )
        self.adopt(learner, self.intake)
        if (row := 0 if rows is None else rows[0]) < 0:
            return None
        if self.fast_path and batch.weights[row] != SKIP:
            y = record.get(settings.target or "") if batch.weights[row] > 0 else None
            self.fast_path.remember(record, y, batch.records[row])
        return as_values(predictions[[row]], learner.class_names)[0]


def refuse_gaps(settings: Settings, batch: Batch) -> None:
    if settings.missing in (None, "error") and batch.marks.gaps:
        why = batch.marks.about_gap(int(batch.skipped[0]))
        raise DataError(f"{why}. To go on, set missing to drop or mean.")

"""`OnlineRegressor`: the public face of a learner."""

import copy
import math
import threading
from collections import Counter
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from streamreg.api import Model
from streamreg.errors import DataError, FitError
from streamreg.estimators.checks import refuse_mostly_missing
from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array
from streamreg.losses import Loss
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.model.summary import count_of
from streamreg.online import inputs, options, resume, snapshot
from streamreg.online.fast_path import FastPath
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.reader import Batch
from streamreg.online.records import Record, RecordSchema
from streamreg.online.state import figures
from streamreg.passes.accumulators.metrics import Figures
from streamreg.settings import Settings
from streamreg.storage import AnyPath


class OnlineRegressor:
    """A linear model that learns from records as they arrive. docs/streams.md is its manual.

    Its columns are `features`, or those of the first record that it learns from. Any method may be
    called from any thread, and one that raises an error has changed nothing.
    """

    def __init__(self, **settings: Any) -> None:
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._settings = options.parse(settings)
        self._unlearned = Unlearned()
        self._learner: Learner | None = None  # Until a record has been learned.
        self._fast_path: FastPath | None = None

    @classmethod
    def load(cls, path: AnyPath, **settings: Any) -> Self:
        """Go on from a learner's file or a batch model's, perhaps with another `half_life`."""
        regressor = cls()
        regressor._settings, learner, regressor._unlearned = resume.load(path, settings)
        regressor._adopt(learner)
        return regressor

    def save(self, path: AnyPath) -> None:
        with self._saving:  # Or an older state could replace a newer one.
            file.save(self._fit(), path)

    def to_model(self) -> Model:
        if self._learner is None:
            raise FitError("The learner has not learned from any record yet.")
        return Model(self._fit())

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def rows(self) -> int:
        """The rows learned from, with those of any batch fit that it started from."""
        with self._lock:
            return self._unlearned.weightless + (self._learner.state.rows if self._learner else 0)

    @property
    def rows_skipped(self) -> int:
        return self._unlearned.skipped

    @property
    def coef(self) -> dict[str, float]:
        return self._fit().coef

    @property
    def metrics(self) -> Figures:
        """How well it predicted each row before learning it: overall, and lately as `recent_*`."""
        with self._lock:
            if self._learner:
                overall, recent = map(self._learner.state.figures, (at.OVERALL, at.RECENT))
            else:
                overall = recent = figures(Loss.from_settings(self._settings), np.zeros(at.FIGURES))
        return overall | {f"recent_{name}": value for name, value in recent.items()}

    def learn_one(self, x: Record, y: Any = None) -> None:
        """Learn from one record. Without `y`, the record holds the target."""
        with self._lock:
            if not (self._fast_path and self._fast_path.learn(x, y)):
                self._learn_record(x, y)

    def predict_one(self, x: Record) -> float:
        self._lock.acquire()  # `with` would add a tenth to the whole call.
        try:
            prediction = self._fast_path.predict(x) if self._fast_path else None
            return self._predict_record(x) if prediction is None else prediction
        finally:
            self._lock.release()

    def learn_many(self, data: Any, y: Any = None) -> None:
        """Learn from the rows of a table, a list of records, or files, in order."""
        with self._lock, inputs.opened(data, y, self._settings) as rows:
            if rows.is_empty:
                return
            learner, gaps = (self._learner, {}) if self._learner else rows.plan()
            reader, chunks = rows.chunks(learner, "learn")
            head = list(islice(chunks, 2))
            is_short = len(head) < 2
            if self._learner and not is_short:  # A fault in a later chunk must undo the others.
                learner = copy.deepcopy(learner)
            unlearned, seen = copy.copy(self._unlearned), 0
            for batch in inputs.batches(learner, reader, chain(head, chunks), ahead=not is_short):
                for name, missing in gaps.items():  # Only records have them, and are one batch.
                    batch.skip(name, missing)
                self._refuse_missing(batch, self._settings.missing == "error")
                unlearned.add(batch)
                seen += len(batch.weights)
                if is_short:  # No copy was made, so this cannot wait.
                    self._refuse_mostly_missing(unlearned, seen)
                learner.run(batch)
            self._refuse_mostly_missing(unlearned, seen)
            self._unlearned = unlearned
            self._adopt(learner)

    def predict_many(self, data: Any) -> Array:
        """A value for each row, NaN where a missing value leaves none."""
        with self._lock, inputs.opened(data, None, self._settings) as rows:
            if self._learner is None or rows.is_empty:
                return np.full(rows.count(), self._first_guess)
            reader, chunks = rows.chunks(self._learner, "predict")
            batches = (reader.read(chunk, has_means=True) for chunk in chunks)
            parts = [self._learner.run(batch).copy() for batch in batches]
            return np.concatenate([[], *parts])

    def __repr__(self) -> str:
        return f"<streamreg.OnlineRegressor: {self._settings.solver}, {count_of(self.rows, 'row')}>"

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock:
            return copy.deepcopy((self._settings, self._unlearned, self._learner))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        OnlineRegressor.__init__(self)
        self._settings, self._unlearned, learner = state
        self._adopt(learner)

    @property
    def _first_guess(self) -> float:
        return 0.5 if self._settings.loss == "logistic" else 0.0

    def _fit(self) -> Fit:
        with self._lock:
            if self._learner is None:
                return snapshot.empty_fit(self._settings, self._unlearned)
            return snapshot.fit_of(self._learner, self._unlearned)

    def _adopt(self, learner: Learner | None) -> None:
        """Columns are settled only by a record that was learned from."""
        if learner and learner is not self._learner and learner.state.rows:
            self._learner, self._settings = learner, learner.settings
            self._fast_path = FastPath(learner) if FastPath.suits(learner) else None

    def _learn_record(self, x: Record, y: Any) -> None:
        x = inputs.as_record(x)
        settings = inputs.with_target(self._settings, x, y is not None)
        record = x if y is None else inputs.replacing(x, settings.target, y)
        learner = self._learner or Learner.plan(RecordSchema.of(record, settings), settings)
        batch = learner.read([record], "learn")
        self._refuse_missing(batch, settings.missing in (None, "error"))
        learner.run(batch)
        self._unlearned.add(batch)
        self._adopt(learner)
        if self._fast_path and batch.weights[0] > 0:
            self._fast_path.remember(x, record.get(settings.target or ""), batch.table[:, 0])

    def _predict_record(self, x: Record) -> float:
        x = inputs.as_record(x)
        if self._learner is None:
            return self._first_guess
        batch = self._learner.read([x], "predict")
        self._refuse_missing(batch, self._settings.missing in (None, "error"))
        prediction = float(self._learner.run(batch)[0])
        if self._fast_path and not math.isnan(prediction):
            self._fast_path.remember(x, None, batch.table[:, 0])
        return prediction

    def _refuse_missing(self, batch: Batch, strict: bool) -> None:
        if strict and batch.missing:
            why = batch.why_skipped(int(batch.skipped[0]))
            raise DataError(f"{why} To go on, set missing to drop or mean.")

    def _refuse_mostly_missing(self, unlearned: Unlearned, rows: int) -> None:
        before = self._unlearned
        skipped = unlearned.skipped - before.skipped
        if self._settings.missing is None:
            causes = Counter(unlearned.missing) - Counter(before.missing)
            refuse_mostly_missing(skipped, rows - skipped, causes)

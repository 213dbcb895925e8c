"""`OnlineRegressor`: the public face of a learner."""

import copy
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import Any, Self, Unpack

import numpy as np

from streamreg.api import Model
from streamreg.errors import DataError, FitError, UsageError
from streamreg.families import Figures, family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.online.layout import SKIP
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.model.summary import count_of
from streamreg.online import figures, options, resume, snapshot
from streamreg.online.batch import Batch, Purpose
from streamreg.online.chunks import chunks_of, drained, lines_of
from streamreg.online.fast_path import FastPath
from streamreg.online.intake import Intake, as_values
from streamreg.online.learner import Learner
from streamreg.online.planning import is_label, plan_from
from streamreg.online.singles import Singles
from streamreg.online.vetting import Vetting, refuse_gaps
from streamreg.passes.budget import keep_freed_memory
from streamreg.settings import ONLINE, Settings
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import OnlineKeywords
from streamreg.sources import Kind, Reading, Source, open_source
from streamreg.sources.base import find_column
from streamreg.sources.forks import refuse_forked_child
from streamreg.sources.records import (
    Record,
    RecordSource,
    as_record,
    is_blank,
    is_missing,
    values_of,
)
from streamreg.sources.targets import naming_target, replacing, with_y
from streamreg.storage import AnyPath

_MOST_WAITING_COSTS = 4096


@listing(ONLINE)
class OnlineRegressor:
    """A linear model that learns from records as they arrive. docs/streams.md is its manual.

    Its columns are `features`, or those of the first record that it learns from. Any method may be
    called from any thread, and one that raises an error has changed nothing. `solver` is
    "exact" or "sgd"; by default it is exact where the loss allows.

    >>> import streamreg
    >>> learner = streamreg.OnlineRegressor(target="price")
    >>> for area in range(40, 140):
    ...     learner.learn_one({"area": area, "price": 20 + 3 * area})
    >>> round(learner.predict_one({"area": 100}))
    320
    """

    def __init__(self, **settings: Unpack[OnlineKeywords]) -> None:
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._settings = options.parse(settings)
        self._automatic = settings.get("solver") is None
        self._intake = Intake(self._settings)
        self._learner: Learner | None = None  # Until a record has been learned or held.
        self._fast_path: FastPath | None = None
        self._singles: Singles | None = None  # In front of the fast path, with an id or a clock.

    @classmethod
    def load(cls, path: AnyPath, **settings: Unpack[OnlineKeywords]) -> Self:
        """Go on from a learner's file or a batch model's, perhaps with another `half_life`."""
        regressor = cls()
        regressor.__setstate__(resume.load(path, settings))
        return regressor

    def save(self, path: AnyPath) -> None:
        with self._saving:  # Or an older state could replace a newer one.
            file.save(self._snapshot()(), path)

    def to_model(self) -> Model:
        if not self.rows:
            raise FitError("The learner has not learned from any record yet.")
        return Model(self._snapshot()())

    @property
    def settings(self) -> Settings:
        return self._learner.settings if self._learner else self._settings

    @property
    def rows(self) -> int:
        """The rows learned from, with those of any batch fit that it started from."""
        with self._lock:
            return self._learner.rows if self._learner else 0

    @property
    def rows_skipped(self) -> int:
        return self._intake.unlearned.skipped

    @property
    def coef(self) -> dict[str, float]:
        return dict(self._snapshot(resumable=False)().coef)

    @property
    def metrics(self) -> Figures:
        """How well it predicted each row before learning it: overall, and lately as `recent_*`."""
        with self._lock:
            return self._metrics()

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that a classifier has met. With the logistic loss, the positive one is last."""
        with self._lock:
            return self._learner.class_names if self._learner else ()

    @property
    def drifts(self) -> list[int]:
        """The counts of `rows` at which its errors were found to have risen: the latest 1,000."""
        with self._lock:
            return list(self._intake.monitor.drifts)

    @property
    def counts(self) -> dict[str, int]:
        """The `records` so far, labels and `bad` ones included, and what became of late labels."""
        with self._lock:
            intake, counts = self._intake, self._intake.counts
            return {
                "records": intake.lines,
                "held": intake.held,
                "expired": counts.expired,
                "unmatched": counts.unmatched,
                "repeated": counts.repeated,
                "bad": intake.unlearned.skipped,
            }

    def learn_one(self, x: Record, y: Any = None) -> None:
        """Learn from one record. Without `y`, the record holds the target."""
        self._lock.acquire()  # `with` would add a tenth to the whole call.
        try:
            fast_path, costs = self._fast_path, self._intake.costs
            if fast_path and not self._singles and fast_path.learn(x, y):
                costs.append(fast_path.cost)
            else:
                self._learn_record(x, y)
            if len(costs) > _MOST_WAITING_COSTS:
                self._intake.flush()
        finally:
            self._lock.release()

    def serve(self, x: Record) -> Any:
        """Predict a record, and hold it under its `id` until `label` gives its target."""
        with self._lock:
            self._require_id("serve")
            return self._serve(x)

    def label(self, id: Any, y: Any, time: Any = None) -> bool:
        """Score the prediction that was served under this id, and then learn from its record.

        Returns whether there was such a record. For a derived target, `y` is a dict of its columns.
        """
        with self._lock:
            self._require_id("label")
            return self._label(id, y, time)

    def predict_one(self, x: Record) -> Any:
        """A number; or with the multinomial loss, a dict of each class's probability."""
        self._lock.acquire()
        try:
            prediction = self._fast_path.predict(x) if self._fast_path else None
            return self._predict_record(x) if prediction is None else prediction
        finally:
            self._lock.release()

    def learn_many(self, data: Any, y: Any = None) -> None:
        """Learn from the rows of `data`, in order. It takes the `data` and `y` that `fit` takes.

        With `id`, the rows are a log of records and their labels, which is replayed.
        """
        keep_freed_memory()
        with self._lock, self._opened(data, y) as (source, settings):
            if not source.columns:
                return
            learner, gaps = (self._learner, {}) if self._learner else self._plan(source, settings)
            if learner is None:
                self._intake.count_unmatched(source.estimated_rows)
                return
            reader = self._intake.reader(learner, source, self._purpose)
            chunks = chunks_of(source, Reading(reader.needs, copied=True))
            head, intake = list(islice(chunks, 2)), self._intake
            if len(head) > 1:  # A fault in a later chunk must undo the others.
                learner, intake = copy.deepcopy((learner, intake))
                reader = intake.reader(learner, source, self._purpose)
            vet = Vetting(settings, gaps, is_last=len(head) < 2)
            read = partial(reader.read, learner)
            with closing(lines_of(learner, drained(head, chunks), read, vet.is_last)) as each:
                for lines in each:
                    intake.take(learner, lines, vet)
            vet.finish()
            if isinstance(source, RecordSource):
                intake.day_first = source.day_first
            self._intake = intake
            self._adopt(learner)

    def predict_many(self, data: Any) -> Array:
        """A value for each row, NaN where a missing value leaves none.

        With the multinomial loss, it has a column for each of the `classes`.
        """
        with self._lock, self._opened(data, None) as (source, _):
            if (learner := self._learner) is None or not source.columns:
                first = tuple((name, Kind.RAW) for name in source.columns[:1])
                chunks = chunks_of(source, Reading(first, keep_empty=True))
                rows, guess = sum(chunk.rows for chunk in chunks), self._first_guess
                return np.empty((rows, 0)) if guess == {} else np.full(rows, guess)
            encoder = self._intake.reader(learner, source, "predict").encoder
            chunks = chunks_of(source, Reading(encoder.needs, keep_empty=True, copied=True))
            batches = (Batch(encoder, chunk, "predict", learner.state) for chunk in chunks)
            return np.concatenate(list(map(learner.run, batches)) or [np.empty(0)])

    @contextmanager
    def _opened(self, data: Any, y: Any) -> Iterator[tuple[Source, Settings]]:
        """An empty list is no error here, but a batch of no records."""
        data, settings = with_y(data, y, self._settings)
        is_empty = isinstance(data, list | tuple) and not data
        bags = self._learner.design.recipe.inputs("entries") if self._learner else ()
        with (
            RecordSource([], settings) if is_empty else open_source(data, settings, bags) as source
        ):
            if isinstance(source, RecordSource):
                source.day_first = self._intake.day_first
            yield source, settings

    def __repr__(self) -> str:
        return f"<streamreg.OnlineRegressor: {self.settings.solver}, {count_of(self.rows, 'row')}>"

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock:
            return copy.deepcopy((self.settings, self._automatic, self._learner, self._intake))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        OnlineRegressor.__init__(self)
        self._settings, self._automatic, learner, self._intake = state
        self._adopt(learner)

    @property
    def _first_guess(self) -> Any:
        family = family_for(self._settings)
        return {} if family.per_class else float(family.respond(np.zeros(1))[0])

    @property
    def _purpose(self) -> Purpose:
        return "either" if self._settings.id else "learn"

    def _metrics(self) -> Figures:
        if self._learner:
            return self._learner.metrics()
        return figures.named(*[figures.unknown(family_for(self._settings))] * 2)

    def _snapshot(self, resumable: bool = True) -> Callable[[], Fit]:
        """A function that gives the fit as it is now. Only that is slow, and it needs no lock."""
        with self._lock:
            learner, unlearned = self._learner, copy.copy(self._intake.unlearned)
            if learner and learner.rows:
                fit = partial(snapshot.Snapshot(learner, unlearned).fit, resumable)
            else:
                fit = partial(snapshot.empty_fit, self._settings, unlearned, self._automatic)
            if not resumable:
                return fit
            add_to = self._intake.snapshot(learner, self._metrics())
            return lambda: add_to(fit())

    def _adopt(self, learner: Learner | None) -> None:
        """Columns are settled only by a record that was learned from or held."""
        if learner and learner is not self._learner and (learner.rows or self._intake.held):
            self._learner, self._settings = learner, learner.settings
            self._fast_path = FastPath.of(learner)
            if self._fast_path and (self._settings.id or self._intake.clock):
                self._singles = Singles(learner, self._fast_path, self._intake)

    def _plan(
        self, source: Source, settings: Settings
    ) -> tuple[Learner | None, dict[str, list[int]]]:
        """Records are planned from the first that can be used, as in a loop of `learn_one`.

        Also returns the gaps for which that loop would have skipped the records before it.
        There is no learner if the records are all labels.
        """
        _require_target(settings)
        if not isinstance(source, RecordSource):
            return Learner.plan(source, settings, self._automatic), {}
        learner, gaps = None, defaultdict(list)
        for row, record in enumerate(source.records):
            if is_label(record, settings):
                continue
            learner = plan_from(record, settings, self._automatic)
            batch = self._intake.read(learner, record, self._purpose)
            if batch.weights[0] > (SKIP if settings.id else 0):
                break
            for name in () if settings.id else batch.marks.gaps:
                gaps[name].append(row)
        return learner, gaps

    def _require_id(self, method: str) -> None:
        if self._settings.id is None:
            raise UsageError(f"{method} needs id, the column that ties a label to a record.", "id")

    def _learn_record(self, x: Record, y: Any) -> None:
        record, settings = as_record(x), self._settings
        if self._singles and not settings.id and self._singles.learn(record, y):
            return
        if y is not None:
            settings = naming_target(settings, record)
            record = replacing(record, settings.target, y)
        _require_target(settings)
        if self._singles and settings.id:
            key, target, time = (
                values_of([record], name or "")[0]
                for name in (settings.id, settings.target, settings.time)
            )
            if target is None and self._singles.serve(record) is not None:
                return
            if is_label(record, settings) and self._singles.label(key, target, time) is not None:
                return
        self._take(record, settings)

    def _serve(self, x: Record) -> Any:
        self._flush_if_due()
        if self._singles and (quick := self._singles.serve(x)) is not None:
            return quick
        record, settings = as_record(x), self._settings
        if is_blank(values_of([record], settings.id or "")[0]):
            raise DataError(f"The record has no {settings.id!r}, so no label could find it.")
        if not find_column(settings.target or "", settings.derive):
            settings = naming_target(settings, record)
            record = replacing(record, settings.target, None)
        return self._take(record, settings)

    def _label(self, id: Any, y: Any, time: Any) -> bool:
        self._flush_if_due()
        settings = self._settings
        if time is not None and settings.time is None:
            raise UsageError("A label's time has no effect without the setting time.", "time")
        if is_missing(y):
            raise DataError("The label is missing.")
        if self._singles and (found := self._singles.label(id, y, time)) is not None:
            return found
        if self._learner is None:
            self._intake.count_unmatched()
            return False
        if not isinstance(y, Mapping):
            y = {naming_target(settings, ()).target: y}
        return (
            self._take({**y, settings.id or "": id, settings.time or "": time}, settings)
            is not None
        )

    def _flush_if_due(self) -> None:
        if len(self._intake.costs) > _MOST_WAITING_COSTS:
            self._intake.flush()

    def _take(self, record: Record, settings: Settings) -> Any:
        """One line, by the path of a batch. Returns its prediction, unless it is a stray label."""
        refuse_forked_child()
        if self._learner is None and is_label(record, settings):
            self._intake.count_unmatched()
            return None
        learner = self._learner or plan_from(record, settings, self._automatic)
        vet = partial(refuse_gaps, settings)
        batch, predictions, rows = self._intake.take_records(
            learner, [record], self._purpose, vet=vet
        )
        self._adopt(learner)
        if (row := 0 if rows is None else rows[0]) < 0:
            return None
        if self._fast_path and batch.weights[row] != SKIP:
            y = record.get(settings.target or "") if batch.weights[row] > 0 else None
            self._fast_path.remember(record, y, batch.records[row])
        return as_values(predictions[[row]], learner.class_names)[0]

    def _predict_record(self, x: Record) -> Any:
        refuse_forked_child()
        x = as_record(x)
        if self._learner is None:
            return self._first_guess
        batch = self._intake.read(self._learner, x, "predict")
        refuse_gaps(self._settings, batch)
        (prediction,) = as_values(self._learner.run(batch), self._learner.class_names)
        if self._fast_path and batch.weights[0] != SKIP:
            self._fast_path.remember(x, None, batch.records[0])
        return prediction


def _require_target(settings: Settings) -> None:
    if settings.target is None:
        raise UsageError("Give y, or name the column that holds it with target.", "target")

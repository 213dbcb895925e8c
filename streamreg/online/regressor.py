"""`OnlineRegressor`: the public face of a learner."""

import copy
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import Any, Self, Unpack

import numpy as np

from streamreg.api import Model
from streamreg.errors import DataError, FitError, UsageError
from streamreg.estimators.checks import refuse_mostly_missing
from streamreg.families import Figures, family_for
from streamreg.kernels.compiler import Array
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.model.summary import count_of
from streamreg.online import figures, options, resume, snapshot
from streamreg.online.batch import Batch, Purpose
from streamreg.online.fast_path import FastPath
from streamreg.online.learner import Learner, Unlearned
from streamreg.passes.ordered import prepared_ahead
from streamreg.passes.workers import usable_cores
from streamreg.settings import ONLINE, Settings
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import OnlineKeywords
from streamreg.sources import Chunk, Kind, Reading, Source, open_source
from streamreg.sources.forks import refuse_forked_child
from streamreg.sources.records import Record, RecordSchema, RecordSource, as_record
from streamreg.sources.targets import naming_target, replacing, with_y
from streamreg.storage import AnyPath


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
        self._unlearned = Unlearned()
        self._learner: Learner | None = None  # Until a record has been learned.
        self._fast_path: FastPath | None = None

    @classmethod
    def load(cls, path: AnyPath, **settings: Unpack[OnlineKeywords]) -> Self:
        """Go on from a learner's file or a batch model's, perhaps with another `half_life`."""
        regressor = cls()
        regressor.__setstate__(resume.load(path, settings))
        return regressor

    def save(self, path: AnyPath) -> None:
        with self._saving:  # Or an older state could replace a newer one.
            file.save(self._fit(resumable=True), path)

    def to_model(self) -> Model:
        if self._learner is None:
            raise FitError("The learner has not learned from any record yet.")
        return Model(self._fit(resumable=True))

    @property
    def settings(self) -> Settings:
        return self._learner.settings if self._learner else self._settings

    @property
    def rows(self) -> int:
        """The rows learned from, with those of any batch fit that it started from."""
        with self._lock:
            return self._learner.state.rows if self._learner else 0

    @property
    def rows_skipped(self) -> int:
        return self._unlearned.skipped

    @property
    def coef(self) -> dict[str, float]:
        return dict(self._fit(resumable=False).coef)

    @property
    def metrics(self) -> Figures:
        """How well it predicted each row before learning it: overall, and lately as `recent_*`."""
        with self._lock:
            if self._learner:
                return self._learner.metrics()
        return figures.named(*[figures.unknown(family_for(self._settings))] * 2)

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
        """Learn from the rows of `data`, in order. It takes the `data` and `y` that `fit` takes."""
        with self._lock, self._opened(data, y) as (source, settings):
            if not source.columns:
                return
            learner, gaps = (self._learner, {}) if self._learner else self._plan(source, settings)
            chunks, read = _reading(learner, source, "learn")
            head = list(islice(chunks, 2))
            is_short = len(head) < 2
            if self._learner and not is_short:  # A fault in a later chunk must undo the others.
                learner = copy.deepcopy(learner)
            unlearned, seen = copy.copy(self._unlearned), 0
            with closing(_batches(learner, _drained(head, chunks), read, is_short)) as batches:
                for batch in batches:
                    for name, rows in gaps.items():
                        batch.skip(name, np.isin(seen + np.arange(len(batch.y)), rows))
                    self._refuse_missing(batch, settings.missing == "error")
                    unlearned.add(batch)
                    seen += len(batch.y)
                    if is_short:  # No copy was made, so this cannot wait.
                        self._refuse_mostly_missing(unlearned, seen)
                    learner.run(batch)
            self._refuse_mostly_missing(unlearned, seen)
            self._unlearned = unlearned
            self._adopt(learner)

    def predict_many(self, data: Any) -> Array:
        """A value for each row, NaN where a missing value leaves none."""
        with self._lock, self._opened(data, None) as (source, _):
            if self._learner is None or not source.columns:
                first = tuple((name, Kind.RAW) for name in source.columns[:1])
                chunks = _chunks(source, Reading(first, keep_empty=True))
                return np.full(sum(chunk.rows for chunk in chunks), self._first_guess)
            chunks, read = _reading(self._learner, source, "predict")
            return np.concatenate([[], *map(self._learner.run, map(read, chunks))])

    @contextmanager
    def _opened(self, data: Any, y: Any) -> Iterator[tuple[Source, Settings]]:
        """An empty list is no error here, but a batch of no records."""
        data, settings = with_y(data, y, self._settings)
        is_empty = isinstance(data, list | tuple) and not data
        bags = self._learner.design.recipe.inputs("entries") if self._learner else ()
        with (
            RecordSource([], settings) if is_empty else open_source(data, settings, bags) as source
        ):
            yield source, settings

    def __repr__(self) -> str:
        return f"<streamreg.OnlineRegressor: {self.settings.solver}, {count_of(self.rows, 'row')}>"

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock:
            return copy.deepcopy((self.settings, self._automatic, self._learner, self._unlearned))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        OnlineRegressor.__init__(self)
        self._settings, self._automatic, learner, self._unlearned = state
        self._adopt(learner)

    @property
    def _first_guess(self) -> float:
        return float(family_for(self._settings).respond(np.zeros(1))[0])

    def _fit(self, resumable: bool) -> Fit:
        with self._lock:
            if self._learner is None:
                return snapshot.empty_fit(self._settings, self._unlearned, self._automatic)
            return snapshot.fit_of(self._learner, self._unlearned, resumable)

    def _adopt(self, learner: Learner | None) -> None:
        """Columns are settled only by a record that was learned from."""
        if learner and learner is not self._learner and learner.state.rows:
            self._learner, self._settings = learner, learner.settings
            self._fast_path = FastPath(learner) if FastPath.suits(learner) else None

    def _plan(self, source: Source, settings: Settings) -> tuple[Learner, dict[str, list[int]]]:
        """Records are planned from the first that can be learned, as in a loop of `learn_one`.

        Also returns the gaps for which that loop would have skipped the records before it.
        """
        _require_target(settings)
        if not isinstance(source, RecordSource):
            return Learner.plan(source, settings, self._automatic), {}
        gaps = defaultdict(list)
        for row, record in enumerate(source.records):
            learner = Learner.plan(RecordSchema.of(record, settings), settings, self._automatic)
            batch = learner.read([record], "learn")
            if batch.weights[0] > 0:
                break
            for name in batch.marks.gaps:
                gaps[name].append(row)
        return learner, gaps

    def _learn_record(self, x: Record, y: Any) -> None:
        refuse_forked_child()
        record = x = as_record(x)
        settings = self._settings
        if y is not None:
            settings = naming_target(settings, x)
            record = replacing(x, settings.target, y)
        _require_target(settings)
        learner = self._learner
        learner = learner or Learner.plan(
            RecordSchema.of(record, settings), settings, self._automatic
        )
        batch = learner.read([record], "learn")
        self._refuse_missing(batch, settings.missing in (None, "error"))
        learner.run(batch)
        self._unlearned.add(batch)
        self._adopt(learner)
        if self._fast_path and batch.weights[0] > 0:
            self._fast_path.remember(x, record.get(settings.target or ""), batch.records[0])

    def _predict_record(self, x: Record) -> float:
        refuse_forked_child()
        x = as_record(x)
        if self._learner is None:
            return self._first_guess
        batch = self._learner.read([x], "predict")
        self._refuse_missing(batch, self._settings.missing in (None, "error"))
        prediction = float(self._learner.run(batch)[0])
        if self._fast_path and not math.isnan(prediction):
            self._fast_path.remember(x, None, batch.records[0])
        return prediction

    def _refuse_missing(self, batch: Batch, strict: bool) -> None:
        if strict and batch.marks.gaps:
            why = batch.marks.about_gap(int(batch.skipped[0]))
            raise DataError(f"{why}. To go on, set missing to drop or mean.")

    def _refuse_mostly_missing(self, unlearned: Unlearned, rows: int) -> None:
        before = self._unlearned
        skipped = unlearned.skipped - before.skipped
        if self._settings.missing is None:
            causes = Counter(unlearned.missing) - Counter(before.missing)
            refuse_mostly_missing(skipped, rows - skipped, causes)


def _require_target(settings: Settings) -> None:
    if settings.target is None:
        raise UsageError("Give y, or name the column that holds it with target.", "target")


def _reading(
    learner: Learner, source: Source, purpose: Purpose
) -> tuple[Iterator[Chunk], Callable[[Chunk], Batch]]:
    """The source's chunks, and how to make a batch of one."""
    if isinstance(source, RecordSource):  # Any record may lack a column, the first ones too.
        encoder = learner.record_encoder(purpose)
    else:
        encoder = learner.encoder(source, purpose)
    chunks = _chunks(source, Reading(encoder.needs, keep_empty=purpose == "predict", copied=True))
    return chunks, partial(Batch, encoder, purpose=purpose, state=learner.state)


def _chunks(source: Source, reading: Reading) -> Iterator[Chunk]:
    return (chunk for piece in source.pieces(reading) for chunk in piece.chunks())


def _drained(head: list[Chunk], rest: Iterator[Chunk]) -> Iterator[Chunk]:
    """As `chain`, but the head's chunks are let go once they are used."""
    while head:
        yield head.pop(0)
    yield from rest


def _batches(
    learner: Learner, chunks: Iterator[Chunk], read: Callable[[Chunk], Batch], is_short: bool
) -> Generator[Batch, None, None]:
    for chunk in chunks:  # How gaps are read depends on the learner, until it has a row.
        yield read(chunk)
        if learner.state.rows and not is_short:
            yield from prepared_ahead(chunks, read, usable_cores())

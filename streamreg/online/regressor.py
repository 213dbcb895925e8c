"""`OnlineRegressor`: a live model that any thread may call."""

import copy
import threading
from collections.abc import Callable
from typing import Any, Self, Unpack

from streamreg.api import Model
from streamreg.errors import FitError
from streamreg.families import Figures
from streamreg.kernels.compiler import Array
from streamreg.model import file
from streamreg.model.formatting import count_of
from streamreg.model.record import Fit
from streamreg.online import tables
from streamreg.online.live import LiveModel
from streamreg.online.saving import resume
from streamreg.online.saving.snapshot import snapshot
from streamreg.settings import ONLINE, Settings
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import OnlineKeywords
from streamreg.sources.records import Record
from streamreg.storage import AnyPath


@listing(ONLINE)
class OnlineRegressor:
    """A linear model that learns from records as they arrive.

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
        self.__setstate__(LiveModel.start(settings))

    @classmethod
    def load(cls, path: AnyPath, **settings: Unpack[OnlineKeywords]) -> Self:
        """Go on from a learner's file or a batch model's, perhaps with another `half_life`."""
        regressor = cls()
        regressor.__setstate__(resume.load(path, settings))
        return regressor

    def save(self, path: AnyPath) -> None:
        """Write the model as JSON, and beside it the private state that `load` goes on from."""
        with self._saving:  # Without this lock, an older state could replace a newer one.
            file.save(self._snapshot()(), path)

    def to_model(self) -> Model:
        """The model as it is now, with the table, summary and exports of a batch fit."""
        if not self.rows:
            raise FitError("The learner has not learned from any record yet.")
        return Model(self._snapshot()())

    @property
    def settings(self) -> Settings:
        """Those in effect, with the solver that it uses now."""
        return self._live.settings

    @property
    def rows(self) -> int:
        """The rows learned from, with those of any batch fit that it started from."""
        with self._lock:
            return self._live.rows

    @property
    def rows_skipped(self) -> int:
        """The rows that were passed over, as for a missing value."""
        return self._live.ledger.unlearned.skipped

    @property
    def coef(self) -> dict[str, float]:
        """Each term's coefficient, as it is now."""
        return dict(self._snapshot(resumable=False)().coef)

    @property
    def metrics(self) -> Figures:
        """How well it predicted each row before learning it: overall, and lately as `recent_*`."""
        with self._lock:
            return self._live.metrics

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that it has met. With the logistic loss, the positive one is last."""
        with self._lock:
            return self._live.learner.class_names if self._live.learner else ()

    @property
    def drifts(self) -> list[int]:
        """The counts of `rows` at which its errors were found to have risen: the latest 1,000."""
        with self._lock:
            return self._live.ledger.drifts

    @property
    def counts(self) -> dict[str, int]:
        """The `records` so far, labels and `bad` ones included, and what became of late labels."""
        with self._lock:
            return self._live.counts

    def learn_one(self, x: Record, y: Any = None) -> None:
        """Learn from one record. Without `y`, the record holds the target."""
        self._lock.acquire()  # `with` would add a tenth to the whole call.
        try:
            self._live.learn(x, y)
        finally:
            self._lock.release()

    def serve(self, x: Record) -> Any:
        """Predict a record, and hold it under its `id` until `label` gives its target."""
        with self._lock:
            return self._live.serve(x)

    def label(self, id: Any, y: Any, time: Any = None) -> bool:
        """Score the prediction that was served under this id, and then learn from its record.

        Returns whether there was such a record. For a derived target, `y` is a dict of its columns.
        """
        with self._lock:
            return self._live.label(id, y, time)

    def predict_one(self, x: Record) -> Any:
        """A number; or with the multinomial loss, a dict of each class's probability."""
        self._lock.acquire()
        try:
            fast_path = self._live.fast_path  # Called from here, as one more call would add 5%.
            prediction = fast_path.predict(x) if fast_path else None
            return self._live.predict_as_batch(x) if prediction is None else prediction
        finally:
            self._lock.release()

    def learn_many(self, data: Any, y: Any = None) -> None:
        """Learn from the rows of `data`, in order. It takes the `data` and `y` that `fit` takes.

        With `id`, the rows are a log of records and their labels, which is replayed.
        """
        with self._lock:
            tables.learn_many(self._live, data, y)

    def predict_many(self, data: Any) -> Array:
        """A value for each row, NaN where a missing value leaves none.

        With the multinomial loss, it has a column for each of the `classes`.
        """
        with self._lock:
            return tables.predict_many(self._live, data)

    def __repr__(self) -> str:
        return f"<streamreg.OnlineRegressor: {self.settings.solver}, {count_of(self.rows, 'row')}>"

    def __getstate__(self) -> LiveModel:
        with self._lock:
            return copy.deepcopy(self._live)

    def __setstate__(self, live: LiveModel) -> None:
        self._live, self._lock, self._saving = live, threading.Lock(), threading.Lock()

    def _snapshot(self, resumable: bool = True) -> Callable[[], Fit]:
        with self._lock:
            return snapshot(self._live, resumable)

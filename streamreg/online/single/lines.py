"""One ordinary record or label, through the clock and the held records to the fast path.

As the fast path does, it declines whatever is unusual, and a batch of one line then takes it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from streamreg.errors import DataError, TooManyLevelsError
from streamreg.kernels.compiler import Array, bound
from streamreg.kernels.online import held as at
from streamreg.online.intake.intake import Intake
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.planning import is_label
from streamreg.online.single.coders import MOST_SPELLINGS
from streamreg.online.single.fast_path import UNUSUAL, FastPath
from streamreg.sources.records import Record, label_of, values_of


class _Tick(NamedTuple):
    before: Array  # The clock's state, before it was told a timestamp.
    times: Array  # Of one element: the time after it.


_NO_TICK = _Tick(np.empty(0), np.full(1, np.nan))


class SingleLines:
    def __init__(self, learner: Learner, fast_path: FastPath, intake: Intake) -> None:
        self._learner, self._fast_path, self._intake = learner, fast_path, intake
        settings, self._ledger = learner.settings, intake.ledger
        self._id, self._time = settings.id or "", settings.time or ""
        self._target = learner.design.recipe.target
        self._stamps, self._kinds = np.zeros(1), np.zeros(1, int)
        if settings.id:
            self._late = late = intake.late_labels(learner)
            self._numbers = [late.needs[j][0] for j in late.numbers]
            self._others = [late.needs[j][0] for j in late.others]
            self._names = [*self._numbers, *self._others]
            self._family, self._classes = learner.state.family, set[Any]()
            self._offsets = np.zeros(2, np.int64)
            self._key_of: Callable[..., int] = bound(at.key_of, b"", self._offsets)

    def learn(self, x: Record, y: Any) -> bool:
        """Learn from a record, where there are no ids."""
        try:
            tick = self._tick(values_of([x], self._time)[0])
        except UNUSUAL:
            return False
        if self._fast_path.learn_served(x, y, time=tick.times[0]):
            self._ledger.costs.append(self._fast_path.cost)
            return True
        self._take_back(tick)
        return False

    def serve_or_label(self, line: Record) -> bool:
        """Take a line that is either a record without a target, or a label."""
        id, y, time = (values_of([line], name)[0] for name in (self._id, self._target, self._time))
        if y is None:
            return self.serve(line) is not None
        return is_label(line, self._learner.settings) and self.label(id, y, time) is not None

    def serve(self, x: Record) -> Any:
        """Predict a record and hold it. Returns None to decline."""
        if (prediction := self._fast_path.predict(x)) is None:
            return None
        held = self._late.held
        try:
            numbers, others = [x[name] for name in self._numbers], [x[n] for n in self._others]
            held.stage_one(self._key(x[self._id]), numbers, others)
            tick = self._tick(values_of([x], self._time)[0] if self._intake.clock else None)
        except UNUSUAL:
            return None
        if (prediction := self._take(at.RECORD, tick, x, prediction)) is not None:
            self._ledger.unlearned.unlabelled += 1
        return prediction

    def label(self, id: Any, y: Any, time: Any) -> bool | None:
        """Whether a record was held under this id. Returns None to decline."""
        try:
            if not self._is_target(y):
                return None
            self._late.held.stage_one(self._key(id), (), ())
            tick = self._tick(time)
        except UNUSUAL:
            return None
        labels = self._ledger.counts.labels
        if self._take(at.LABEL, tick, {}, y) is None:
            return None
        return self._ledger.counts.labels > labels

    def _take(self, kind: int, tick: _Tick, x: Record, value: Any) -> Any:
        """Take a staged line. `value` is its label or its prediction, and is returned.

        If a held record cannot be learned, the line is undone and None is returned. The records
        that expired before that one are not put back, as they have been learned.
        """
        held, ledger, default = self._late.held, self._ledger, self._late.default
        self._kinds[0] = kind
        steps = held.match(self._kinds, tick.times).tolist()
        expired: list[tuple[int, int]] = []
        try:
            for action, place, _ in steps:
                if action == at.SERVE:
                    value = self._fast_path.predict(x) if expired else value  # The model has moved.
                    held.keep_scores(place, np.atleast_1d(self._fast_path.score))
                elif action == at.LEARN:
                    self._learn_held(place, value, tick.times[0])
                elif action in at.EXPIRIES and default is not None:
                    self._learn_overdue(place, tick.times[0])
                    expired.append((action, place))
        except DataError:
            held.undo()
            self._take_back(tick)
            for action, place in expired:
                held.release(place)
                ledger.add_steps(action)
            return None
        for action, _, _ in steps:
            ledger.add_steps(action)
        ledger.counts.lines += 1
        return value

    def _learn_overdue(self, place: int, time: float) -> None:
        try:
            self._learn_held(place, self._late.default, time)
        except TooManyLevelsError:
            raise
        except DataError as error:  # It would otherwise spoil every later line.
            self._ledger.warn_of_dropped(error)

    def _is_target(self, y: Any) -> bool:
        """Whether it is sure to be accepted, as a bad label must not move the clock."""
        if (classes := self._learner.classes) is None:
            is_number = (
                isinstance(y, int | float | np.integer) and abs(y) <= self._learner.state.limit
            )
            return bool(is_number and self._family.accepts(np.array([y], float))[0])
        is_new = y not in self._classes and isinstance(y, str | int | float | np.generic)
        if is_new and len(self._classes) < MOST_SPELLINGS and label_of(y) in classes.arrived:
            self._classes.add(y)
        return y in self._classes

    def _key(self, id: Any) -> int:
        if type(id) in (str, int, UUID) and (key := self._key_of(str(id).encode(), self._offsets)):
            return key
        raise ValueError

    def _tick(self, time: Any) -> _Tick:
        if not (clock := self._intake.clock):
            return _NO_TICK
        self._stamps[0] = clock.stamp_of(time)
        return _Tick(clock.state.copy(), clock.tell(self._stamps))

    def _take_back(self, tick: _Tick) -> None:
        if self._intake.clock:
            self._intake.clock.state[:] = tick.before

    def _learn_held(self, place: int, y: Any, time: float) -> None:
        """Learn from a held record: by the fast path, or if that declines, by a batch of one."""
        held = self._late.held
        x = dict(zip(self._names, held.values_at(place), strict=True))
        scores = held.contents.scores[:, place]
        if self._fast_path.learn_served(
            x, y, scores if self._family.per_class else scores[0], time
        ):
            cost = self._fast_path.cost
        else:
            batch = self._learner.read([x | {self._target: y}], "learn")
            if batch.marks.gaps:
                raise DataError(batch.marks.about_gap(0))
            batch.times[:] = time
            batch.recall(np.zeros(1, int), scores[None])
            self._learner.run(batch)
            self._ledger.unlearned.add(batch)
            if math.isnan(cost := float(batch.costs[0])):  # Its weight is zero.
                return
            self._fast_path.remember(x, y, batch.records[0])
        self._ledger.add_late_cost(cost)

"""The account of what became of each line: learned, held, expired, unmatched or bad."""

import logging
from collections import Counter
from dataclasses import dataclass, field

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.online import held as at
from streamreg.kernels.online.layout import PREDICT
from streamreg.online.intake.monitor import Monitor
from streamreg.online.learner.batch import Batch
from streamreg.passes.accumulators.statistics import Tally

MOST_WAITING_COSTS = 4096

_CROWDED = (
    "The held records have filled their share of memory, so the oldest expire early. "
    "Raise memory, or lower label_wait."
)
_log = logging.getLogger("streamreg")


@dataclass
class Unlearned:
    """The records that were seen but taught nothing."""

    skipped: int = 0
    weightless: int = 0
    unlabelled: int = 0
    missing: dict[str, int] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        predicted = batch.weights == PREDICT
        unlabelled = int(np.count_nonzero(predicted & batch.unlabelled))
        self.skipped += len(batch.skipped)
        self.unlabelled += unlabelled
        self.weightless += int(np.count_nonzero(predicted)) - unlabelled
        self.missing = dict(Counter(self.missing) + Counter(batch.marks.missing))

    def tally(self, learned: int) -> Tally:
        tally = Tally()
        tally.rows, tally.weightless = learned, self.weightless
        tally.skipped, tally.missing = self.skipped, dict(sorted(self.missing.items()))
        return tally


class Counts(msgspec.Struct):
    lines: int = 0
    labels: int = 0  # Those that found their record.
    expired: int = 0
    unmatched: int = 0
    repeated: int = 0


class Ledger:
    """The fast path only appends a row's cost to `costs`. `flush` later counts and monitors it."""

    def __init__(self, monitor: Monitor) -> None:
        self.counts, self.unlearned, self.monitor = Counts(), Unlearned(), monitor
        self.costs: list[float] = []
        self._warnings: set[str] = set()

    @property
    def lines(self) -> int:
        return self.counts.lines + len(self.costs)

    @property
    def drifts(self) -> list[int]:
        self.flush()
        return list(self.monitor.drifts)

    def flush(self) -> None:
        if self.costs:
            self.monitor.observe(np.array(self.costs))
            self.counts.lines += len(self.costs)
            self.costs.clear()

    def add_batch(self, batch: Batch) -> None:
        """Monitor the costs of the rows that were learned, and count the other rows."""
        self.flush()
        costs = batch.costs.copy()
        if (unlearned := np.isnan(costs)).any():
            self.unlearned.add(batch)
            costs = costs[~unlearned]
        self.monitor.observe(costs)

    def add_late_cost(self, cost: float) -> None:
        """Monitor a held record's cost. Its line was counted when it came."""
        self.costs.append(cost)
        self.counts.lines -= 1
        if len(self.costs) > MOST_WAITING_COSTS:
            self.flush()

    def add_steps(self, action: int, count: int = 1) -> None:
        """Count steps of the queue of held records."""
        if action == at.LEARN:
            self.counts.labels += count
        elif action in at.EXPIRIES:
            self.counts.expired += count
        elif action == at.REPLACE:
            self.counts.repeated += count
        elif action == at.UNMATCHED:
            self.counts.unmatched += count
        if action == at.CROWD_OUT and count:
            self.warn_once(_CROWDED)

    def add_early_labels(self, count: int = 1) -> None:
        """Count labels that came before any record."""
        self.counts.unmatched += count
        self.counts.lines += count

    def add_early_record(self) -> None:
        """Count a record without a target that came before there was a learner."""
        self.unlearned.unlabelled += 1
        self.counts.lines += 1

    def add_bad_line(self) -> None:
        self.unlearned.skipped += 1
        self.counts.lines += 1

    def warn_of_dropped(self, error: DataError) -> None:
        self.warn_once(f"A held record could not be learned, and was dropped. {error}")

    def warn_once(self, message: str) -> None:
        """Messages count as the same if their first sentences are."""
        if (opening := message.partition(".")[0]) not in self._warnings:
            self._warnings.add(opening)
            _log.warning("%s", message)

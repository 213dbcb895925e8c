"""What missing values do to a call that learns."""

from collections import Counter

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.checks import refuse_mostly_missing
from streamreg.online.batch import Batch
from streamreg.online.learner import Unlearned
from streamreg.settings import Settings


class Vetting:
    """The rules for missing values in one call of `learn_many`. It sees each batch in turn.

    If that `is_last`, no copy of the learner was made, so the verdict on them all cannot wait.
    """

    def __init__(self, settings: Settings, gaps: dict[str, list[int]], is_last: bool) -> None:
        self._settings, self._gaps, self.is_last = settings, gaps, is_last
        self._unlearned, self._seen = Unlearned(), 0

    def __call__(self, batch: Batch) -> None:
        for name, rows in self._gaps.items():
            batch.skip(name, np.isin(self._seen + np.arange(len(batch.y)), rows))
        if self._settings.missing == "error":
            refuse_gaps(self._settings, batch)
        self._unlearned.add(batch)
        self._seen += len(batch.y)
        if self.is_last:
            self.finish()

    def finish(self) -> None:
        if self._settings.missing is None:
            skipped = self._unlearned.skipped
            refuse_mostly_missing(skipped, self._seen - skipped, Counter(self._unlearned.missing))


def refuse_gaps(settings: Settings, batch: Batch) -> None:
    if settings.missing in (None, "error") and batch.marks.gaps:
        why = batch.marks.about_gap(int(batch.skipped[0]))
        raise DataError(f"{why}. To go on, set missing to drop or mean.")

"""Many rows in one call, from any data that `fit` takes: `learn_many` and `predict_many`."""

import copy
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.estimators.checks import refuse_mostly_missing
from streamreg.kernels.compiler import Array
from streamreg.kernels.online.layout import SKIP
from streamreg.online.intake.ledger import Unlearned
from streamreg.online.intake.lines import Lines, Reader
from streamreg.online.learner.batch import Batch
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.planning import is_label, plan_from
from streamreg.online.live import LiveModel, refuse_gaps
from streamreg.online.options import require_target
from streamreg.passes.budget import keep_freed_memory
from streamreg.passes.ordered import prepared_ahead
from streamreg.passes.workers import usable_cores
from streamreg.settings import Settings
from streamreg.sources import Chunk, Kind, Reading, Source, open_source
from streamreg.sources.records import RecordSource
from streamreg.sources.targets import with_y
from streamreg.sources.typed import chunk_rows

Gaps = dict[str, list[int]]  # For a column, the rows that count as lacking it.

_CHUNKS_A_RELEASE = 48  # Arrow's pool would otherwise keep twice the memory that is in use.


def learn_many(live: LiveModel, data: Any, y: Any) -> None:
    keep_freed_memory()
    with _opened(live, data, y) as (source, settings):
        if not source.columns:
            return
        learner, gaps = (live.learner, {}) if live.learner else _plan(live, source, settings)
        if learner is None:
            live.ledger.add_early_labels(source.estimated_rows)
            return
        intake = live.intake
        reader = intake.reader(learner, source, live.purpose)
        chunks, is_one = _peeked(source, Reading(reader.needs, copied=True))
        if not is_one:  # Learn in a copy, so that a fault in a later chunk changes nothing.
            intake = copy.deepcopy(intake)
            if learner is live.learner:
                reader = intake.reader(learner := copy.deepcopy(learner), source, live.purpose)
        check = _GapCheck(settings, gaps, is_one)
        with closing(_lines(reader, chunks, is_one)) as each:
            for count, lines in enumerate(each, start=1):
                intake.take(lines, check)
                if count % _CHUNKS_A_RELEASE == 0:
                    pa.default_memory_pool().release_unused()
        check.finish()
        if isinstance(source, RecordSource):
            intake.day_first = source.day_first
        live.adopt(learner, intake)


def predict_many(live: LiveModel, data: Any) -> Array:
    with _opened(live, data, None) as (source, _):
        if (learner := live.learner) is None or not source.columns:
            first = tuple((name, Kind.RAW) for name in source.columns[:1])
            rows = sum(chunk.rows for chunk in _chunks(source, Reading(first, keep_empty=True)))
            return (
                np.empty((rows, 0)) if live.first_guess == {} else np.full(rows, live.first_guess)
            )
        encoder = live.intake.reader(learner, source, "predict").encoder
        chunks = _chunks(source, Reading(encoder.needs, keep_empty=True, copied=True))
        batches = (Batch(encoder, chunk, "predict", learner.state) for chunk in chunks)
        return np.concatenate(list(map(learner.run, batches)) or [np.empty(0)])


@contextmanager
def _opened(live: LiveModel, data: Any, y: Any) -> Iterator[tuple[Source, Settings]]:
    """An empty list is no error here, but a batch of no records."""
    data, settings = with_y(data, y, live.settings)
    is_empty = isinstance(data, list | tuple) and not data
    bags = live.learner.design.recipe.inputs("entries") if live.learner else ()
    with RecordSource([], settings) if is_empty else open_source(data, settings, bags) as source:
        if isinstance(source, RecordSource):
            source.day_first = live.intake.day_first
        yield source, settings


def _plan(live: LiveModel, source: Source, settings: Settings) -> tuple[Learner | None, Gaps]:
    """A new learner, or None if the data is all labels.

    Records are planned from the first that can be used, as in a loop of `learn_one`. The gaps are
    those for which that loop would have skipped the records before it.
    """
    require_target(settings)
    if not isinstance(source, RecordSource):
        return Learner.plan(source, settings, live.automatic), {}
    learner, gaps = None, defaultdict(list)
    for row, record in enumerate(source.records):
        if is_label(record, settings):
            continue
        learner = plan_from(record, settings, live.automatic)
        batch = live.intake.read(learner, record, live.purpose)
        if batch.weights[0] > (SKIP if settings.id else 0):  # It would be held, or learned.
            break
        for name in () if settings.id else batch.marks.gaps:
            gaps[name].append(row)
    return learner, gaps


def _chunks(source: Source, reading: Reading) -> Iterator[Chunk]:
    return (chunk for piece in source.pieces(reading) for chunk in piece.chunks())


def _peeked(source: Source, reading: Reading) -> tuple[Iterator[Chunk], bool]:
    """The chunks, and whether there is no more than one.

    Large data is not peeked at, as each thread that reads it keeps the memory of its decoders.
    """
    chunks = _chunks(source, reading)
    if source.estimated_rows > 2 * chunk_rows(reading):
        return chunks, False
    head = list(islice(chunks, 2))
    return chain(head, chunks), len(head) < 2


def _lines(reader: Reader, chunks: Iterator[Chunk], is_one: bool) -> Generator[Lines, None, None]:
    """The chunks' lines, read ahead on other threads where that is possible."""
    learner = reader.learner
    # How `missing: mean` takes a gap depends on whether the learner has a row yet.
    while is_one or (learner.settings.missing == "mean" and not learner.rows):
        if (chunk := next(chunks, None)) is None:
            return
        yield reader.read(chunk)
    yield from prepared_ahead(chunks, reader.read, usable_cores())


class _GapCheck:
    """The rules for missing values in one call of `learn_many`. It sees each batch in turn.

    A call of one batch learns in no copy, so it must be judged before that batch is learned.
    """

    def __init__(self, settings: Settings, gaps: Gaps, is_one_batch: bool) -> None:
        self._settings, self._gaps, self._is_one_batch = settings, gaps, is_one_batch
        self._unlearned, self._seen = Unlearned(), 0

    def __call__(self, batch: Batch) -> None:
        for name, rows in self._gaps.items():
            batch.skip(name, np.isin(self._seen + np.arange(len(batch.y)), rows))
        if self._settings.missing == "error":
            refuse_gaps(self._settings, batch)
        if batch.marks.gaps:
            self._unlearned.add(batch)
        self._seen += len(batch.y)
        if self._is_one_batch:
            self.finish()

    def finish(self) -> None:
        if self._settings.missing is None:
            skipped = self._unlearned.skipped
            refuse_mostly_missing(skipped, self._seen - skipped, Counter(self._unlearned.missing))

"""The loop of `streamreg stream`: read what has arrived, answer it, and now and then save."""

import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import count
from typing import Any

import msgspec

from streamreg import storage
from streamreg.errors import DataError, StorageError, UsageError
from streamreg.model import file
from streamreg.model.overwrite import owning
from streamreg.model.summary import count_of, figures_line
from streamreg.online.pipes import Pipes
from streamreg.online.responder import Answer, Responder
from streamreg.sources.records import columns_of
from streamreg.sources.text.delimited_lines import Parsed
from streamreg.sources.text.lines import LineReader

_SAVE_SECONDS = 2.0
_SAVING_SHARE = 0.1  # Of the time, at most: a large model is saved less often.
_FEWEST_BYTES, _MOST_BYTES, _BATCH_SECONDS = 1 << 12, 1 << 19, 0.25
_REPORTED_RUNS = frozenset(10**power for power in range(2, 13))  # Of bad records in a row.

_log = logging.getLogger("streamreg")
_encode_lines = msgspec.json.Encoder().encode_lines


class _Prediction(msgspec.Struct, gc=False):
    prediction: float


def serve(model: str | None, keep: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Answer standard input's records until it ends, the output closes, or a signal comes."""
    for name in keep:
        if name in ("prediction", "error"):
            raise UsageError(f"The output has its own column {name!r}, so that one cannot be kept.")
    pipes = Pipes()
    with pipes.catching_signals(), owning(model) if model else nullcontext():
        resuming = model is not None and storage.exists(model)
        learner = Responder.load(model, **settings) if model and resuming else Responder(**settings)
        if learner.settings.target is None:
            raise UsageError("Name the column to predict with target.", "target")
        learner.keep = keep
        stream = _Stream(learner, pipes, model, unsaved=not resuming)
        if model:
            file.check_output(model)
        if model and resuming:
            _keep_batch_model(model)
            _log.info("Resuming %s after %s.", model, count_of(learner.rows, "row"))
        try:
            with suppress(BrokenPipeError):
                stream.run()
        except StorageError:
            stream.save()
            raise
        stream.save()
        stream.report()


def _keep_batch_model(path: str) -> None:
    """A learner's saves would replace its penalty and standard errors, so copy it first."""
    fit = file.load(path)
    if "online" in fit.state:
        return
    for number in count(1):
        stem = storage.renamed(path, ".json", ".batch" if number == 1 else f".batch-{number}")
        kept = f"{stem}.json"
        if not any(map(storage.exists, (stem, kept, f"{stem}.state"))):
            break
        if storage.exists(kept) and storage.read_bytes(kept) == storage.read_bytes(path):
            break
    file.save(fit, kept)
    with storage.storage_errors(f"write {kept}"):
        shutil.copymode(storage.local_path(path), kept)
    _log.info("The batch model is kept as %s, as the stream saves over %s.", kept, path)


class _Stream:
    def __init__(self, learner: Responder, pipes: Pipes, model: str | None, unsaved: bool) -> None:
        self._learner, self._pipes, self._model, self._unsaved = learner, pipes, model, unsaved
        self._reader = LineReader(learner.settings)
        self._settled = False  # Whether the reader knows the learner's columns.
        self._next_save = time.monotonic() + _SAVE_SECONDS
        self._records, self._before = 0, (learner.rows, learner.rows_skipped)
        self._bad_run, self._first_reason = 0, ""  # Of the bad records since the last good one.
        self._longest_run, self._main_reason = 0, ""
        self._settle()

    def run(self) -> None:
        data, size = None, _FEWEST_BYTES
        while data != b"" and not (self._pipes.stopping or self._fault):
            if (data := self._pipes.read(size)) is not None:
                start = time.monotonic()
                self._respond(self._parse(data))
                # Large batches are cheaper, but saves and signals must wait for their end.
                quick = time.monotonic() - start < _BATCH_SECONDS
                size = min(2 * size, _MOST_BYTES) if quick else max(size // 2, _FEWEST_BYTES)
            self._save_if_due()

    def save(self) -> None:
        if self._model and self._unsaved and not self._is_all_bad:
            self._learner.save(self._model)
            self._unsaved = False

    def report(self) -> None:
        """Sum up, and raise the error that the stream ends with, if there is one."""
        learner = self._learner
        learned, bad = learner.rows - self._before[0], learner.rows_skipped - self._before[1]
        predicted = self._records - learned - bad
        counts = f"{learned:,} learned, {predicted:,} only predicted, {bad:,} bad"
        _log.info("%s: %s.", count_of(self._records, "record"), counts)
        if learned:
            overall = {k: v for k, v in learner.metrics.items() if not k.startswith("recent_")}
            _log.info("Predicting before learning: %s.", figures_line(overall))
        elif self._records > bad:
            _log.info("No record had the target, %r.", learner.settings.target)
        if self._fault:
            raise self._fault
        if self._is_all_bad:
            raise DataError(
                f"Every record was bad, so nothing was learned. The first: {self._first_reason}"
            )
        if bad:
            _log.warning("One of the bad records: %s", self._main_reason)
        self._reader.csv.note_total()

    @property
    def _fault(self) -> DataError | None:
        return self._learner.fault or self._reader.csv.fault

    @property
    def _is_all_bad(self) -> bool:
        return 0 < self._records == self._bad_run

    def _settle(self) -> None:
        if not self._settled and self._learner.columns:
            self._reader.expect([*self._learner.columns, *self._learner.keep])
            self._settled = True

    def _parse(self, data: bytes) -> list[Parsed]:
        reader, had_header = self._reader, self._reader.csv.columns is not None
        items = reader.read(data)
        if reader.csv.columns is not None and not had_header:
            self._learner.check_header(reader.csv.columns)
        self._learner.notation = reader.notation
        return items

    def _respond(self, items: list[Parsed]) -> None:
        if not items:
            return
        answers = self._learner.answer(items)
        items = items[: len(answers)]
        self._records, self._unsaved = self._records + len(items), True
        self._settle()
        self._reader.note_unused_keys(items)
        self._count_bad(answers)
        output = memoryview(_rendered(answers, items, self._learner.keep))
        while (output := self._pipes.write(output)) and not self._pipes.stopping:
            self._save_if_due()

    def _count_bad(self, answers: list[Answer]) -> None:
        for answer in answers if str in map(type, answers) else answers[-1:]:
            if not isinstance(answer, str):
                self._bad_run = 0
                continue
            self._first_reason = self._first_reason if self._bad_run else answer
            self._bad_run += 1
            if self._bad_run > self._longest_run:
                self._longest_run, self._main_reason = self._bad_run, self._first_reason
            if self._bad_run in _REPORTED_RUNS:
                run = count_of(self._bad_run, "record")
                _log.warning("%s in a row were bad. The first: %s", run, self._first_reason)

    def _save_if_due(self) -> None:
        # A first save before any record would leave a model behind a stream of bad ones.
        if self._records and (start := time.monotonic()) >= self._next_save:
            try:
                self.save()
            except StorageError as error:  # A full disk may empty; the model is safe in memory.
                _log.warning("%s Trying again soon.", error)
            spent = time.monotonic() - start
            self._next_save = start + max(_SAVE_SECONDS, spent / _SAVING_SHARE)


def _rendered(answers: list[Answer], items: list[Parsed], keep: Sequence[str]) -> bytes:
    if not keep and str not in map(type, answers):
        return _encode_lines(map(_Prediction, answers))  # type: ignore[arg-type]
    rows: list[dict[str, Any]] = [
        {"prediction": None, "error": answer} if isinstance(answer, str) else {"prediction": answer}
        for answer in answers
    ]
    columns = columns_of([{} if isinstance(item, str) else item for item in items], keep)
    for name in keep:
        for row, value in zip(rows, columns[name], strict=True):
            row[name] = value
    return _encode_lines(rows)

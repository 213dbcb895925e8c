"""The loop of `streamreg stream`: read what has arrived, answer it, and now and then save."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import msgspec

from streamreg import storage
from streamreg.errors import StorageError, UsageError
from streamreg.model.overwrite import owning
from streamreg.model.summary import count_of, figures_line
from streamreg.online.lines import Lines, Parsed, Parser
from streamreg.online.pipes import Pipes
from streamreg.online.responder import Answer, Responder
from streamreg.sources.records import columns_of

_SAVE_SECONDS = 2.0
_SAVING_SHARE = 0.1  # Of the time, at most: a large model is saved less often.
_FEWEST_BYTES, _MOST_BYTES, _BATCH_SECONDS = 1 << 12, 1 << 19, 0.25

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
        if resuming:
            _log.info("Resuming %s after %s.", model, count_of(learner.rows, "row"))
        stream = _Stream(learner, pipes, model, unsaved=not resuming)
        try:
            with suppress(BrokenPipeError):
                stream.run()
        except StorageError:
            stream.save()
            raise
        stream.save()
        stream.report()


class _Stream:
    def __init__(self, learner: Responder, pipes: Pipes, model: str | None, unsaved: bool) -> None:
        self._learner, self._pipes, self._model, self._unsaved = learner, pipes, model, unsaved
        self._lines, self._parser = Lines(learner.settings.encoding), Parser(learner.settings)
        self._settled = False  # Whether the parser knows the learner's columns.
        self._next_save = time.monotonic() + _SAVE_SECONDS
        self._records, self._before = 0, (learner.rows, learner.rows_skipped)

    def run(self) -> None:
        data, size = None, _FEWEST_BYTES
        while data != b"" and not self._pipes.stopping:
            if (data := self._pipes.read(size)) is not None:
                start = time.monotonic()
                self._respond(self._parse(data))
                # Large batches are cheaper, but saves and signals must wait for their end.
                quick = time.monotonic() - start < _BATCH_SECONDS
                size = min(2 * size, _MOST_BYTES) if quick else max(size // 2, _FEWEST_BYTES)
            self._save_if_due()

    def save(self) -> None:
        if self._model and self._unsaved:
            self._learner.save(self._model)
            self._unsaved = False

    def report(self) -> None:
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

    def _parse(self, data: bytes) -> list[Parsed]:
        learner, parser = self._learner, self._parser
        if not self._settled and learner.columns:
            parser.expect([*learner.columns, *learner.keep])
            self._settled = True
        had_header = parser.columns is not None
        items = parser.parse(self._lines.cut(data))
        if parser.columns is not None and not had_header:
            learner.check_header(parser.columns)
        return items

    def _respond(self, items: list[Parsed]) -> None:
        if not items:
            return
        answers = self._learner.answer(items)
        self._records, self._unsaved = self._records + len(items), True
        output = memoryview(_rendered(answers, items, self._learner.keep))
        while (output := self._pipes.write(output)) and not self._pipes.stopping:
            self._save_if_due()

    def _save_if_due(self) -> None:
        if (start := time.monotonic()) >= self._next_save:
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

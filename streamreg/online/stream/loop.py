"""The loop of `streamreg stream`: read what has arrived, answer it, and now and then save."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from streamreg import storage
from streamreg.errors import DataError, StorageError, UsageError
from streamreg.model.formatting import count_of, figures_line
from streamreg.online.live import LiveModel
from streamreg.online.saving import resume
from streamreg.online.stream.output import Output
from streamreg.online.stream.pipes import Pipes
from streamreg.online.stream.responder import Answer, Responder
from streamreg.online.stream.saver import Saver
from streamreg.online.stream.status import MetricsFile, StatusLine
from streamreg.passes.budget import keep_freed_memory
from streamreg.sources.base import Kind
from streamreg.sources.text.delimited_lines import Parsed
from streamreg.sources.text.lines import LineReader

_FEWEST_BYTES, _MOST_BYTES, _BATCH_SECONDS = 1 << 12, 1 << 19, 0.25
_REPORTED_RUNS = frozenset(10**power for power in range(2, 13))  # Of bad records in a row.

_log = logging.getLogger("streamreg")


def serve(
    model: str | None, keep: Sequence[str], metrics: str | None, settings: Mapping[str, Any]
) -> None:
    """Answer standard input's records until it ends, the output closes, or a signal comes."""
    keep_freed_memory()
    pipes = Pipes()
    with pipes.catching_signals(), ExitStack() as stack:
        saver = stack.enter_context(Saver.owning(model)) if model else None
        resuming = model is not None and storage.exists(model)
        live = resume.load(model, settings) if model and resuming else LiveModel.start(settings)
        if live.settings.target is None:
            raise UsageError("Name the column to predict with target.", "target")
        stream = _Stream(live, keep, pipes, saver)
        if metrics:
            stream.metrics = MetricsFile(live, metrics, model)
        if saver:
            saver.prepare()
        if resuming:
            _log.info("Resuming %s after %s.", model, _progress(live))
        if StatusLine.is_possible():
            stream.status = StatusLine(live)
            stack.enter_context(stream.status.shown())
        try:
            with suppress(BrokenPipeError):
                stream.run()
        except StorageError:
            stream.finish()
            raise
        stream.finish()
        stream.report()


def _progress(live: LiveModel) -> str:
    rows, counts = count_of(live.rows, "row"), live.counts
    if not live.settings.id:
        return rows
    return f"{count_of(counts['records'], 'line')}, with {rows} learned and {counts['held']:,} held"


class _Stream:
    metrics: MetricsFile | None = None
    status: StatusLine | None = None

    def __init__(
        self, live: LiveModel, keep: Sequence[str], pipes: Pipes, saver: Saver | None
    ) -> None:
        self._live, self._pipes, self._saver = live, pipes, saver
        self._reader, self._output = LineReader(live.settings), Output(live.settings, keep)
        self._responder = Responder(live, keep)
        self._knows_columns = False  # Whether the reader has been told the learner's columns.
        self._records, self._before = 0, self._totals
        self._bad_run, self._first_reason = 0, ""  # Of the bad records since the last good one.
        self._longest_run, self._main_reason = 0, ""
        self._tell_columns()

    def run(self) -> None:
        data, size = None, _FEWEST_BYTES
        while data != b"" and not (self._pipes.stopping or self._fault):
            if (data := self._pipes.read(size)) is not None:
                start = time.monotonic()
                self._respond(self._parse(data))
                # Large batches are cheaper, but saves and signals must wait for their end.
                quick = time.monotonic() - start < _BATCH_SECONDS
                size = min(2 * size, _MOST_BYTES) if quick else max(size // 2, _FEWEST_BYTES)
            self._do_chores()

    def finish(self) -> None:
        if self.metrics:
            self.metrics.update(final=True)
        if self._saver and not self._is_all_bad:
            self._saver.save(self._live)

    def report(self) -> None:
        """Sum up, and raise the error that the stream ends with, if there is one."""
        live = self._live
        new = {name: total - self._before[name] for name, total in self._totals.items()}
        learned, bad = new["rows"], new["bad"]
        if live.settings.id:
            others = f"{live.counts['held']:,} held, {new['expired']:,} expired"
            others += f", {count_of(new['unmatched'], 'label')} unmatched"
            others += f", {new['repeated']:,} repeated" if new["repeated"] else ""
        else:
            others = f"{self._records - learned - bad:,} only predicted"
        counts = f"{learned:,} learned, {others}, {bad:,} bad"
        _log.info("%s: %s.", count_of(self._records, "record"), counts)
        if learned:
            _log.info("Predicting before learning: %s.", figures_line(live.figures[0]))
        elif self._records > bad + new["unmatched"]:
            _log.info("No record had the target, %r.", live.settings.target)
        if self._fault:
            raise self._fault
        if self._is_all_bad:
            raise DataError(
                f"Every record was bad, so nothing was learned. The first: {self._first_reason}"
            )
        if self._main_reason:
            _log.warning("One of the bad records: %s", self._main_reason)
        self._reader.csv.note_total()

    @property
    def _totals(self) -> dict[str, int]:
        return self._live.counts | {"rows": self._live.rows}

    @property
    def _fault(self) -> DataError | None:
        return self._responder.fault or self._reader.csv.fault

    @property
    def _is_all_bad(self) -> bool:
        return 0 < self._records == self._bad_run

    def _tell_columns(self) -> None:
        if not self._knows_columns and (columns := self._responder.columns):
            numbers = [name for name, kind in columns.items() if kind is Kind.NUMBER]
            self._reader.expect([*columns, *self._output.kept], numbers)
            self._knows_columns = True

    def _parse(self, data: bytes) -> list[Parsed]:
        reader, had_header = self._reader, self._reader.csv.columns is not None
        items = reader.read(data)
        if reader.csv.columns is not None and not had_header:
            self._responder.check_header(reader.csv.columns)
        self._responder.notation = reader.notation
        return items

    def _respond(self, items: list[Parsed]) -> None:
        if not items:
            return
        answers = self._responder.answer(items)
        items = items[: len(answers)] if self._responder.fault else items
        self._records += len(items)
        if self._saver:
            self._saver.unsaved = True
        self._tell_columns()
        self._reader.note_other_keys(items)
        are_numbers = {*map(type, answers)} == {float}
        self._count_bad(answers[-1:] if are_numbers else answers)
        output = memoryview(self._output.lines(answers, items, are_numbers))
        if self.status:
            self.status.make_way()
        while (output := self._pipes.write(output)) and not self._pipes.stopping:
            self._do_chores()

    def _count_bad(self, answers: list[Answer]) -> None:
        for answer in answers:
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

    def _do_chores(self) -> None:
        # A first save before any good record would leave a model behind a stream of bad ones.
        if self._saver and self._records > self._bad_run:
            self._saver.save_if_due(self._live)
        if self.metrics:
            self.metrics.update()
        if self.status:
            self.status.update()

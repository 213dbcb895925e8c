"""What a running stream says of itself: lines in a file, and a status line on a terminal."""

import datetime as dt
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from streamreg import storage
from streamreg.errors import StorageError, UsageError
from streamreg.families import family_for
from streamreg.online.live import LiveModel

_METRICS_SECONDS, _STATUS_SECONDS = 2.0, 0.5
_ERASE = "\r\x1b[K"

_log = logging.getLogger("streamreg")


class _Periodic:
    """A report that is due every so many seconds, with the rate of records since the last."""

    def __init__(self, live: LiveModel, seconds: float) -> None:
        self._live, self._seconds = live, seconds
        self._then, self._records = time.monotonic(), live.counts["records"]

    @property
    def _is_due(self) -> bool:
        return time.monotonic() >= self._then + self._seconds

    def _figures(self) -> dict[str, Any]:
        now, counts = time.monotonic(), self._live.counts
        rate = (counts["records"] - self._records) / max(now - self._then, 1e-6)
        self._then, self._records = now, counts["records"]
        return {
            "rows": self._live.rows,
            **counts,
            "rate": round(rate, 1),
            **self._live.metrics,
        }


class MetricsFile(_Periodic):
    """It is opened for each write, so it may be rotated or removed at any time."""

    def __init__(self, live: LiveModel, path: str, model: str | None) -> None:
        super().__init__(live, _METRICS_SECONDS)
        self._path, self._reported, self._failing = path, live.rows, False
        self._start = self._then, self._records
        if storage.is_remote(path):
            raise UsageError("The metrics file must be local, so that lines can be added to it.")
        own = [model, storage.renamed(model, ".json", ".state")] if model else []
        if _real(path) in map(_real, own):
            raise UsageError(f"{path} is the model's file. Choose another for the metrics.")
        storage.refuse_overwrite(path, [f"/dev/fd/{sys.stdin.fileno()}"])
        self._append(b"")

    def update(self, final: bool = False) -> None:
        """Write a line for each new alarm, and then one more if it is due."""
        alarms = [row for row in self._live.ledger.drifts if row > self._reported]
        is_due = final or self._is_due
        if not (alarms or is_due):
            return
        if final:  # Its rate is that of the whole run.
            self._then, self._records = self._start
        now = dt.datetime.now(dt.UTC).isoformat(timespec="milliseconds")
        line = {"time": now, **self._figures(), "drift": False}
        lines = [line | {"rows": row, "drift": True} for row in alarms] + [line] * is_due
        self._reported = line["rows"]
        try:
            self._append(msgspec.json.Encoder().encode_lines(lines))
            self._failing = False
        except (StorageError, BrokenPipeError) as error:  # The answers matter more.
            if not self._failing:
                _log.warning("%s The stream goes on without its metrics for now.", error)
            self._failing = True

    def _append(self, content: bytes) -> None:
        path = storage.local_path(self._path)
        with storage.storage_errors(f"write {self._path}"):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "ab") as file:
                file.write(content)


class StatusLine(_Periodic):
    def __init__(self, live: LiveModel) -> None:
        super().__init__(live, _STATUS_SECONDS)
        self._metric = family_for(live.settings).headline[0]
        self._shares_screen, self._is_shown = sys.stdout.isatty(), False

    @staticmethod
    def is_possible() -> bool:
        """Not while records are being typed at the terminal, as it would write over them."""
        is_capable = os.environ.get("TERM") != "dumb" and sys.stderr.isatty()
        return is_capable and not sys.stdin.isatty()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Within the block, a note in the log takes the line's place."""
        _log.addFilter(self._erase)
        try:
            yield
        finally:
            _log.removeFilter(self._erase)
            self._erase()

    def make_way(self) -> None:
        """Erase the line before answers are written, if they go to the terminal too."""
        if self._shares_screen:
            self._erase()

    def update(self) -> None:
        if self._is_due:
            with suppress(OSError):
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                self._write(_ERASE + self._text()[: width - 1], is_shown=True)

    def _text(self) -> str:
        figures, drifts = self._figures(), self._live.ledger.drifts
        parts = [f"{figures['rows']:,} learned", f"{figures['rate']:,.0f}/s"]
        if (overall := figures.get(self._metric)) is not None:
            recent = figures[f"recent_{self._metric}"]
            parts.append(f"{self._metric} {overall:.4g}, lately {recent:.4g}")
        parts += [f"drift at {row:,}" for row in drifts[-1:]]
        counted = ("held", "expired", "unmatched", "bad")
        return " | ".join([*parts, *(f"{figures[n]:,} {n}" for n in counted if figures[n])])

    def _erase(self, *ignored: object) -> bool:
        if self._is_shown:
            self._write(_ERASE, is_shown=False)
        return True  # As a filter, it lets every note through.

    def _write(self, text: str, is_shown: bool) -> None:
        self._is_shown = is_shown
        with suppress(OSError):  # The terminal may have gone.
            print(text, end="", file=sys.stderr, flush=True)


def _real(path: str) -> str:
    return os.path.realpath(storage.local_path(path))

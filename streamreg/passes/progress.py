"""Progress of long work: a bar if standard error is a terminal, or else lines in the log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_QUIET_SECONDS = 0.5  # A shorter pass gets no bar.
_LOG_SECONDS = 5.0  # The wait for the first line. It grows with the time spent, up to a minute.

_log = logging.getLogger("streamreg")


class Progress:
    """One for all of a command's passes, so that many short ones are logged like a long one."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._next_line = self._began + _LOG_SECONDS

    @contextmanager
    def of_pass(
        self, label: str, expected_rows: Callable[[], int]
    ) -> Iterator[Callable[[int], None]]:
        """Gives a function that any thread may call with the rows that it has just read."""
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        began, lock, done = time.monotonic(), threading.Lock(), 0
        expected = cache(expected_rows)  # It may be costly, so it is called only when shown.
        bar: Any = None

        def advance(rows: int) -> None:
            nonlocal bar, done
            with lock:
                done += rows
                elapsed = time.monotonic() - began
                if not on_terminal:
                    self._log_if_due(label, done, expected)
                elif elapsed > _QUIET_SECONDS:
                    if bar is None:
                        bar = shown.enter_context(_bar())
                        bar.add_task(label, total=expected(), speed="")
                    speed = f"{done / elapsed:,.0f} rows/s"
                    bar.update(bar.task_ids[0], completed=done, speed=speed)

        with ExitStack() as shown:
            yield advance

    def _log_if_due(self, label: str, done: int, expected: Callable[[], int]) -> None:
        now = time.monotonic()
        if now >= self._next_line and _log.isEnabledFor(logging.INFO):
            self._next_line = now + min(60.0, max(_LOG_SECONDS, (now - self._began) / 4))
            _log.info("%s: %s of about %s rows.", label, f"{done:,}", f"{max(done, expected()):,}")


def _bar() -> Any:
    from rich import progress as columns
    from rich.console import Console

    return columns.Progress(
        columns.TextColumn("{task.description}", markup=False),
        columns.BarColumn(),
        columns.TextColumn("{task.completed:,.0f} rows, {task.fields[speed]},"),
        columns.TimeRemainingColumn(),
        columns.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )

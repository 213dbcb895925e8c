"""A progress bar on standard error, for passes that take a while on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_QUIET_SECONDS = 0.5


@contextmanager
def progress(
    label: str, expected_rows: Callable[[], int | None]
) -> Iterator[Callable[[int], None]]:
    """Gives a function that any thread may call with the rows that it has just read."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda rows: None
        return
    began, lock, done = time.monotonic(), threading.Lock(), 0
    bar: Any = None

    def advance(rows: int) -> None:
        nonlocal bar, done
        with lock:
            done += rows
            elapsed = time.monotonic() - began
            if bar is None and elapsed > _QUIET_SECONDS:
                bar = shown.enter_context(_bar())
                bar.add_task(label, total=expected_rows(), speed="")
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, speed=f"{done / elapsed:,.0f} rows/s")

    with ExitStack() as shown:
        yield advance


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

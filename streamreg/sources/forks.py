"""A fork copies the readers' thread pools without their threads, so using them would hang."""

import os

from streamreg.errors import UsageError

_reading_process: int | None = None


def refuse_forked_child() -> None:
    """Call this before reading data. It raises if this process was forked from one that had."""
    global _reading_process
    if _reading_process not in (None, os.getpid()):
        raise UsageError(
            "This process was forked from one in which streamreg had read data, so it lacks the "
            "threads that reading needs. Start it with spawn instead, as in "
            'multiprocessing.get_context("spawn").'
        )
    _reading_process = os.getpid()

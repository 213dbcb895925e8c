"""The `streamreg` command. Results go to standard output, notes and errors to standard error.

A command imports the rest of the package inside its function, so that --help is quick: it loads
neither numba nor polars.
"""

import argparse
import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack

from streamreg.cli.parser import build_parser
from streamreg.errors import StreamregError, printable

_log = logging.getLogger("streamreg")


def main(arguments: Sequence[str] | None = None) -> int:
    # Importing the libraries makes a million lasting objects. Searching those for cycles, as they
    # are made and again at exit, would be a fifth of a small command's time.
    if arguments is None:
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack R², or a column's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if arguments is None else arguments
    options = build_parser(words).parse_args(words)
    threads = getattr(options, "threads", "")
    if threads.isascii() and threads.isdigit() and int(threads):
        os.environ["POLARS_MAX_THREADS"] = threads  # Read once, when polars is imported.
    with ExitStack() as undo:
        _log.addHandler(notes := _Notes(sys.stderr))
        undo.callback(_log.removeHandler, notes)
        _log.setLevel(logging.INFO)
        if threading.current_thread() is threading.main_thread():  # No other may handle signals.
            # Ending as on Ctrl-C lets drafts and temporary files be removed.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGTERM, previous)
        return _status_of(options)


def _status_of(options: argparse.Namespace) -> int:
    """Run a command, and turn each way that it can end into a message and an exit status."""
    try:
        status: int = options.command(options) or 0
        sys.stdout.flush()
        return status
    except StreamregError as error:
        _log.error("error: %s", error)
        return error.status
    except MemoryError:
        _log.error("error: Out of memory. Use fewer terms or threads, or a descent solver.")
        return 1
    except BrokenPipeError:  # The program that was reading, such as head, has stopped.
        _abandon_stdout()
        return 0
    except OSError as error:  # Files have their own messages, so this is a standard stream.
        _log.error("error: %s", error)
        _abandon_stdout()
        return 1
    except KeyboardInterrupt:
        _log.error("Interrupted.")
        return 130


def _abandon_stdout() -> None:
    """Python would flush it again at exit, and fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Notes(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, f"streamreg: {record.getMessage()}".split("\n")))

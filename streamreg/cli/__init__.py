"""The `streamreg` command. Results go to standard output, notes and errors to standard error."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from streamreg.cli.parser import build_parser
from streamreg.errors import StreamregError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    # Importing the libraries makes a million lasting objects. Searching those for cycles, as they
    # are made and again at exit, would be a fifth of a small command's time.
    if arguments is None:
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack R², or a column's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    log, notes = logging.getLogger("streamreg"), _Notes(sys.stderr)
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    # Ending as on Ctrl-C lets drafts and temporary files be removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    if str(getattr(options, "threads", "")).isdigit() and int(options.threads):
        os.environ["POLARS_MAX_THREADS"] = options.threads  # Read once, when polars is imported.
    try:
        status: int = options.command(options) or 0
        sys.stdout.flush()
        return status
    except StreamregError as error:
        log.error("error: %s", error)
        return error.status
    except MemoryError:
        log.error("error: Out of memory. Use fewer terms or threads, or a descent solver.")
        return 1
    except BrokenPipeError:  # The reader has seen enough. Keep Python from flushing again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:  # Files have their own messages, so this is a standard stream.
        log.error("error: %s", error)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return 130
    finally:
        log.removeHandler(notes)
        signal.signal(signal.SIGTERM, previous)


class _Notes(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, f"streamreg: {record.getMessage()}".split("\n")))

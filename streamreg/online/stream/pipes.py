"""Standard input and output, in a process that must stop at a clean moment when asked to."""

import fcntl
import os
import select
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamreg.storage import storage_errors

_READ_BYTES = 1 << 20
_GLANCE_SECONDS = 0.1  # How soon a wait notices a signal.


class Pipes:
    """A signal only sets `stopping`, so that no record is left half learned."""

    def __init__(self) -> None:
        self._input, self._output = sys.stdin.fileno(), sys.stdout.fileno()
        self.stopping = False
        # A pipe that is ready takes this much without blocking, and a file takes any amount.
        is_file = stat.S_ISREG(os.fstat(self._output).st_mode)
        self._write_bytes = None if is_file else select.PIPE_BUF
        with suppress(OSError, AttributeError):  # The usual 64 KB would make batches too small.
            fcntl.fcntl(self._input, fcntl.F_SETPIPE_SZ, _READ_BYTES)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def stop(*ignored: object) -> None:
            self.stopping = True

        wanted = [signal.SIGTERM, signal.SIGINT]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
            wanted.append(signal.SIGHUP)
        previous = {number: signal.signal(number, stop) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def read(self, size: int) -> bytes | None:
        """Whatever has arrived: None if nothing has for a moment, and no bytes at the end."""
        with storage_errors("read standard input"):
            ready = select.select([self._input], [], [], _GLANCE_SECONDS)[0]
            return os.read(self._input, min(size, _READ_BYTES)) if ready else None

    def write(self, data: memoryview) -> memoryview:
        """Write as much as the reader takes within a moment, and return the rest."""
        with storage_errors("write standard output"):
            while data and select.select([], [self._output], [], _GLANCE_SECONDS)[1]:
                data = data[os.write(self._output, data[: self._write_bytes]) :]
        return data

"""The `memory` setting: what a command may hold, and so how many pieces may be in flight.

The program takes a fixed part of the budget, and the fit states what it needs for its terms.
Pieces get the rest, each at the size of the largest that the pass has measured so far.
"""

import ctypes
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import UsageError
from streamreg.passes.accumulators.base import Accumulator
from streamreg.sources.base import Chunk, Kind, Reading
from streamreg.terms.levels import Levels
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import Rows

_PROGRAM_BYTES = 300 * 10**6  # Python, the libraries and the compiled kernels.
_LEAST_BYTES = 440 * 10**6  # What any command needs: the program and one small piece.
_LEAST_DEFAULT = 512 * 10**6
_READER_BYTES = 2**25  # Such as a block of text while it is parsed.
_COLUMN_BYTES = 26 * 10**5  # A decoder's page and dictionary.
_LARGE_BYTES = 10**8  # A fit that needs this much hands freed memory back between passes.
_BAND_BYTES = 2**26  # However small the budget, some columns are decoded together.
_UNMEASURED_BYTES = 2**30  # What a piece is taken to hold until a chunk has been measured.


class BudgetError(UsageError):
    """Too little memory. It ends every fit that is being run, and not only the one at fault.

    Otherwise the passes that a checkpoint records would depend on the budget.
    """


class Need(NamedTuple):
    """What a plan holds besides pieces, as far as its pass has shown."""

    size: int
    what: str
    remedy: str = ""


class Budget:
    def __init__(self, memory: str | None) -> None:
        self.size = max(allowed_bytes() // 2, _LEAST_DEFAULT) if memory is None else parse(memory)
        self._stated = memory or f"{self.size / 1e9:.2g}GB by default"
        self._reserved = 0
        self.reserve([Need(0, "Any command")])

    @property
    def per_reader(self) -> int:
        """For `Reading.memory`. It is a power of two, so that like budgets cut the same pieces."""
        quarter = (self.size - _PROGRAM_BYTES) // 4
        return min(1 << quarter.bit_length() - 1, Reading.memory)

    @property
    def for_pieces(self) -> int:
        return self.size - _PROGRAM_BYTES - self._reserved

    def reserve(self, needs: Sequence[Need]) -> None:
        """Set this much aside for the rest of the command, or refuse it."""
        total = sum(need.size for need in needs)
        if _LEAST_BYTES + total > self.size:
            largest, enough = max(needs), _rounded_up(_LEAST_BYTES + total)
            others = ", with the other fits," if len(needs) > 1 else ""
            raise BudgetError(
                f"{largest.what}{others} needs at least {enough} of memory, and memory is "
                f"{self._stated}. Raise memory{largest.remedy}.",
                "memory",
            )
        self._reserved = max(self._reserved, total)

    def trim(self) -> None:
        """In a large fit, return the memory that glibc holds free to the system.

        Otherwise the vectors that a solver has freed would add to a pass's peak, and the reverse.
        """
        if self._reserved >= _LARGE_BYTES and sys.platform == "linux":
            with suppress(AttributeError):  # Other C libraries have no such call.
                ctypes.CDLL(None).malloc_trim(0)


class Gauge:
    """Measures the pieces of one pass, from any of its threads."""

    def __init__(
        self, budget: Budget, needs: Sequence[Callable[[], Need]] = (), columns: int = 0
    ) -> None:
        self._budget, self._needs = budget, needs
        decoders = min(_COLUMN_BYTES * columns, max(budget.per_reader, _BAND_BYTES))
        self._reader = _READER_BYTES + decoders
        self._arrow_before = pa.total_allocated_bytes()
        self._piece, self._in_flight = 0, 1
        self._lock = threading.Lock()
        self.measured = threading.Event()

    def check(self) -> None:
        """Refuse to go on if the levels found so far are too many."""
        with self._lock:
            self._budget.reserve([need() for need in self._needs])

    def threads(self, wanted: int) -> int:
        """As many as there is room for, with a reader each: a thread keeps the memory it freed."""
        return max(1, min(wanted, self._budget.for_pieces // self._reader))

    def backlog(self, prepared: Any, wanted: int) -> int:
        """How many prepared chunks like this one may wait for their turn in each piece."""
        return max(1, min(wanted, self._budget.per_reader // (8 * size_of(prepared) + 1)))

    def measure(self, chunk: Chunk | Rows, parts: Any, prepared: Any, backlog: int) -> None:
        """A piece holds its reader, accumulators and backlog, and three chunks.

        One chunk is in use, one is its encoded copy, and one is being read. Accumulators count
        twice, as they are copied when they grow. A reader is charged its usual size, or its share
        of what Arrow has allocated if that is more, as with a file's giant pages.
        """
        waiting = (self.backlog(prepared, backlog) + 2) * size_of(prepared)
        arrow = (pa.total_allocated_bytes() - self._arrow_before) // self._in_flight
        size = max(self._reader, arrow) + 3 * size_of(chunk) + 2 * size_of(parts) + waiting
        with self._lock:
            self._piece = max(self._piece, size)
        self.measured.set()

    def admits(self, in_flight: int) -> bool:
        """Whether another piece may start. When in doubt, it waits for the first measurement."""
        wanted = in_flight + 1
        if in_flight and wanted * _UNMEASURED_BYTES > self._budget.for_pieces:
            self.measured.wait()
        if in_flight and wanted * self._piece > self._budget.for_pieces:
            return False
        self._in_flight = wanted
        return True


def size_of(value: Any) -> int:
    """The bytes of the arrays in a chunk, rows, an accumulator or a collection of them."""
    match value:
        case np.ndarray() | int() | float() | None:  # The commonest, which skip the slower tests.
            return int(getattr(value, "nbytes", 0))
        case Chunk():
            return sum(
                8 * value.rows if kind in (Kind.NUMBER, Kind.SINGLE) else size_of(column)
                for (_, kind), column in value.columns.items()
            )
        case Rows():  # Identities count once, made yet or not: a spool cuts its runs by size.
            return size_of(vars(value) | {"identities": None, "identity": None}) + 8 * len(value)
        case Accumulator():
            return size_of(vars(value))
        case Numbers():
            return 8 * len(value) * value.rows
        case Levels():
            return size_of(value.index)
        case Mapping():
            return sum(map(size_of, value.values()))
        case list() | tuple():
            return sum(map(size_of, value))
        case bytes():
            return len(value)
        case pl.DataFrame():
            return int(value.estimated_size())
    return int(getattr(value, "nbytes", 0))


def parse(memory: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([KMGT])(i?)B?", memory.strip(), re.IGNORECASE)
    if not found:
        raise UsageError(
            f"memory cannot be {memory!r}. Give a size with its unit, such as 2GB or 800MB.",
            "memory",
        )
    number, prefix, binary = found.groups()
    unit: int = (1024 if binary else 1000) ** ("KMGT".index(prefix.upper()) + 1)
    return round(Decimal(number) * unit)


def _rounded_up(size: int) -> str:
    if size < 10**9:
        return f"{10 * math.ceil(size / 10**7)}MB"
    return f"{math.ceil(size / 10**8) / 10:g}GB"


@cache
def keep_freed_memory() -> None:
    """Let a chunk's arrays reuse the memory of the last one's, which saves a quarter of a pass.

    glibc hands free memory back to the system once it has twice the largest block yet freed. So
    this frees a large block, once for the process.
    """
    np.empty(8 << 20, np.uint8)


@cache
def allowed_bytes() -> int:
    """The machine's memory, or less if a control group, such as a container's, has a limit."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return 1024 * kilobytes.value
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_limits(membership: Path, mount: Path) -> Iterator[int]:
    """The limits of the process's control group and of those above it, in version 2 or 1."""
    files = {"": (mount, "memory.max"), "memory": (mount / "memory", "memory.limit_in_bytes")}
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in files:
            (root, name), group = files[controller], PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # It has no such file, or the file says "max".
                    yield int((root / folder / name).read_text())

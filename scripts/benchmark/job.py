"""What a contender is given, and what it hands back."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# What a contender found or what was measured of it: `coef`, `seconds`, `peak_mb` and the like.
Facts = dict[str, Any]


@dataclass
class Job:
    path: str
    rows: int
    target: str
    numbers: list[str]
    categories: list[str]
    settings: dict[str, Any]  # the model to fit, in streamreg's words; peers translate it
    scratch: str = ""  # an empty folder
    timing: Facts = field(default_factory=dict)

    @property
    def features(self) -> list[str]:
        return self.numbers + self.categories

    @property
    def columns(self) -> list[str]:
        return [*self.features, self.target]

    @property
    def request(self) -> dict[str, Any]:
        """All of streamreg's settings for this job."""
        return {"target": self.target, "features": self.features, **self.settings}

    def output(self, name: str) -> str:
        return str(Path(self.scratch, name))

    def slopes(self, values: Iterable[float]) -> Facts:
        """A peer's result, from coefficients that begin with those of the numeric columns."""
        return {"coef": dict(zip(self.numbers, map(float, values), strict=False))}

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Time only this block. A contender that does not call this is timed as a whole."""
        held, start = memory_mb("VmRSS"), time.perf_counter()
        yield
        seconds, peak = time.perf_counter() - start, memory_mb("VmHWM")
        self.timing = self.timing or {"seconds": seconds, "peak_mb": peak, "added_mb": peak - held}


def memory_mb(name: str) -> float:
    """A figure from Linux's own account of this process; `ru_maxrss` can be the parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024

"""Timing several functions in one process, on large data and on 100 rows of the same recipe.

A fresh process for each would take far longer than the work itself.
"""

import importlib
import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from .child import run
from .data.recipes import Recipe
from .data.writers import Writer
from .job import Facts, Job

SMALL_ROWS, SMALL_COLUMNS = 100, 10
# The most runs of a function, and the seconds after which no other is begun.
_REPEATS = {"small": (15, 0.3), "large": (3, 1.0)}


def in_both_sizes(suffix: str, write: Writer) -> Writer:
    """A folder with the files large and small."""

    def write_both(recipe: Recipe, rows: int, path: Path) -> None:
        path.mkdir()
        write(recipe, rows, path / f"large.{suffix}")
        write(recipe, SMALL_ROWS, path / f"small.{suffix}")

    return write_both


def compare(job: Job, large: Mapping[str, str], small: Mapping[str, str]) -> Facts:
    """Each size's seconds, for its functions by label. Other facts are the first large one's."""
    results: dict[str, dict[str, Facts]] = {"large": {}, "small": {}}
    for label in large | small:  # The first is done before any other can add to the peak memory.
        for size, functions in (("small", small), ("large", large)):
            if label in functions:
                results[size][label] = _median(functions[label], job, size)
    first = next(iter(results["large"].values()))
    job.timing = {name: first[name] for name in ("seconds", "peak_mb", "added_mb")}
    return first | {
        size: {label: facts["seconds"] for label, facts in own.items()}
        for size, own in results.items()
    }


def _median(function: str, job: Job, size: str) -> Facts:
    module, name = function.rsplit(".", 1)
    contender = getattr(importlib.import_module(f".{module}", __package__), name)
    (path,) = Path(job.path).glob(f"{size}.*")
    sized = asdict(job) | {"path": str(path)}
    if size == "small":
        sized |= {"rows": SMALL_ROWS, "numbers": job.numbers[:SMALL_COLUMNS]}
        run(contender, sized, {})  # This loads the code, for the large runs too.
    most, allowance = _REPEATS[size]
    runs, start = [], time.perf_counter()
    while len(runs) < most and time.perf_counter() - start < allowance:
        runs.append(run(contender, sized, {}))
    return runs[0] | {"seconds": statistics.median(facts["seconds"] for facts in runs)}

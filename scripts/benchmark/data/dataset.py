"""A data set's description, and the folder where its files are made once and kept."""

import os
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..job import Job
from .recipes import Recipe
from .writers import Writer, parquet

TINY_ROWS = 2_000
WARM_UP_COLUMNS = 400  # Enough for a wide fit to make its imports, as the peers have by then.


@dataclass(frozen=True)
class Dataset:
    file: str  # the number of rows is added to it: tall.parquet is kept as tall-10000000.parquet
    rows: int
    recipe: Recipe
    numbers: tuple[str, ...]
    write: Writer = field(default_factory=parquet)
    categories: tuple[str, ...] = ()
    target: str = "y"

    def but(self, **changes: Any) -> "Dataset":
        return replace(self, **changes)


@dataclass(frozen=True)
class Store:
    folder: Path
    scale: float

    def job(self, data: Dataset, settings: Mapping[str, Any]) -> Job:
        fewest = min(data.rows, max(TINY_ROWS, 2 * len(data.numbers)))
        return self._job(data, max(round(data.rows * self.scale), fewest), settings)

    def warm_up(self, data: Dataset, settings: Mapping[str, Any]) -> Job:
        """The same job, so small that nearly all of its time is start-up."""
        narrow = data.but(numbers=data.numbers[:WARM_UP_COLUMNS])
        return self._job(narrow, min(data.rows, TINY_ROWS), settings)

    def _job(self, data: Dataset, rows: int, settings: Mapping[str, Any]) -> Job:
        stem, dot, suffix = data.file.partition(".")
        path = self.folder / f"{stem}-{rows}{dot}{suffix}"
        if not path.exists():
            _generate(data, rows, path)
        return Job(str(path), rows, data.target, [*data.numbers], [*data.categories], {**settings})


def _generate(data: Dataset, rows: int, path: Path) -> None:
    print(f"Generating {path}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        unfinished = Path(folder, path.name)
        data.write(data.recipe, rows, unfinished)
        unfinished.rename(path)
    os.sync()  # or the write-back would compete with the first cases


def read_into_page_cache(path: Path) -> None:
    """Otherwise the first contender would pay for the disk, and the others would not."""
    with open(os.devnull, "wb") as nowhere:
        for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
            with file.open("rb") as source:
                while os.sendfile(nowhere.fileno(), source.fileno(), None, 1 << 30):
                    pass

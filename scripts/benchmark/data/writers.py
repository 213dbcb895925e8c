"""Writers: each stores a recipe's rows at a path, in one format and layout."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from .recipes import Recipe

Writer = Callable[[Recipe, int, Path], None]


def parquet(group_rows: int = 1024 * 1024) -> Writer:
    """As pyarrow writes by default, with snappy."""

    def write(recipe: Recipe, rows: int, path: Path) -> None:
        groups = (table.to_arrow() for table in _regrouped(recipe(rows), group_rows))
        first = next(groups)
        with pq.ParquetWriter(path, first.schema) as writer:
            for group in chain([first], groups):
                writer.write_table(group, row_group_size=group_rows)

    return write


def polars_parquet(recipe: Recipe, rows: int, path: Path) -> None:
    """As polars writes by default, with zstd."""
    pl.concat(recipe(rows)).write_parquet(path)


def one_row_group(recipe: Recipe, rows: int, path: Path) -> None:
    # pyarrow would cap a row group at 64Mi rows.
    table = pl.concat(recipe(rows), rechunk=True)
    table.write_parquet(path, compression="snappy", row_group_size=rows)
    assert pq.read_metadata(path).num_row_groups == 1


def parquet_files(file_rows: int) -> Writer:
    def write(recipe: Recipe, rows: int, path: Path) -> None:
        path.mkdir()
        for index, table in enumerate(_regrouped(recipe(rows), file_rows)):
            pq.write_table(table.to_arrow(), path / f"{index:05}.parquet")

    return write


def linked_copies(copies: int) -> Writer:
    """Hard links to one file: all the work of reading, and a fraction of the disk.

    Each is in a partition of its own, as otherwise it would be refused as the same data twice.
    """

    def write(recipe: Recipe, rows: int, path: Path) -> None:
        files = [path / f"copy={index}" / "0.parquet" for index in range(copies)]
        for file in files:
            file.parent.mkdir(parents=True)
        parquet()(recipe, rows // copies, files[0])
        for file in files[1:]:
            file.hardlink_to(files[0])

    return write


def csv(recipe: Recipe, rows: int, path: Path) -> None:
    """With six decimals; compressed if the name says so."""
    with pa.output_stream(path) as file:
        for index, table in enumerate(recipe(rows)):
            file.write(table.write_csv(include_header=index == 0, float_precision=6).encode())


def csv_with_blank_lines(recipe: Recipe, rows: int, path: Path) -> None:
    with path.open("w") as file:
        for index, table in enumerate(_regrouped(recipe(rows), 1000)):
            print(table.write_csv(include_header=index == 0, float_precision=6), file=file)


def ndjson(recipe: Recipe, rows: int, path: Path) -> None:
    with path.open("wb") as file:
        for table in recipe(rows):
            table.with_columns(pl.col(pl.Float64).round(6)).write_ndjson(file)


def arrays(recipe: Recipe, rows: int, path: Path) -> None:
    table = pl.concat(recipe(rows))
    np.savez(path, X=table.drop("y").to_numpy(order="c"), y=table["y"].to_numpy())


def _regrouped(tables: Iterator[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """The same rows in tables of `size`; only the last is shorter."""
    rest = pl.DataFrame()
    for table in tables:
        rest = pl.concat([rest, table]) if len(rest) else table
        while len(rest) >= size:
            yield rest.head(size)
            rest = rest.slice(size)
    if len(rest):
        yield rest


def demo(recipe: Recipe, rows: int, path: Path) -> None:
    """The demo's taxi trips, which have a script of their own in place of a recipe."""
    script = Path(__file__).parents[2] / "make_demo_data.py"
    subprocess.run([sys.executable, script, path, "--rows", str(rows)], check=True)

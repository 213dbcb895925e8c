"""Recipes: given a number of rows, each yields that many, in blocks and always the same."""

import io
import zipfile
from collections.abc import Callable, Iterator
from importlib.metadata import distribution

import numpy as np
import polars as pl

Recipe = Callable[[int], Iterator[pl.DataFrame]]
Block = Callable[[np.random.Generator, int], pl.DataFrame]

BLOCK_CELLS = 10_000_000


def names(columns: int, letter: str = "x") -> tuple[str, ...]:
    return tuple(f"{letter}{index}" for index in range(columns))


def linear(columns: int, *, heavy_tails: bool = False) -> Recipe:
    """Independent standard normal features, and noise that is normal or Student's t(3)."""

    def block(rng: np.random.Generator, rows: int) -> pl.DataFrame:
        X = rng.standard_normal((columns, rows))
        noise = rng.standard_t(3, rows) if heavy_tails else rng.standard_normal(rows)
        return _table(X, 3 + _slopes(columns) @ X + noise)

    return _in_blocks(block, BLOCK_CELLS // columns)


def ill_conditioned(columns: int, condition: float) -> Recipe:
    """Correlated features, whose covariance has this condition number before they are shifted
    and put on scales from 1e-6 to 1e6. Every direction, however weak, carries as much signal.
    """
    rotation = np.linalg.qr(np.random.default_rng(2).standard_normal((columns, columns)))[0]
    mixing = rotation * np.geomspace(1, condition**-0.5, columns)
    scales = np.geomspace(1e-6, 1e6, columns)[:, None]

    def block(rng: np.random.Generator, rows: int) -> pl.DataFrame:
        latent = rng.standard_normal((columns, rows))
        y = 3 + _slopes(columns) @ latent + rng.standard_normal(rows)
        return _table((mixing @ latent + 1) * scales, y)

    return _in_blocks(block, BLOCK_CELLS // columns)


def jumping(columns: int, every: int) -> Recipe:
    """All the coefficients are drawn anew after `every` rows."""

    def block(rng: np.random.Generator, rows: int) -> pl.DataFrame:
        X = rng.standard_normal((columns, rows))
        return _table(X, rng.standard_normal(columns) @ X + rng.standard_normal(rows))

    return _in_blocks(block, every)


def clicks(effect_sd: float = 0.35) -> Recipe:
    """20 text columns of 10 to 3M possible labels, drawn by Zipf's law, and a logistic target."""
    sizes = np.geomspace(10, 3_000_000, 20).round().astype(int)

    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(5)
        shares = [np.cumsum(np.arange(1, size + 1) ** -1.15) for size in sizes]
        effects = [rng.normal(0, effect_sd, size) for size in sizes]

        def block(rng: np.random.Generator, rows: int) -> pl.DataFrame:
            codes = [np.searchsorted(share, rng.random(rows) * share[-1]) for share in shares]
            score = -1 + sum(effect[own] for effect, own in zip(effects, codes, strict=True))
            labels = {
                name: "v" + pl.Series(own * 2654435761 % 2**32).cast(pl.String)
                for name, own in zip(names(20, "c"), codes, strict=True)
            }
            return pl.DataFrame(labels | {"y": (rng.logistic(size=rows) < score).astype(np.int8)})

        return _in_blocks(block, 500_000)(rows)

    return blocks


def with_categories(recipe: Recipe, **levels: int) -> Recipe:
    """Add text columns that shift the target. Small data gets one level for 20 rows."""

    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(3)
        for table in recipe(rows):
            for name, count in levels.items():
                code = pl.Series(rng.integers(min(count, rows // 20), size=len(table)))
                table = table.with_columns(
                    ("level" + code.cast(pl.String)).alias(name), y=pl.col("y") + code.sin()
                )
            yield table

    return blocks


def with_gaps(recipe: Recipe, share: float) -> Recipe:
    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(4)
        for table in recipe(rows):
            yield table.select(
                pl.when(pl.Series(rng.random(len(table)) >= share)).then(name).alias(name)
                for name in table.columns
            )

    return blocks


def with_columns(recipe: Recipe, *columns: pl.Expr) -> Recipe:
    return lambda rows: (table.with_columns(columns) for table in recipe(rows))


def sorted_by(recipe: Recipe, column: str) -> Recipe:
    return lambda rows: iter([pl.concat(recipe(rows)).sort(column)])


def flights(rows: int) -> Iterator[pl.DataFrame]:
    """nycflights13 in file order, repeated as often as it takes."""
    table = _read_flights()
    for start in range(0, rows, len(table)):
        yield table.head(rows - start)


def flights_by(*keys: str) -> Recipe:
    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        complete = _read_flights().drop_nulls(["arr_delay", "dep_delay", "air_time"])
        yield complete.sort(keys, maintain_order=True).head(rows)

    return blocks


def _read_flights() -> pl.DataFrame:
    # Importing the package would need pkg_resources, which is no longer installed by default.
    archive = distribution("nycflights13").locate_file("nycflights13/data/flights.csv.zip")
    text = zipfile.Path(archive, "flights.csv").read_bytes()
    return pl.read_csv(io.BytesIO(text), null_values=["NA", ""])


def _in_blocks(block: Block, size: int) -> Recipe:
    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(0)
        for start in range(0, rows, size):
            yield block(rng, min(size, rows - start))

    return blocks


def _slopes(columns: int) -> np.ndarray:
    """Distinct, and away from zero so that relative errors mean something."""
    rng = np.random.default_rng(1)
    return rng.uniform(0.5, 2, columns) * rng.choice([-1, 1], columns)


def _table(X: np.ndarray, y: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(names(len(X)), X, strict=True)) | {"y": y})

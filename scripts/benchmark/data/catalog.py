"""The workloads that several groups use. A group defines any others beside its cases."""

from . import recipes, writers
from .dataset import Dataset


def linear(file: str, rows: int, columns: int, write: writers.Writer | None = None) -> Dataset:
    recipe, numbers = recipes.linear(columns), recipes.names(columns)
    return Dataset(file, rows, recipe, numbers, write or writers.parquet())


def categorized(file: str, rows: int, **levels: int) -> Dataset:
    """Four numbers, and categories with these numbers of levels."""
    data = linear(file, rows, 4)
    return data.but(recipe=recipes.with_categories(data.recipe, **levels), categories=(*levels,))


TALL = linear("tall.parquet", 10_000_000, 20)
TALLER = TALL.but(file="tall_copies", rows=50_000_000, write=writers.linked_copies(5))
SHORT = TALL.but(rows=2_000_000)
HUNDRED_ROWS = linear("small.csv", 100, 3, writers.csv)
RECORDS = linear("records.ndjson", 200_000, 20, writers.ndjson)

FLIGHTS_ONCE = Dataset(
    "flights.parquet",
    336_776,
    recipes.flights,
    numbers=("dep_delay", "distance", "air_time", "hour"),
    categories=("carrier", "origin", "dest"),
    target="arr_delay",
)
FLIGHTS = FLIGHTS_ONCE.but(rows=30 * FLIGHTS_ONCE.rows)

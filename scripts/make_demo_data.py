"""Write half a year of synthetic taxi trips, one Parquet file a month."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

ROWS = 120_000  # The manual shows its output for this many.
MONTHS = np.arange("2025-01", "2025-07", dtype="datetime64[M]")
BOROUGHS = pl.DataFrame(
    [
        ("Bronx", 0.07, 2.8, 14.0, 0.0),
        ("Brooklyn", 0.20, 2.6, 12.0, 0.5),
        ("Manhattan", 0.55, 1.8, 9.0, 2.5),
        ("Queens", 0.16, 4.5, 17.0, 1.25),
        ("Staten Island", 0.02, 4.0, 20.0, -0.5),
    ],
    schema=["name", "share", "median_miles", "miles_per_hour", "surcharge"],
    orient="row",
)


def trips(month: np.datetime64, rows: int, rng: np.random.Generator) -> pl.DataFrame:
    """Long trips cost less per mile and vary more. Passengers do not affect the fare."""
    borough = BOROUGHS[rng.choice(len(BOROUGHS), rows, p=BOROUGHS["share"])]
    start, end = np.array([month, month + 1]).astype("datetime64[s]")
    pickup = start + np.sort(rng.integers((end - start).astype(int), size=rows))
    distance = borough["median_miles"].to_numpy() * rng.lognormal(0, 0.7, rows)
    distance = distance.clip(0.2, 30).round(2)
    speed = borough["miles_per_hour"].to_numpy() * distance**0.2 * rng.lognormal(0, 0.25, rows)
    minutes = (1 + 60 * distance / speed).round(1)
    years = (pickup - MONTHS[0]) / np.timedelta64(365, "D")
    fare = 3 + 2.6 * distance - 0.025 * distance**2 + 0.35 * minutes + 1.2 * years
    fare += borough["surcharge"].to_numpy() + rng.normal(0, 0.7 + 0.1 * distance)
    table = pl.DataFrame(
        {
            "pickup": pickup.astype("datetime64[ms]"),
            "borough": borough["name"],
            "distance": distance,
            "minutes": minutes,
            "passengers": rng.geometric(0.65, rows).clip(max=6),
            "fare": fare.clip(min=3).round(2),
        }
    )
    return table.with_columns(
        pl.when(pl.Series(rng.random(rows) >= gaps)).then(column).alias(column)
        for column, gaps in {"minutes": 0.002, "passengers": 0.005}.items()
    )


def write_trips(folder: Path, rows: int = ROWS) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for index, month in enumerate(MONTHS):
        table = trips(month, (rows + index) // len(MONTHS), rng)
        table.write_parquet(folder / f"{month}.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUTDIR")
    parser.add_argument("--rows", type=int, default=ROWS, help="in all (%(default)s)")
    arguments = parser.parse_args()
    if arguments.rows < len(MONTHS):
        parser.error(f"--rows must be at least {len(MONTHS)}, one for each file")

    write_trips(arguments.folder, arguments.rows)
    print(f"Wrote {arguments.rows:,} trips to {arguments.folder}")


if __name__ == "__main__":
    main()

"""Write the small synthetic data sets that the manual and configs/ use besides the taxi trips."""

import argparse
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl


def wages(rng: np.random.Generator, workers: int = 5000, firms: int = 300) -> pl.DataFrame:
    """Eight years of each worker. A year of tenure adds 0.02 to log(wage), and a course 0.05.

    Able workers, and those at firms that pay well, have longer tenures. Driven workers take more
    courses and would earn more without them. Vouchers for a course are given out by lot.
    """
    worker, year = np.indices((workers, 8)).reshape(2, -1)
    rows = len(worker)
    job = ((year == 0) | (rng.random(rows) < 0.15)).cumsum()
    firm = rng.integers(firms, size=job.max() + 1)[job]
    ability, premium = rng.normal(0, 0.3, workers)[worker], rng.normal(0, 0.2, firms)[firm]
    drive, luck = rng.normal(0, 0.1, (2, rows))
    voucher = rng.integers(2, size=rows)
    years_in_job = np.arange(rows) - np.searchsorted(job, job)
    tenure = (years_in_job + 4 * np.exp(ability + premium)).round(1)
    training = (3 + voucher + 10 * drive).round().clip(min=0)
    wage = np.exp(3 + 0.02 * tenure + 0.05 * training + ability + premium + drive + luck).round(2)
    ids = {"worker": worker, "firm": firm, "year": 2015 + year}
    facts = {"wage": wage, "tenure": tenure, "training": training, "voucher": voucher}
    return pl.DataFrame(ids | facts)


def policies(rng: np.random.Generator, rows: int = 50_000) -> pl.DataFrame:
    """Motor insurance. Young drivers, old drivers and those in a city claim more often."""
    area = rng.choice(["city", "country", "town"], rows)
    age, years = rng.integers(18, 85, rows), rng.uniform(0.1, 1, rows).round(2)
    risk = np.select([area == "city", area == "town"], [1.5, 1.2], 1.0)
    claims = rng.poisson(0.12 * years * risk * np.exp(((age - 55) / 35) ** 2))
    paid = rng.gamma(2 * claims, 900 * risk**-0.5).round(2)
    return pl.DataFrame({"area": area, "age": age, "years": years, "claims": claims, "paid": paid})


def impressions(rng: np.random.Generator, rows: int = 40_000) -> pl.DataFrame:
    """Advertisements shown over four days, from 1 March. Most users are seen only once."""
    user, ad = rng.zipf(1.1, rows) % 20_000, rng.zipf(1.2, rows) % 500
    position = rng.integers(1, 6, rows)
    log_odds = rng.normal(0, 0.6, 20_000)[user] + rng.normal(0, 0.8, 500)[ad] - 0.3 * position - 1
    seconds = np.sort(rng.integers(4 * 86_400, size=rows))
    return pl.DataFrame(
        {
            "event": [f"e{number}" for number in range(rows)],
            "at": np.datetime64("2025-03-01", "ms") + 1000 * seconds,
            "user": [f"u{number}" for number in user],
            "ad": [f"a{number}" for number in ad],
            "position": position,
            "click": rng.binomial(1, 1 / (1 + np.exp(-log_odds))),
        }
    )


def events(shown: pl.DataFrame, rng: np.random.Generator) -> str:
    """NDJSON as a service would send it: each impression, and each click some minutes later."""
    clicks = shown.filter(click=1).select("event", "at", "click")
    delays = pl.Series(rng.exponential(8 * 60, len(clicks))).round()
    clicks = clicks.with_columns(pl.col("at") + pl.duration(seconds=delays))
    records = [*shown.drop("click").to_dicts(), *clicks.to_dicts()]
    records.sort(key=lambda record: record["at"])
    return "".join(json.dumps(one | {"at": f"{one['at'].isoformat()}Z"}) + "\n" for one in records)


def reviews(rng: np.random.Generator, rows: int = 4000, vocabulary: int = 2000) -> str:
    """svmlight lines: +1 or -1 for a good or a bad review, and then how often each word occurs."""
    tone = rng.normal(0, 1, vocabulary) * (rng.random(vocabulary) < 0.3)
    lines = []
    for text in (vocabulary * rng.random((rows, 20)) ** 3).astype(int):
        label = "+1" if tone[text].sum() + rng.logistic() > 0 else "-1"
        counts = zip(*np.unique(text, return_counts=True), strict=True)
        lines.append(" ".join([label, *(f"{word}:{count}" for word, count in counts)]) + "\n")
    return "".join(lines)


def write_shop(path: Path, rng: np.random.Generator, rows: int = 5000) -> None:
    """A SQLite database of sales and of stores. Raising the price by one sells six units fewer."""
    regions = rng.choice(["east", "north", "west"], 30)
    store, price = rng.integers(30, size=rows), rng.uniform(2, 6, rows).round(2)
    units = rng.poisson(55 - 6 * price + 8 * (regions[store] == "north"))
    sales = zip(range(rows), store.tolist(), price.tolist(), units.tolist(), strict=True)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as shop, shop:
        shop.execute("CREATE TABLE stores (store INTEGER, region TEXT)")
        shop.execute("CREATE TABLE sales (sale INTEGER, store INTEGER, price REAL, units INTEGER)")
        shop.executemany("INSERT INTO stores VALUES (?, ?)", enumerate(regions.tolist()))
        shop.executemany("INSERT INTO sales VALUES (?, ?, ?, ?)", sales)


def write_all(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    wages(rng).write_parquet(folder / "wages.parquet")
    policies(rng).write_parquet(folder / "policies.parquet")
    shown, is_past = impressions(rng), pl.col("at").dt.day() < 4
    shown.filter(is_past).write_parquet(folder / "clicks.parquet")
    (folder / "events.ndjson").write_text(events(shown.filter(~is_past), rng))
    (folder / "reviews.svm").write_text(reviews(rng))
    write_shop(folder / "shop.db", rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUTDIR")
    folder = parser.parse_args().folder
    write_all(folder)
    print(f"Wrote wages, policies, clicks, events, reviews and a shop's database to {folder}")


if __name__ == "__main__":
    main()

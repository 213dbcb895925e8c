"""Everything else that users call: none should be slower than a peer, or far from reading."""

from typing import Any

import polars as pl

from ..case import Case, Contender, fit
from ..data import recipes, writers
from ..data.catalog import (
    HUNDRED_ROWS,
    RECORDS,
    SHORT,
    TALL,
    TALLER,
    categorized,
    linear,
)
from ..data.dataset import Dataset
from ..targets import US, agree, faster, flat_memory, whole_command, within

RIDGE = {"Ridge": Contender("peers.scikit.ridge")}
POLARS_DS = {"polars-ds": Contender("peers.polars_ds.fit")}
DECODING = Contender("peers.decoding.parquet")
PARSING = Contender("peers.polars.parse")
ESTIMATOR = Contender("ours.estimator.fit")
RIDGE_IN_MEMORY = Contender("peers.scikit.ridge_in_memory")
STATSMODELS = Contender("peers.statsmodels.whole_script")
MEDIUM = TALL.but(rows=3_000_000)


def fitting(
    name: str,
    about: str,
    data: Dataset,
    peers: dict[str, Contender] = RIDGE | POLARS_DS,
    *,
    ours: Contender | None = None,
    reading: Contender | None = DECODING,  # None when arithmetic, not reading, bounds the fit
    digits: int = 8,
    times: float = 1,  # as fast as the best peer
    **settings: Any,
) -> Case:
    contenders = {US: ours or fit(), **peers}
    targets = [faster(times, *peers), agree(digits, *peers)]
    if reading:
        contenders["reading alone"] = reading
        targets.append(within(1.15 if reading is PARSING else 1.7, "reading alone"))
    return Case(name, about, data, contenders, targets, settings)


def scoring(name: str, about: str, ours: Contender, peer: Contender) -> Case:
    return Case(name, about, MEDIUM, {US: ours, "polars": peer}, [faster(1, "polars")])


def predicting(extension: str) -> Case:
    output = f"scored.{extension}"
    return scoring(
        f"predict-{extension}",
        f"`streamreg predict -o {output}`, against the same sum as a polars expression.",
        Contender("ours.command.apply", command="predict", output=output),
        Contender("peers.polars.predict", output=output),
    )


def tenfold(name: str, about: str, data: Dataset) -> Case:
    contenders = {US: fit(), "a tenth": fit(data=TALL.but(rows=data.rows // 10))}
    return Case(name, about, data, contenders, [within(11, "a tenth"), flat_memory("a tenth")])


def altered(file: str, *columns: pl.Expr) -> Dataset:
    return MEDIUM.but(file=file, recipe=recipes.with_columns(MEDIUM.recipe, *columns))


SHAPES = [
    fitting("three-columns", "2 features.", linear("three_columns.parquet", 20_000_000, 2)),
    fitting(
        "many-columns",
        "2,000 features.",
        linear("many_columns.parquet", 20_000, 2_000),
        RIDGE,
        reading=None,
        times=1.2,
    ),
    fitting(
        "few-of-many",
        "10 of 300 columns.",
        linear("few_of_many.parquet", 1_000_000, 299, writers.parquet(100_000)).but(
            numbers=recipes.names(9)
        ),
    ),
    fitting(
        "float32",
        "20 float32 features. Ridge also computes in float32, so it has fewer digits.",
        altered("float32.parquet", pl.all().cast(pl.Float32)),
        digits=3,
    ),
    fitting(
        "integers",
        "20 int32 features.",
        altered("integers.parquet", (pl.all() * 100).cast(pl.Int32)),
    ),
    fitting(
        "nulls",
        "3% of the cells are null, and so nearly half of the rows are incomplete.",
        MEDIUM.but(file="nulls.parquet", recipe=recipes.with_gaps(MEDIUM.recipe, 0.03)),
        missing="drop",
    ),
    fitting(
        "giant-group",
        "20 features in one row group.",
        MEDIUM.but(file="one_group.parquet", write=writers.one_row_group),
    ),
    fitting(
        "tiny-groups",
        "20 features in row groups of 200 rows.",
        TALL.but(file="tiny_groups.parquet", rows=1_000_000, write=writers.parquet(200)),
    ),
    fitting(
        "gzip",
        "20 features in a gzip CSV.",
        TALL.but(file="tall.csv.gz", rows=500_000, write=writers.csv),
        reading=PARSING,
    ),
    fitting(
        "blank-lines",
        "20 features in a CSV with a blank line after every thousand rows.",
        TALL.but(file="blank_lines.csv", rows=500_000, write=writers.csv_with_blank_lines),
        reading=PARSING,
    ),
    fitting("ndjson", "20 features in NDJSON.", RECORDS.but(rows=500_000), reading=PARSING),
]

TERMS = [
    fitting(
        "cubic",
        "`degree: 3` on 5 features: 55 terms.",
        SHORT.but(numbers=recipes.names(5)),
        reading=None,
        degree=3,
    ),
    fitting(
        "interactions",
        "Categories of 20 and 10 levels, and their product.",
        categorized("two_categories.parquet", 3_000_000, shop=20, day=10),
        {"glum": Contender("peers.glum.fit")},
        reading=None,
        digits=6,
        interact=["shop*day"],
    ),
    fitting(
        "derive-where",
        "20 features and a derived one, on the five sixths of the rows that meet a condition.",
        MEDIUM.but(numbers=(*MEDIUM.numbers, "bent")),
        derive={"bent": "ln(1 + abs(x0 * x1))"},
        where="x2 > -1",
        digits=6,
    ),
    fitting(
        "weights",
        "20 features and a column of weights. The weighted fit of polars-ds fails on polars 2.",
        altered("weights.parquet", (pl.col("x0").abs() + 0.1).alias("weight")),
        RIDGE,
        weights="weight",
    ),
]

INTERFACES = [
    predicting("parquet"),
    predicting("csv"),
    scoring(
        "predict-array",
        "`Model.predict` on a file.",
        Contender("ours.python.predict"),
        Contender("peers.polars.predict"),
    ),
    scoring(
        "evaluate",
        "`streamreg evaluate`, against the same metrics as polars expressions.",
        Contender("ours.command.apply", command="evaluate"),
        Contender("peers.polars.evaluate"),
    ),
    Case(
        "report",
        "`streamreg report`, and a YAML run, which fits and then reports.",
        MEDIUM,
        {
            US: Contender("ours.command.apply", command="report", output="report.html"),
            "YAML": Contender("ours.python.run"),
            **RIDGE,
            "reading alone": DECODING,
        },
        [within(1.5, "reading alone"), faster(1, *RIDGE, who="YAML")],
    ),
    fitting(
        "pandas",
        "A pandas table of 20 features that is already in memory.",
        MEDIUM,
        {"Ridge": Contender("peers.scikit.ridge_on_pandas")},
        ours=Contender("ours.python.fit_pandas"),
        reading=None,
    ),
    fitting(
        "numpy",
        "`StreamRegressor` on an array of 5 features that is already in memory.",
        linear("five.npz", 10_000_000, 5, writers.arrays),
        {"Ridge": RIDGE_IN_MEMORY},
        ours=ESTIMATOR,
        reading=None,
    ),
]

SMALL_ARRAYS = HUNDRED_ROWS.but(file="small.npz", write=writers.arrays)
SMALL_FILE = {
    "command line": Contender("ours.command.fit"),
    "Python": fit(),
    "YAML": Contender("ours.python.run"),
}
SIZES = [
    Case(
        "hundred-rows",
        "A small CSV through each interface.",
        HUNDRED_ROWS,
        {**SMALL_FILE, "statsmodels": STATSMODELS},
        [
            faster(1, "statsmodels", who=who, clock=clock)
            for who in SMALL_FILE
            for clock in ("seconds", "total")
        ],
    ),
    Case(
        "hundred-rows-estimator",
        "A small array through scikit-learn's interface.",
        SMALL_ARRAYS,
        {US: ESTIMATOR, "Ridge": RIDGE_IN_MEMORY},
        [faster(1, "Ridge"), faster(1, "Ridge", clock="total"), agree(10, "Ridge")],
    ),
    tenfold(
        "ten-times",
        "Tall, and a tenth of it. About ten times the time is taken as at most eleven.",
        TALL,
    ),
    tenfold(
        "ten-times-more",
        "Five links to tall, and half of tall. Here both have a row group for each thread to read.",
        TALLER,
    ),
    Case(
        "first-run",
        "The demo's run, on ten times its rows, with nothing compiled yet.",
        Dataset("demo", 1_200_000, recipes.linear(1), (), writers.demo),
        {US: Contender("ours.command.demo", first_run=True)},
        [whole_command(10)],
        warm_up=False,
    ),
]

CASES = SHAPES + TERMS + INTERFACES + SIZES

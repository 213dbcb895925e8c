"""Least squares on numbers: speed, memory, digits and start-up."""

import polars as pl

from ..case import Case, Contender, fit
from ..data import recipes, writers
from ..data.catalog import HUNDRED_ROWS, SHORT, TALL, linear
from ..targets import US, agree, at_least, at_most, faster, memory, whole_command, within

ZSTD = TALL.but(file="zstd.parquet", write=writers.polars_parquet)
WIDE = linear("wide.parquet", 400_000, 500, writers.parquet(50_000))
CSV = linear("tall.csv", 4_000_000, 20, writers.csv)
LONG = linear("long.parquet", 100_000_000, 3).but(
    recipe=recipes.with_columns(recipes.linear(3), pl.all().cast(pl.Float32))
)
LONG_GROUP = LONG.but(file="long_one_group.parquet", write=writers.one_row_group)
FIFTY_GROUP = linear("fifty_one_group.parquet", 3_000_000, 49, writers.one_row_group)

IN_MEMORY = {
    "Ridge": Contender("peers.scikit.ridge"),
    "polars-ds": Contender("peers.polars_ds.fit"),
}
LIBRARIES = IN_MEMORY | {
    "glum": Contender("peers.glum.fit"),
    "DuckDB": Contender("peers.duckdb.fit"),
}
DECODING = {"decoding alone": Contender("peers.decoding.parquet")}

CASES = [
    Case(
        "tall",
        "20 float64 features, in Parquet from pyarrow (snappy).",
        TALL,
        {
            US: fit(),
            "precision: high": fit(precision="high"),
            **LIBRARIES,
            "numpy loop": Contender("peers.by_hand.chunk_loop"),
            **DECODING,
        },
        [
            faster(4, *LIBRARIES),
            faster(2, "numpy loop"),
            within(1.25, *DECODING),
            memory(),
            at_most(1, "passes", "passes over well-conditioned data"),
            within(1 + 4, US, who="precision: high"),  # pass two may take four times pass one
            agree(8, *LIBRARIES, "numpy loop"),
        ],
    ),
    Case(
        "zstd",
        "The same rows, in Parquet from polars (zstd).",
        ZSTD,
        {US: fit(), **LIBRARIES, **DECODING},
        [faster(2, *LIBRARIES), within(1.25, *DECODING), memory(), agree(8, *LIBRARIES)],
    ),
    Case(
        "wide",
        "500 features, in row groups of 50,000. DuckDB would need 126,000 sums and is left out.",
        WIDE,
        {US: fit(), **IN_MEMORY, "glum": LIBRARIES["glum"], **DECODING},
        [faster(2, *IN_MEMORY, "glum"), memory(1024), agree(8, *IN_MEMORY, "glum")],
    ),
    Case(
        "csv",
        "20 features with six decimals.",
        CSV,
        {US: fit(), **IN_MEMORY, "polars parsing": Contender("peers.polars.parse")},
        [within(1.15, "polars parsing"), memory(), agree(8, *IN_MEMORY)],
    ),
    Case(
        "memory",
        "4 float32 columns in ordinary row groups and in one; 50 float64 columns in one.",
        LONG,
        {US: fit(), "one group": fit(data=LONG_GROUP), "50 columns": fit(data=FIFTY_GROUP)},
        [memory(), memory(who="one group"), memory(who="50 columns"), agree(10, "one group")],
    ),
    Case(
        "nist",
        "The 11 NIST StRD sets with default settings, as they are and with their rows repeated.",
        HUNDRED_ROWS,
        {
            US: Contender("ours.certified.nist"),
            "repeated": Contender("ours.certified.nist", data=SHORT, repeated=True),
        },
        [
            at_least(12, "coef_digits", "digits of the worst coefficient"),
            at_least(10, "std_error_digits", "digits of the worst standard error"),
            at_least(10, "coef_digits", "digits of the worst coefficient", who="repeated"),
        ],
        warm_up=False,
        needs="STREAMREG_REFERENCE",
    ),
    Case(
        "start-up",
        "The whole command on a small CSV; also as the first run after an install.",
        HUNDRED_ROWS,
        {
            US: Contender("ours.command.fit"),
            "first run": Contender("ours.command.fit", first_run=True),
            "statsmodels": Contender("peers.statsmodels.whole_script"),
        },
        [
            whole_command(1.2),
            faster(1, "statsmodels", clock="total"),
            whole_command(10, who="first run"),
            at_least(1, "says_compiling", "says that it compiles (1 is yes)", who="first run"),
            agree(10, "statsmodels"),
        ],
        warm_up=False,
    ),
]

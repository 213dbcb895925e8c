"""Real tables, with categories and gaps."""

from ..case import Case, Contender, fit
from ..data import writers
from ..data.catalog import FLIGHTS, FLIGHTS_ONCE, categorized
from ..targets import US, Target, agree, at_most, faster, memory
from .scale import SMALL_FILES

FLIGHTS_CSV = FLIGHTS_ONCE.but(file="flights.csv", write=writers.csv)
FEW_LEVELS = categorized("levels_50.parquet", 10_000_000, group=50)
MANY_LEVELS = categorized("levels_5000.parquet", 10_000_000, group=5_000)

CASES = [
    Case(
        "flights",
        "nycflights13, 30 times over: 4 numbers and 3 categories.",
        FLIGHTS,
        {US: fit(), "glum": Contender("peers.glum.fit")},
        [faster(6, "glum"), memory(), agree(6, "glum")],
    ),
    Case(
        "flights-digits",
        "nycflights13 from Parquet and from CSV: every coefficient and standard error.",
        FLIGHTS_ONCE,
        {
            US: fit(),
            "from CSV": fit(data=FLIGHTS_CSV),
            "statsmodels": Contender("peers.statsmodels.least_squares"),
        },
        [
            agree(9, "statsmodels", who=who, fact=fact)
            for who in (US, "from CSV")
            for fact in ("coef", "std_error")
        ],
        warm_up=False,
    ),
    Case(
        "levels",
        "A category of 5,000 levels and one of 50. The pass is timed apart from the solve, as the "
        "time of a fit less that of a fit on a fiftieth of the rows.",
        FEW_LEVELS,
        {
            "50": fit(),
            "50, few rows": fit(data=FEW_LEVELS.but(rows=200_000)),
            "5,000": fit(data=MANY_LEVELS),
            "5,000, few rows": fit(data=MANY_LEVELS.but(rows=200_000)),
        },
        [
            Target(
                "5,000 levels: time in the pass over that of 50",
                ("5,000", "5,000, few rows", "50", "50, few rows"),
                lambda a, b, c, d: (a["seconds"] - b["seconds"]) / (c["seconds"] - d["seconds"]),
                "{:.2f}×",
                most=2,
                timed=True,
            )
        ],
    ),
    Case(
        "nothing-new",
        "`update` on a folder of 10,000 files, all of which the model has.",
        SMALL_FILES,
        {US: Contender("ours.python.update_known")},
        [at_most(2, "seconds", "time", "{:.2f} s")],
    ),
]

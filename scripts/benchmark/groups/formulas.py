"""Splines and formulas."""

from ..case import Case, Contender, fit
from ..data.catalog import FLIGHTS
from ..targets import US, agree, at_most, faster, memory, within

CURVED = dict.fromkeys(("dep_delay", "distance", "air_time"), 5)
FORMULA = "arr_delay ~ ns(dep_delay, 5) + ns(distance, 5) + ns(air_time, 5)"
FORMULA += " + hour + carrier + origin + dest"

CASES = [
    Case(
        "splines",
        "flights with three splines of 5 degrees of freedom, `hour`, and its categories.",
        FLIGHTS,
        {
            US: Contender("ours.formulas.fit", formula=FORMULA),
            "keywords": fit(spline=CURVED),
            "placing knots": Contender("ours.formulas.place_knots", spline=CURVED),
            "glum": Contender("peers.glum_formula.fit", formula=FORMULA),
        },
        [
            faster(6, "glum"),
            memory(),
            within(1.05, "keywords"),
            agree(15, "keywords"),
            at_most(0.1, "share", "share of a pass", "{:.2f}", who="placing knots"),
        ],
    ),
]

"""Sweeps from a YAML file, and the scikit-learn estimator."""

from ..case import Case, Contender, fit
from ..data import writers
from ..data.catalog import TALL, linear
from ..targets import US, agree, at_most, faster, within

SWEEP = {
    "features": [TALL.numbers[:count] for count in (10, 15, 20)],
    "penalty": ["ridge", "lasso"],
    "alpha": [1e-4, 1e-3, 1e-2, 1e-1, 1.0],
}

CASES = [
    Case(
        "sweep",
        "30 runs on tall (3 sets of features, 2 penalties, 5 strengths), with all their output.",
        TALL,
        {
            US: Contender("ours.python.run", experiments={"grid": {"sweep": SWEEP}}),
            "one fit": fit(),
        },
        [within(2, "one fit")],
        settings={"holdout": 0.2},
    ),
    Case(
        "estimator",
        "`StreamRegressor` on an array of 50 features that is already in memory.",
        linear("fifty.npz", 2_000_000, 50, writers.arrays),
        {US: Contender("ours.estimator.fit"), "Ridge": Contender("peers.scikit.ridge_in_memory")},
        [
            faster(2, "Ridge"),
            at_most(0.25, "copies", "memory added, as a share of X (a copy is 1)", "{:.2f}"),
            agree(8, "Ridge"),
        ],
    ),
]

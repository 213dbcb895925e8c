"""Gradient descent with default settings: its distance from the exact fit, speed and memory."""

from ..case import Case, Contender, fit
from ..data import recipes
from ..data.catalog import FLIGHTS_ONCE, TALL, categorized
from ..data.dataset import Dataset
from ..targets import agree, at_most, excess, faster, memory

STOCHASTIC = ("minibatch", "sgd")
SOLVERS = ("batch", *STOCHASTIC)
SCIKIT = {"SGDRegressor": Contender("peers.scikit.sgd")}
PEERS = SCIKIT | {"Vowpal Wabbit": Contender("peers.vowpal.epoch")}
TEXTBOOK_BATCHES = {"batch": None, "minibatch": 256, "sgd": 1}


def descend(solver: str, **settings: int) -> Contender:
    return Contender("ours.python.descend", solver=solver, **settings)


def correlated(name: str, columns: int, condition: float, order: str = "", peers=None) -> Case:
    recipe = recipes.ill_conditioned(columns, condition)
    recipe = recipes.sorted_by(recipe, order) if order else recipe
    return Case(
        name,
        f"{columns} features on scales from 1e-6 to 1e6, condition number {condition:.0e}"
        f"{f', sorted by {order}' if order else ''}. All but batch get one epoch.",
        Dataset(f"{name.replace('-', '_')}.parquet", 2_000_000, recipe, recipes.names(columns)),
        {"batch": descend("batch")}
        | {solver: descend(solver, epochs=1) for solver in STOCHASTIC}
        | (peers or {}),
        [
            excess(1e-8, "batch"),
            at_most(10, "passes", "passes", who="batch"),
            *(excess(1e-3 if order else 1e-4, solver) for solver in STOCHASTIC),
            *(memory(who=solver) for solver in SOLVERS),
        ],
    )


CASES = [
    correlated("condition-10", 20, 10, peers=PEERS),
    correlated("condition-1e8", 20, 1e8, peers=PEERS),
    correlated("hundred-terms", 100, 1e8),
    correlated("sorted-by-target", 20, 1e8, order="y", peers=SCIKIT),
    correlated("sorted-by-feature", 20, 1e8, order="x0"),
    Case(
        "descent-flights",
        "nycflights13 in file order, with its categories.",
        FLIGHTS_ONCE,
        {solver: descend(solver) for solver in SOLVERS},
        [excess(1e-3, solver) for solver in SOLVERS],
    ),
    Case(
        "descent-tall",
        "The whole default fit, against one epoch of StandardScaler and SGDRegressor.",
        TALL,
        {solver: descend(solver) for solver in STOCHASTIC} | SCIKIT,
        [
            faster(3, *SCIKIT, who="minibatch"),
            faster(2, *SCIKIT, who="sgd"),
            *(memory(who=solver) for solver in STOCHASTIC),
        ],
    ),
    Case(
        "descent-levels",
        "A category of 100,000 levels.",
        categorized("levels_100000.parquet", 2_000_000, group=100_000),
        {solver: fit(solver=solver) for solver in SOLVERS},
        [memory(who=solver) for solver in SOLVERS],
    ),
    Case(
        "textbook",
        "The plain update rule, against the same rule in a numpy loop.",
        TALL.but(rows=20_000),
        {"batch": fit(solver="batch")}
        | {solver: fit(solver=solver, shuffle=False) for solver in STOCHASTIC}
        | {
            f"numpy {solver}": Contender("peers.by_hand.textbook_descent", batch_size=size)
            for solver, size in TEXTBOOK_BATCHES.items()
        },
        [agree(10, f"numpy {solver}", who=solver) for solver in SOLVERS],
        settings={"learning_rate": 0.01, "scale": "none", "epochs": 1},
        warm_up=False,
    ),
]

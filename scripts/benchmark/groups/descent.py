"""Gradient descent with default settings: its distance from the exact fit, speed and memory."""

from ..case import Case, Contender, fit
from ..data import recipes, sparse
from ..data.catalog import FLIGHTS_ONCE, TALL, categorized, linear
from ..data.dataset import Dataset
from ..targets import Target, agree, at_most, excess, faster, memory, ratio

STOCHASTIC = ("minibatch", "sgd")
SOLVERS = ("batch", *STOCHASTIC)
SCIKIT = {"SGDRegressor": Contender("peers.scikit.sgd")}
PEERS = SCIKIT | {"Vowpal Wabbit": Contender("peers.vowpal.epoch")}
TEXTBOOK_BATCHES = {"batch": None, "minibatch": 256, "sgd": 1}
EPOCH = linear("epoch.parquet", 12_000_000, 16)
TERMS = 1_000_000
DOCUMENTS = Dataset(
    "documents", 1_000_000, sparse.documents(TERMS, 50), (), sparse.train_and_test, target="label"
)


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
        "epoch",
        "A whole epoch with all its passes, against one of StandardScaler and SGDRegressor. "
        "The default descent stops its epoch once tol is within reach.",
        EPOCH,
        {solver: descend(solver, epochs=1) for solver in STOCHASTIC}
        | {f"default {solver}": descend(solver) for solver in STOCHASTIC}
        | SCIKIT,
        [
            faster(2.5, *SCIKIT, who="minibatch"),
            faster(2, *SCIKIT, who="sgd"),
            *(faster(4, *SCIKIT, who=f"default {solver}") for solver in STOCHASTIC),
            *(excess(1e-4, solver) for solver in STOCHASTIC),
            *(memory(who=solver) for solver in STOCHASTIC),
        ],
    ),
    Case(
        "batch-pass",
        "A fit by batch descent, whose time is divided by its passes.",
        EPOCH,
        {"batch": fit(solver="batch"), "decoding alone": Contender("peers.decoding.parquet")},
        [
            Target(
                "batch: time of a pass over decoding alone",
                ("batch", "decoding alone"),
                lambda ours, decoding: ours["seconds"] / ours["passes"] / decoding["seconds"],
                "{:.2f}×",
                most=1.25,
                timed=True,
            )
        ],
    ),
    Case(
        "svmlight",
        "A logistic ridge on rows of 50 terms out of a million. scikit-learn's time is that of "
        "loading and one fit at C = 0.1, which is the given alpha; its loss is that of its best C.",
        DOCUMENTS,
        {
            "given alpha": Contender("ours.sparse.ridge", solver="sgd", C=0.1),
            "alpha: cv": Contender("ours.sparse.ridge", solver="sgd"),
            "scikit-learn": Contender(
                "peers.scikit_sparse.ridge", terms=TERMS, strengths=[0.1, 0.05, 0.025]
            ),
        },
        [
            target
            for who in ("given alpha", "alpha: cv")
            for target in (
                faster(2, "scikit-learn", who=who),
                ratio(1.01, "log_loss", "test log loss", "scikit-learn", who=who),
                memory(who=who),
            )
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

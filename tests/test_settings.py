from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg
from streamreg import UsageError
from streamreg.settings import FIELDS, GROUPS, Settings
from streamreg.terms.rows import Draw, uniform
from tests.tables import matrix, trips, values


def test_every_setting_is_in_one_group():
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(FIELDS)


def test_natural_values_are_accepted():
    given = {"target": 2015, "features": "x", "degree": np.int64(2), "interact": [("a", "b")]}
    given |= {"holdout": ".2", "checkpoint": Path("here"), "solver": "sgd", "learning_rate": "1e-3"}
    assert Settings.parse(given) == Settings(
        target="2015",
        features=("x",),
        degree=2,
        interact=("a*b",),
        holdout=0.2,
        checkpoint="here",
        solver="sgd",
        learning_rate=0.001,
        optimizer="plain",
    )


def test_columns_that_are_named_by_numbers_can_interact():
    assert Settings.parse({"interact": [(2015, 2016)]}).interact == ("2015*2016",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"degre": 2}, "Did you mean 'degree'"),
        ({"solver": "sdg"}, "Did you mean 'sgd'"),
        ({"holdout": 1}, "holdout cannot be 1"),
        ({"penalty": "ridge", "alpha": float("inf")}, "must be finite"),
        ({"alpha": 1}, "no effect without a penalty"),
        ({"solver": "sgd", "batch_size": 5}, "no effect without solver: minibatch"),
        ({"solver": "sgd", "optimizer": "auto", "learning_rate": 1}, "auto chooses its own"),
        ({"interact": "a"}, "two or more columns"),
    ],
)
def test_mistakes(given, message):
    with pytest.raises(UsageError, match=message):
        Settings.parse(given)


CHOICES = {
    "degree": [2],
    "interact": ["x*g", "g*h", "x*z", "w*h"],
    "intercept": [False],
    "weights": ["w"],
    "where": ["z < 12"],
    "holdout": [0.2],
    "reference": [{"g": "c"}],
    "loss": ["huber", "logistic", "absolute"],
    "penalty": ["ridge", "lasso", "elasticnet"],
    "solver": ["batch", "minibatch", "sgd"],
    "se": ["robust"],
    "precision": ["high"],
    "chunk_rows": [53],
    "threads": [1],
}


@st.composite
def combinations(draw):
    names = draw(st.lists(st.sampled_from(list(CHOICES)), unique=True, min_size=2, max_size=9))
    options = {name: draw(st.sampled_from(CHOICES[name])) for name in names}
    if "penalty" in options:
        options["alpha"] = draw(st.sampled_from([0.003, 0.1, "cv"]))
    return options | {"target": "won" if options.get("loss") == "logistic" else "y"}


@settings(max_examples=250)
@given(combinations())
def test_settings_in_combination_reach_the_minimum_or_are_refused(options):
    table, reads = trips(500), []
    try:
        model = streamreg.fit(
            (reads.append(1) or table for _ in "1"), features=["x", "g", "z", "h"], **options
        )
    except UsageError:
        assert not reads
        return
    chosen = model.settings
    used = uniform(np.arange(500, dtype=np.uint64), 0, Draw.HOLDOUT) >= chosen.holdout
    table = table.filter(used & ((table["z"] < 12).to_numpy() if chosen.where else True))
    x, theta = matrix(table, model.coef), values(model.coef)
    y = (
        (table["won"] == "yes" if chosen.loss == "logistic" else table["y"])
        .to_numpy()
        .astype(float)
    )
    weights = table["w"].to_numpy() if chosen.weights else np.ones(len(y))
    weights = weights / weights.sum()
    scale = np.sqrt(weights @ (x - weights @ x) ** 2) * [
        name != "(intercept)" for name in model.coef
    ]
    alpha, share, delta = (
        model.alpha or 0.0,
        chosen.lasso_share,
        model.record.predictor.loss.parameter,
    )

    def cost(theta):
        score = x @ theta
        size = np.abs(score - y)
        loss = {
            "squared": size**2 / 2,
            "absolute": size,
            "huber": np.where(size < delta, size**2 / 2, delta * (size - delta / 2)),
            "logistic": np.logaddexp(0, score) - y * score,
        }[chosen.loss]
        standard = np.abs(theta * scale)
        return weights @ loss + alpha * (
            share * standard.sum() + (1 - share) / 2 * standard @ standard
        )

    predicted = 1 / (1 + np.exp(-x @ theta)) if chosen.loss == "logistic" else x @ theta
    np.testing.assert_allclose(model.predict(table), predicted, rtol=1e-7, atol=1e-8)
    assert model.rows == len(table)
    # The cost is convex, so at its minimum no move along any direction can lower it.
    rough = chosen.solver != "exact" and chosen.loss == "absolute"
    assert model.converged or rough or "separation" in model.summary()
    directions = np.vstack(
        [
            np.diag(1 / np.linalg.norm(x, axis=0)),
            np.linalg.inv(np.linalg.qr(x)[1] + 1e-6 * np.eye(len(theta))).T,
        ]
    )
    moves = [step * size for step in directions for size in (-1, -0.03, -1e-3, 1e-3, 0.03, 1)]
    slack = 1e-9 if chosen.solver == "exact" else 1e-2 if rough else 1e-4
    assert min(cost(theta + move) for move in moves) >= cost(theta) * (1 - slack)

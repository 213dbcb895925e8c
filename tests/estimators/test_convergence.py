"""`converged` means near the minimum. Otherwise a note says how far off the fit is, and why."""

import re

import numpy as np
import polars as pl
import pytest

import streamreg
from tests.tables import trips


@pytest.mark.parametrize("length", [600.0, 3.0])
@pytest.mark.parametrize(
    ("options", "cost"),
    [
        ({"target": "y", "loss": "quantile", "quantile": 0.99}, "quantile_loss"),
        ({"target": "y", "loss": "huber", "huber_delta": 1.0}, "huber_loss"),
        ({"target": "won", "loss": "logistic"}, "log_loss"),
    ],
)
@pytest.mark.usefixtures("as_if_large")
def test_start_and_end_fit_as_well_as_start_and_duration(length, options, cost):
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 3e7, 20_000)
    end = start + rng.exponential(length, len(start))
    size = (end - start) / length
    table = pl.DataFrame({"start": start, "end": end, "duration": end - start}).with_columns(
        y=3 * size + rng.standard_t(3, len(size)) * (1 + size),
        won=rng.logistic(size=len(size)) < size - 1,
    )
    model = streamreg.fit(table, features=["start", "end"], **options)
    easy = streamreg.fit(table, features=["start", "duration"], **options)
    assert (model.converged, model.notes) == (True, [])
    assert model.metrics[cost] == pytest.approx(easy.metrics[cost], rel=1e-7)
    if easy.std_error:
        # Rounding stops Newton's method at a gap of up to 1e-9, and the Hessian is off by its root.
        assert model.std_error["end"] == pytest.approx(easy.std_error["duration"], rel=3e-5)


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    area = rng.normal(2000, 700, 500)
    bedrooms = np.clip(np.round(area / 700 + rng.normal(0, 0.8, 500)), 1, 6)
    price = 50_000 + 130 * area + 15_000 * bedrooms + rng.normal(0, 50_000, 500)
    return pl.DataFrame({"area": area, "bedrooms": bedrooms, "y": price})


def removable(table, model):
    """The share of the model's squared error that least squares does not have."""
    x = np.column_stack([np.ones(len(table)), table.drop("y").to_numpy()])
    return 1 - np.linalg.lstsq(x, table["y"].to_numpy())[1][0] / len(table) / model.metrics["mse"]


def test_a_descent_that_stalls_says_how_far_off_it_is(houses):
    model = streamreg.fit(houses, target="y", solver="batch", learning_rate=1e-7, scale="none")
    assert (model.converged, model.descent.stopped) == (False, "stalled")
    (note,) = model.notes
    stated = float(re.search(r"An estimated (\S+)% of the cost", note)[1])
    assert stated == pytest.approx(100 * removable(houses, model), rel=0.05)
    assert "scale: standard" in note


@pytest.mark.parametrize("solver", ["batch", "minibatch", "sgd"])
@pytest.mark.parametrize("rate", [1e-4, 1e-2, 0.1])
@pytest.mark.parametrize("epochs", [3, 300])
def test_converged_is_being_near_the_minimum(houses, solver, rate, epochs):
    model = streamreg.fit(houses, target="y", solver=solver, learning_rate=rate, epochs=epochs)
    assert model.converged == (removable(houses, model) <= 1e-4)
    assert len(model.notes) == (not model.converged)


def test_divergence_quotes_the_costs_that_rose(houses):
    with pytest.raises(streamreg.FitError, match="diverged") as caught:
        streamreg.fit(houses, target="y", solver="batch", learning_rate=1.3)
    before, after = re.search(r"rose from (\S+) to (\S+)\. ", str(caught.value)).groups()
    assert float(before) < float(after)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"solver": "sgd", "learning_rate": 0.1}, "too large"),
        ({"solver": "sgd", "learning_rate": 0.1, "shuffle": False}, "too large"),
        ({"solver": "batch", "learning_rate": 0.1, "epochs": 5}, "Allow more epochs"),
        ({"solver": "batch", "learning_rate": 1e-6}, "Raise learning_rate"),
    ],
)
def test_the_advice_fits_the_cause(houses, options, advice):
    summary = streamreg.fit(houses, target="y", **options).summary()
    assert advice in summary
    assert ("more epochs" in summary) == ("more epochs" in advice)


@pytest.mark.parametrize(
    ("limit", "options"),
    [
        ("solvers.newton._MAX_EVALUATIONS", {"target": "won", "loss": "logistic"}),
        ("estimators.quantile._MAX_PASSES", {"target": "y", "loss": "absolute"}),
    ],
)
@pytest.mark.usefixtures("as_if_large")
def test_an_exact_solver_that_gives_up_says_so(limit, options, monkeypatch):
    monkeypatch.setattr(f"streamreg.{limit}", 1)
    model = streamreg.fit(trips(10_000), features=["x", "z"], **options)
    assert not model.converged
    assert re.match(r"An estimated \S+% of the cost.* limit on steps", *model.notes)


@pytest.mark.parametrize(("columns", "levels"), [(24, 1), (3, 40)])
def test_a_quantile_fit_converges_with_few_sampled_rows_for_each_term(columns, levels, monkeypatch):
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=(columns, 3000)), (levels * rng.random(3000) ** 2).astype(int)
    table = {f"x{j}": own for j, own in enumerate(x)} | {"g": level.astype(str)}
    y = x.sum(axis=0) + np.sin(level) + rng.standard_t(4, 3000)
    in_memory = streamreg.fit(table, y, loss="quantile", quantile=0.9)
    monkeypatch.setattr("streamreg.estimators.task._SAMPLE_ROWS", 300)
    model = streamreg.fit(table, y, loss="quantile", quantile=0.9)
    assert model.converged
    assert model.passes < 20
    assert model.metrics["quantile_loss"] == pytest.approx(in_memory.metrics["quantile_loss"])

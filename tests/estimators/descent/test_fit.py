import re
import tempfile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streamreg
from tests.tables import assert_same_fit, correlated, matrix, trips, values

SOLVERS = ["batch", "minibatch", "sgd"]


def textbook(x, y, rate, size, epochs, adagrad=False, decay=0):
    theta, squares = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for epoch in range(epochs):
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            gradient = x[rows].T @ (x[rows] @ theta - y[rows]) / len(y[rows])
            squares += gradient**2
            step = rate / (1 + epoch + start / len(y)) ** decay
            theta -= step * gradient / (np.sqrt(np.where(squares, squares, 1)) if adagrad else 1)
    return theta


def excess(table, model, **options):
    exact = streamreg.fit(table, target=model.target, **options)
    return model.evaluate(table)["mse"] / exact.metrics["mse"] - 1


@pytest.mark.parametrize(("solver", "size"), [("batch", 500), ("minibatch", 64), ("sgd", 1)])
@pytest.mark.parametrize(
    ("options", "loop"),
    [
        ({}, {}),
        ({"optimizer": "adagrad"}, {"adagrad": True}),
        ({"schedule": "inverse"}, {"decay": 1}),
        ({"schedule": "inverse_sqrt"}, {"decay": 0.5}),
    ],
)
def test_equals_the_textbook_loop(solver, size, options, loop, tmp_path):
    table = trips(500)
    table.write_parquet(tmp_path / "trips.parquet", row_group_size=130)
    options = (
        options
        | {
            "batch": {},
            "minibatch": {"batch_size": 64, "shuffle": False},
            "sgd": {"shuffle": False},
        }[solver]
    )
    model = streamreg.fit(
        tmp_path / "trips.parquet",
        target="y",
        features=["x", "g", "z"],
        interact="x*g",
        solver=solver,
        learning_rate=1e-3,
        scale="none",
        epochs=3,
        chunk_rows=37,
        **options,
    )
    expected = textbook(matrix(table, model.coef), table["y"].to_numpy(), 1e-3, size, 3, **loop)
    assert_allclose(values(model.coef), expected, rtol=1e-10)
    assert (len(model.descent.costs), model.descent.stopped) == (3, "epochs")


@pytest.mark.parametrize("solver", ["batch", "sgd"])
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaling(table, solver, scale):
    options = {"shuffle": False} if solver == "sgd" else {}
    model = streamreg.fit(
        table,
        target="y",
        features=["x", "z"],
        degree=2,
        solver=solver,
        learning_rate=1e-3,
        scale=scale,
        epochs=2,
        **options,
    )
    x = matrix(table, list(model.coef)[1:])
    z = (x - x.mean(0)) / x.std(0) if scale == "standard" else (x - x.min(0)) / np.ptp(x, axis=0)
    z = np.column_stack([np.ones(len(z)), z])
    expected = z @ textbook(z, table["y"].to_numpy(), 1e-3, len(z) if solver == "batch" else 1, 2)
    assert_allclose(model.predict(table), expected, rtol=1e-9, atol=1e-12)
    assert_allclose(matrix(table, model.coef) @ values(model.coef), expected, rtol=1e-9, atol=1e-12)


def test_stops_by_tol(table):
    model = streamreg.fit(
        table, target="y", features="x", solver="batch", learning_rate=0.5, tol=1e-9
    )
    costs = model.descent.costs
    assert (model.descent.stopped, model.converged) == ("tol", True)
    assert costs == sorted(costs, reverse=True)
    assert costs[-1] == pytest.approx(model.metrics["mse"] / 2)


@pytest.mark.parametrize("solver", SOLVERS)
def test_divergence_suggests_a_rate_that_works(solver, tmp_path):
    x = np.arange(1.0, 1001)
    options = {"target": "y", "solver": solver, "scale": "none", "output": tmp_path / "model.json"}
    with pytest.raises(streamreg.FitError, match="diverged") as caught:
        streamreg.fit({"x": x, "y": 3 * x + 1}, learning_rate=1e-3, **options)
    assert not list(tmp_path.iterdir())
    rate = re.search(r"learning_rate (\S+),", str(caught.value))[1]
    model = streamreg.fit({"x": x, "y": 3 * x + 1}, learning_rate=rate, **options)
    assert model.coef["x"] == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize("solver", ["minibatch", "sgd"])
@pytest.mark.parametrize("order", [None, "y", "x3"])
def test_one_epoch_lands_near_the_exact_fit(solver, order, as_if_large, monkeypatch):
    monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 1 << 20)
    table = correlated(100_000, 20, 1e8)
    table = table.sort(order) if order else table
    model = streamreg.fit(table, target="y", solver=solver, epochs=1)
    assert excess(table, model) < 2e-4
    assert model.std_error is None
    assert len(model.descent.trace) > 10


def test_batch_converges_in_a_few_passes(as_if_large):
    table = correlated(50_000, 20, 1e8).sort("y")
    model = streamreg.fit(table, target="y", solver="batch")
    assert model.converged
    assert model.passes <= 10
    assert excess(table, model) < 1e-8


def awkward(kind):
    rng, table = np.random.default_rng(1), trips(30_000).select("x", "z", "g", "y")
    row = pl.int_range(pl.len())
    return {
        "heavy tails": table.with_columns(
            c=rng.standard_cauchy(30_000), y=pl.col("y") + rng.standard_t(2, 30_000)
        ),
        "late outliers": table.with_columns(
            pl.when(row > 29_996).then(pl.col(c) * 1e5).otherwise(c).alias(c) for c in "xz"
        ),
        "rare levels": table.with_columns(
            r=rng.zipf(1.5, 30_000).clip(max=600).astype(str), d=row == 17_000
        ),
        "odd start": table.with_columns(
            x=pl.when(row < 9000).then(0).otherwise(pl.col("x") * 1e3 + 1e9)
        ),
        "collinear": table.with_columns(twin=2 * pl.col("x") - pl.col("z"), flat=0.1, again="g"),
    }[kind]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "kind", ["heavy tails", "late outliers", "rare levels", "odd start", "collinear"]
)
def test_awkward_data(solver, kind, as_if_large):
    table = awkward(kind)
    model = streamreg.fit(table, target="y", solver=solver, chunk_rows=4000)
    assert model.converged
    assert excess(table, model) < 1e-4


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options",
    [
        {"degree": 3, "weights": "w"},
        {"interact": ["x*g", "g*h"]},
        {"intercept": False, "reference": {"h": "w"}},
    ],
)
def test_every_kind_of_term(table, solver, options):
    options = options | {"features": ["x", "g", "z", "h"]}
    model = streamreg.fit(table, target="y", solver=solver, tol=1e-14, **options)
    assert_allclose(
        values(model.coef), values(streamreg.fit(table, target="y", **options).coef), 1e-3, 1e-5
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options", [{"intercept": False}, {"interact": "x*g", "features": ["z", "g"]}]
)
def test_a_timestamp_that_cannot_be_centred(table, solver, options):
    table = table.select(1.7e9 + 500 * pl.col("x"), "z", "g", "y").rename(
        {"literal": "x"}, strict=False
    )
    model = streamreg.fit(table, target="y", solver=solver, **options)
    assert model.converged
    assert excess(table, model, **options) < 1e-4


def test_a_rate_too_small_to_move_is_not_convergence(table):
    model = streamreg.fit(table, target="y", features="x", solver="batch", learning_rate=1e-8)
    assert (model.descent.stopped, model.converged) == ("stalled", False)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_perfect_fit_converges(solver):
    x = 1.7e12 + np.arange(1000.0)
    model = streamreg.fit({"x": x, "y": 2 * (x - 1.7e12)}, target="y", solver=solver)
    assert model.converged
    assert model.coef["x"] == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_flights_in_file_order(flights_table, solver):
    features = ["dep_delay", "distance", "air_time", "hour", "carrier", "origin", "dest"]
    model = streamreg.fit(flights_table, target="arr_delay", features=features, solver=solver)
    assert model.converged
    assert excess(flights_table, model, features=features) < 1e-4


def test_more_levels_than_the_exact_solver_takes():
    rng = np.random.default_rng(0)
    level, x = rng.integers(0, 20_000, 200_000), rng.normal(size=200_000)
    table = pl.DataFrame({"g": level, "x": x, "y": x + np.sin(level) + rng.normal(size=200_000)})
    model = streamreg.fit(table, target="y", categorical="g", solver="minibatch")
    assert len(model.summary().splitlines()) < 40
    within = table.select(pl.col("x", "y") - pl.col("x", "y").mean().over("g"))
    assert model.converged
    assert model.metrics["mse"] == pytest.approx(
        streamreg.fit(within, target="y").metrics["mse"], 1e-5
    )


def test_an_unfinished_fit_says_so():
    model = streamreg.fit(correlated(300, 20, 1e4), target="y", solver="minibatch", epochs=1)
    assert not model.converged
    assert "NOT CONVERGED" in model.summary()


def test_shuffling_depends_on_the_seed_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 10_000)
    monkeypatch.setattr("streamreg.passes.spool._RUN_BYTES", 5_000)
    table = trips(3000).sort("y")
    table.write_csv(tmp_path / "trips.csv")
    options = {
        "target": "y",
        "features": ["x", "g"],
        "solver": "sgd",
        "learning_rate": 0.002,
        "epochs": 3,
    }
    model = streamreg.fit(table, **options)
    assert_same_fit(
        model, streamreg.fit(tmp_path / "trips.csv", chunk_rows=77, threads=1, **options)
    )
    assert model.coef != streamreg.fit(table, seed=1, **options).coef
    assert excess(table, model, features=["x", "g"]) < 0.1
    assert excess(table, streamreg.fit(table, shuffle=False, **options), features=["x", "g"]) > 0.5


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_csv_is_parsed_once(table, solver, tmp_path, monkeypatch):
    table.write_csv(tmp_path / "trips.csv")
    parses, read_csv = [], pl.read_csv
    monkeypatch.setattr(pl, "read_csv", lambda *a, **k: parses.append(1) or read_csv(*a, **k))
    streamreg.fit(tmp_path / "trips.csv", target="y", features="x")
    once = len(parses)
    streamreg.fit(
        tmp_path / "trips.csv", target="y", features="x", solver=solver, optimizer="plain", epochs=4
    )
    assert len(parses) == 2 * once > 0


def test_a_full_disk_is_a_clear_error(table, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: SIM115
    with pytest.raises(streamreg.StorageError, match=r"TMPDIR.*No space left"):
        streamreg.fit(table, target="y", features="x", solver="sgd")


def test_the_first_epoch_ends_once_tol_is_within_reach(tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.estimators.descent.first_epoch._FEWEST_ROWS", 0)
    table = correlated(60_000, 3, 100).sort("y")
    table.write_csv(tmp_path / "data.csv")
    options = {"target": "y", "solver": "sgd", "tol": 5e-3}
    model = streamreg.fit(table, chunk_rows=1000, **options)
    assert (model.converged, model.passes, model.rows) == (True, 3, 60_000)
    whole_epoch = streamreg.fit(table, epochs=1, **options)
    assert excess(table, whole_epoch) < excess(table, model) < 5e-3
    assert_same_fit(streamreg.fit(tmp_path / "data.csv", **options), model)


def test_levels_that_the_sample_lacks_cost_no_passes(as_if_large):
    table = trips(10_000).with_columns(r=(pl.int_range(10_000) // 2).clip(0, 30).cast(pl.String))
    table = table.with_columns(y=pl.int_range(10_000) % 2)
    table = table.with_columns(y=pl.when(pl.col("r") == "30").then(pl.col("x") > 1).otherwise("y"))
    model = streamreg.fit(table, target="y", features="r", solver="batch", loss="logistic")
    assert model.converged
    assert model.passes <= 20

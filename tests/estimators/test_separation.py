import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import streamreg
from tests.tables import trips, values

SOLVERS = ["exact", "batch", "minibatch", "sgd"]
LOGISTIC = {"target": "won", "loss": "logistic"}


def one_class_where(table, condition, label="no"):
    return table.with_columns(won=pl.when(condition).then(pl.lit(label)).otherwise("won"))


@pytest.mark.parametrize("solver", ["exact", "batch", "minibatch"])
def test_perfect_separation_is_an_error(table, solver):
    options = {"target": "big", "features": "x", "loss": "logistic", "derive": {"big": "x > 5"}}
    with pytest.raises(streamreg.FitError, match="Perfect separation"):
        streamreg.fit(table, solver=solver, **options)
    assert streamreg.fit(table, penalty="ridge", alpha=1e-3, solver=solver, **options).converged


@pytest.mark.parametrize(("feature", "term"), [("g", "g=c"), ("flag", "flag")])
def test_the_other_terms_are_sound(table, feature, term):
    pure = pl.col("g") == "c"
    table = one_class_where(table, pure).with_columns(flag=pure)
    model = streamreg.fit(table, features=["x", feature], **LOGISTIC)
    rest = streamreg.fit(table.filter(~pure), features=["x", feature], **LOGISTIC)
    assert model.std_error[term] is None
    assert model.coef["x"] == pytest.approx(rest.coef["x"], rel=1e-7)
    assert model.std_error["x"] == pytest.approx(rest.std_error["x"], rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("level", "options", "named"),
    [
        ("c", {"features": ["x", "g", "h"]}, "g=c."),
        ("c", {"features": ["x", "g"], "interact": "x*g"}, "g=c, x*g=c."),
        ("c", {"features": ["x", "flag"]}, "flag."),
        ("c", {"features": ["x", "unflagged"]}, "(intercept), unflagged."),
        ("a", {"features": ["x", "g", "h"]}, "(intercept), g=b, g=c, g=d."),
    ],
)
@pytest.mark.usefixtures("as_if_large")
def test_every_solver_names_only_the_terms_at_fault(solver, level, options, named):
    pure = pl.col("g") == level
    table = one_class_where(trips(5000), pure).with_columns(flag=pure, unflagged=~pure)
    model = streamreg.fit(table, solver=solver, **options, **LOGISTIC)
    assert not model.converged
    (note,) = model.notes
    assert f"to infinity: {named} The others" in note
    assert ("takes its category with it: g=a." in note) == (level == "a")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.usefixtures("as_if_large")
def test_what_only_the_sample_separates_is_not_separated(solver):
    row = pl.int_range(pl.len())
    table = trips(10_000).with_columns(r=(row // 2).clip(upper_bound=30).cast(pl.String))
    table = one_class_where(one_class_where(table, row < 60), (row < 60) & (row % 2 == 0), "yes")
    model = streamreg.fit(table, features=["r"], solver=solver, **LOGISTIC)
    assert (model.converged, model.notes) == (True, [])


@pytest.fixture(scope="module")
def one_wild_value():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50_000)
    y = np.append(rng.logistic(size=len(x)) < x, True).astype(float)
    table = pl.DataFrame({"x": np.append(x, 99999), "won": y})
    # The wild row is predicted without error, so it adds nothing to the likelihood.
    return table, sm.Logit(y[:-1], sm.add_constant(x)).fit(disp=False, tol=1e-13)


def test_a_wild_value_is_not_separation(one_wild_value):
    table, expected = one_wild_value
    model = streamreg.fit(table, **LOGISTIC)
    assert (model.converged, model.notes) == (True, [])
    assert_allclose(values(model.coef), expected.params, rtol=1e-7)
    assert_allclose(values(model.std_error), expected.bse, rtol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_a_wild_value_does_not_stop_descent_early(one_wild_value, solver):
    table, expected = one_wild_value
    model = streamreg.fit(table, solver=solver, **LOGISTIC)
    assert model.converged
    assert model.metrics["log_loss"] == pytest.approx(-expected.llf / len(table), rel=1e-4)

"""What docs/coming-from.md says of other libraries, checked by running both sides.

tests/estimators/absorbed/test_fit.py compares absorbed effects and instruments with pyfixest.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import streamreg

ROWS = 400
TIGHT = {"tol": 1e-12, "max_iter": 10_000}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, w, noise = rng.normal(size=(3, ROWS))
    columns = {
        "y": x + w + noise,
        "count": rng.poisson(np.exp(0.3 * x + 0.5)),
        "amount": rng.gamma(2, np.exp(0.3 * x)),
        "yes": 1 * (x + rng.logistic(size=ROWS) > 0),
        "kind": np.digitize(x + noise, [-1, 1]),
        "firm": rng.integers(20, size=ROWS),
    }
    return pd.DataFrame({"x": 3 * x + 1, "w": w, **columns})


def ridge(alpha):
    return {"penalty": "ridge", "alpha": alpha}


@pytest.mark.parametrize(
    ("theirs", "target", "ours"),
    [
        (lm.Ridge(alpha=30), "y", ridge(30 / ROWS)),
        (lm.Lasso(alpha=0.1, **TIGHT), "y", {"penalty": "lasso", "alpha": 0.1}),
        (
            lm.ElasticNet(alpha=0.1, l1_ratio=0.3, **TIGHT),
            "y",
            {"penalty": "elasticnet", "alpha": 0.1, "l1_ratio": 0.3},
        ),
        (lm.LogisticRegression(C=0.1, **TIGHT), "yes", {"loss": "logistic", **ridge(10 / ROWS)}),
        (lm.LogisticRegression(**TIGHT), "kind", {"loss": "multinomial", **ridge(1 / ROWS)}),
        (lm.PoissonRegressor(**TIGHT), "count", {"loss": "poisson", **ridge(1)}),
        (lm.GammaRegressor(**TIGHT), "amount", {"loss": "gamma", **ridge(1)}),
        (lm.TweedieRegressor(power=1.5, **TIGHT), "count", {"loss": "tweedie", **ridge(1)}),
        (lm.QuantileRegressor(quantile=0.9, alpha=0), "y", {"loss": "quantile", "quantile": 0.9}),
        (make_pipeline(PolynomialFeatures(2), lm.LinearRegression()), "y", {"degree": 2}),
        (
            lm.SGDRegressor(
                penalty=None, learning_rate="constant", max_iter=2, tol=None, shuffle=False
            ),
            "y",
            {"solver": "sgd", "learning_rate": 0.01, "epochs": 2, "shuffle": False},
        ),
    ],
)
def test_scikit_learn_after_a_standard_scaler(data, theirs, target, ours):
    X = data[["x", "w"]]
    pipeline = make_pipeline(StandardScaler(), theirs).fit(X, data[target])
    model = streamreg.fit(data, target=target, features=["x", "w"], **ours)
    expected = getattr(pipeline, "predict_proba", pipeline.predict)(X)
    assert_allclose(model.predict(X), expected[:, 1] if target == "yes" else expected, atol=1e-5)


def test_statsmodels_needs_use_t_for_our_intervals(data):
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": data["firm"]}}
    for ours, theirs in [({"se": "robust"}, {"cov_type": "HC1"}), ({"cluster": "firm"}, clustered)]:
        upper = streamreg.fit(data, formula="y ~ x + w", **ours).table()["upper"].to_numpy()
        ols = smf.ols("y ~ x + w", data)
        assert_allclose(upper, ols.fit(**theirs, use_t=True).conf_int()[1])
        assert (upper > ols.fit(**theirs).conf_int()[1]).all()


def test_statsmodels_leaves_hc1_uncorrected_in_a_glm(data):
    model = streamreg.fit(data, formula="count ~ x", loss="poisson", se="robust")
    theirs = smf.glm("count ~ x", data, family=sm.families.Poisson()).fit(cov_type="HC1")
    assert model.std_error["x"] == pytest.approx(theirs.bse["x"] * np.sqrt(ROWS / (ROWS - 2)))
    assert model.metrics["deviance"] == pytest.approx(theirs.deviance / ROWS)


def test_statsmodels_robust_fit_is_huber_at_its_scale(data):
    theirs = smf.rlm("y ~ x + w", data).fit()
    model = streamreg.fit(data, formula="y ~ x + w", loss="huber", huber_delta=1.345 * theirs.scale)
    assert_allclose(list(model.coef.values()), theirs.params, rtol=1e-6)


def test_fixest_corrects_two_way_clusters_as_we_do_only_when_asked(data):
    pyfixest = pytest.importorskip("pyfixest")
    ours = streamreg.fit(data, formula="y ~ x", cluster=["firm", "kind"]).std_error["x"]
    default, conventional = (
        pyfixest.feols("y ~ x", data, {"CRV1": "firm+kind"}, ssc=pyfixest.ssc(G_df=rule)).se()["x"]
        for rule in ("min", "conventional")
    )
    assert ours == pytest.approx(conventional)
    assert ours != pytest.approx(default)


def test_a_learners_metrics_are_those_of_rivers_progressive_validation(data):
    river_metrics = pytest.importorskip("river.metrics")
    learner, mae = streamreg.OnlineRegressor(target="y"), river_metrics.MAE()
    for x, y in zip(data[["x", "w"]].to_dict("records"), data["y"], strict=True):
        mae.update(y, learner.predict_one(x))
        learner.learn_one(x, y)
    assert learner.metrics["mae"] == pytest.approx(mae.get())


@pytest.mark.parametrize(
    ("target", "loss", "metric"), [("y", "squared", "mse"), ("yes", "logistic", "log_loss")]
)
def test_vowpal_wabbits_average_loss_is_on_the_scale_of_our_metric(data, target, loss, metric):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    theirs = vowpalwabbit.Workspace(f"--quiet --loss_function {loss}")
    labels = 2 * data[target] - 1 if loss == "logistic" else data[target]
    for label, x, w in zip(labels, data["x"], data["w"], strict=True):
        theirs.learn(f"{label} | x:{x} w:{w}")
    learner = streamreg.OnlineRegressor(target=target, features=["x", "w"], loss=loss)
    learner.learn_many(data)
    assert learner.metrics[metric] == pytest.approx(theirs.get_sum_loss() / ROWS, rel=0.25)

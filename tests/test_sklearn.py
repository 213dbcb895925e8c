import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
    TweedieRegressor,
)
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamreg
from streamreg.sklearn import StreamClassifier, StreamRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(3, [1, 10, 0.1, 2], (600, 4))
Y = X @ [1, -0.2, 5, 0] + 7 + RNG.normal(size=600)
WEIGHTS = RNG.uniform(0, 2, 600)
DENSE = RNG.normal(1, 2, (600, 14)) * (RNG.random((600, 14)) < 0.2) * (np.arange(14) != 11)
SPARSE = sparse.csr_array(DENSE)
SPARSE_Y = DENSE @ RNG.normal(size=14) + 3 + RNG.normal(size=600)


@pytest.mark.filterwarnings("ignore:Perfect separation")
@parametrize_with_checks([StreamRegressor(), StreamClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_weighted_least_squares():
    ours, theirs = (m.fit(X, Y, WEIGHTS) for m in (StreamRegressor(), LinearRegression()))
    assert ours.coef_ == pytest.approx(theirs.coef_)
    assert ours.intercept_ == pytest.approx(theirs.intercept_)


def test_a_dependent_column_keeps_its_place():
    wider = np.column_stack([X[:, 0], 2 * X[:, 0], X[:, 1:]])
    fitted = StreamRegressor().fit(wider, Y)
    assert fitted.coef_[1] == 0
    assert fitted.predict(wider) == pytest.approx(wider @ fitted.coef_ + fitted.intercept_)


def test_a_grid_search_over_a_pipeline_agrees_with_elastic_net():
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {f"{name}__alpha": [0.01, 0.3]})
        .fit(X, Y)
        .cv_results_["mean_test_score"]
        for name, model in {
            "streamregressor": StreamRegressor(penalty="elasticnet"),
            "elasticnet": ElasticNet(tol=1e-12),
        }.items()
    )
    assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("settings", [{}, {"degree": 2}, {"penalty": "lasso", "alpha": 0.1}])
def test_partial_fit_equals_fit_on_the_concatenation(settings):
    weights, learner = np.ones(600), StreamRegressor(**settings)
    weights[200:400], weights[400:410] = WEIGHTS[200:400], 0
    for part in np.split(np.arange(600), [1, 3, 200, 400, 410]):
        learner.partial_fit(X[part], Y[part], None if all(weights[part] == 1) else weights[part])
    whole = StreamRegressor(**settings).fit(X, Y, weights)
    assert learner.coef_ == pytest.approx(whole.coef_, rel=1e-9)
    assert learner.intercept_ == pytest.approx(whole.intercept_, rel=1e-9)


@pytest.mark.parametrize("settings", [{"solver": "sgd"}, {"penalty": "ridge"}, {"loss": "huber"}])
def test_there_is_no_partial_fit_where_it_could_not_equal_fit(settings):
    assert not hasattr(StreamRegressor(**settings), "partial_fit")


@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f8"), ("C", "f4")])
def test_x_is_not_copied(order, dtype):
    large = np.asarray(RNG.normal(size=(300_000, 20)), dtype, order)
    y, learner = RNG.normal(size=len(large)), StreamRegressor(threads=1, chunk_rows=4096)
    learner.fit(large, y)  # Loading the kernels takes memory too.
    tracemalloc.start()
    learner.fit(large, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 4


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({}, LinearRegression()),
        ({"intercept": False}, LinearRegression(fit_intercept=False)),
        ({"alpha": 0.1}, Ridge(0.1 * WEIGHTS.sum())),
        ({"penalty": "lasso", "alpha": 0.1}, Lasso(0.1, tol=1e-12)),
    ],
)
def test_a_sparse_matrix_is_not_standardized(settings, peer):
    ours = StreamRegressor(**settings).fit(SPARSE.tocsc(), SPARSE_Y, WEIGHTS)
    peer.fit(DENSE, SPARSE_Y, WEIGHTS)
    assert ours.coef_ == pytest.approx(peer.coef_, abs=1e-7)
    assert ours.intercept_ == pytest.approx(peer.intercept_)
    assert ours.coef_[ours.terms_.index("features=12")] == ours.model_.coef["features=12"]
    assert ours.model_.predict(SPARSE) == pytest.approx(peer.predict(DENSE))


@pytest.mark.parametrize(("first", "later"), [(SPARSE, SPARSE), (SPARSE, DENSE), (DENSE, SPARSE)])
def test_sparse_and_dense_rows_may_follow_each_other(first, later):
    learner = StreamRegressor().partial_fit(first[:2], SPARSE_Y[:2])
    learner.partial_fit(later[2:], SPARSE_Y[2:])
    expected = LinearRegression().fit(DENSE, SPARSE_Y).predict(DENSE)
    assert learner.predict(later) == pytest.approx(expected)


def test_a_sparse_matrix_is_never_made_dense():
    columns = RNG.choice(RNG.integers(0, 10**7, 30), 5000)
    wide = sparse.csr_array((np.ones(5000), columns, np.arange(5001)), (5000, 10**7))
    model = streamreg.fit(wide, columns % 7, intercept=False)
    assert model.coef == pytest.approx({f"features={key}": key % 7 for key in columns})


def test_nan_in_a_sparse_matrix_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        StreamRegressor().fit(SPARSE * np.nan, SPARSE_Y)


def test_sources_do_not_import_scipy_sparse():
    code = (
        "import sys; from streamreg.sources.targets import named_columns; named_columns({});"
        "sys.exit('scipy.sparse' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def classes_of(labels):
    noisy = Y + np.random.default_rng(1).normal(0, 2, len(Y))
    return np.array(labels)[noisy.argsort().argsort() * len(labels) // len(Y)]


@pytest.mark.parametrize(
    ("labels", "loss"),
    [
        (["10", "9"], "auto"),
        ([True, False], "multinomial"),
        (["10", "9", "2"], "auto"),
        (["a", "a ", ""], "auto"),
    ],
)
def test_the_classifier_agrees_with_logistic_regression(labels, loss):
    y = classes_of(labels)
    ours = StreamClassifier(loss=loss).fit(X, y, WEIGHTS)
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y, WEIGHTS)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X))
    assert (ours.predict(X) == theirs.predict(X)).all()
    assert ours.decision_function(X) == pytest.approx(
        (X @ ours.coef_.T + ours.intercept_).squeeze()
    )


def test_a_sparse_classifier():
    y = np.digitize(SPARSE_Y, [2, 4])
    ours = StreamClassifier(alpha=0.01).fit(SPARSE, y)
    theirs = LogisticRegression(C=1 / 6, solver="newton-cholesky", tol=1e-12).fit(DENSE, y)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-7)
    assert ours.predict_proba(SPARSE) == pytest.approx(theirs.predict_proba(DENSE))


def test_separated_classes_get_a_weak_ridge_unless_that_is_ruled_out():
    y = X[:, 0] > 3
    with pytest.warns(ConvergenceWarning, match="Perfect separation"):
        fitted = StreamClassifier().fit(X, y)
    assert fitted.coef_ == pytest.approx(StreamClassifier(alpha=1e-4).fit(X, y).coef_)
    with pytest.raises(streamreg.FitError, match="Perfect separation"):
        StreamClassifier(penalty="none").fit(X, y)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.2), ("gamma", 2)])
def test_counts_and_amounts(loss, power):
    y, settings = np.exp(Y / 10), {"tweedie_power": power} if loss == "tweedie" else {}
    ours = StreamRegressor(loss=loss, **settings).fit(X, y, WEIGHTS)
    theirs = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-13)
    assert ours.predict(X) == pytest.approx(theirs.fit(X, y, WEIGHTS).predict(X))


FRAME = pl.DataFrame({"y": X[:, 0], "Weight": X[:, 1], "town": RNG.choice([*"abc"], 600)})
FRAMES = {
    "polars": lambda frame: frame,
    "arrow": pl.DataFrame.to_arrow,
    "pandas": pl.DataFrame.to_pandas,
    "categorical": lambda frame: frame.to_pandas().astype({"town": "category"})[::-1][::-1],
}


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("estimator", [StreamRegressor, StreamClassifier])
def test_text_columns_are_categories(estimator, kind):
    regresses, frame = estimator is StreamRegressor, FRAMES[kind](FRAME)
    y, dummies = Y if regresses else classes_of([*"uvw"]), FRAME.to_dummies("town").drop("town_a")
    ours, expected = (estimator().fit(data, y, WEIGHTS) for data in (frame, dummies))
    assert ours.terms_ == ["y", "Weight", "town=b", "town=c"]
    assert ours.feature_names_in_.tolist() == FRAME.columns
    assert ours.coef_ == pytest.approx(expected.coef_)
    predict = estimator.predict if regresses else estimator.decision_function
    assert predict(ours, frame) == pytest.approx(predict(expected, dummies))

    shares = np.average(dummies[:, 2:].to_numpy(), axis=0, weights=WEIGHTS)
    average = dummies.with_columns(town_b=shares[0], town_c=shares[1])
    new = FRAMES[kind](FRAME.with_columns(town=pl.lit("new")))
    assert predict(ours, new) == pytest.approx(predict(expected, average))
    with pytest.raises(ValueError, match=r"missing values \(town 600\)"):
        ours.predict(FRAMES[kind](FRAME.with_columns(town=pl.lit(None, pl.String))))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_frame_with_text_in_cross_validation_and_in_parts():
    frame = FRAME.to_pandas()
    scores = cross_val_score(StreamClassifier(), frame, Y.mean() < Y, scoring="roc_auc")
    assert scores.min() > 0.8
    learner = StreamRegressor().partial_fit(frame[:300], pd.Series(Y[:300]))
    learner.partial_fit(frame[300:], Y[300:], 1.0)
    assert learner.coef_ == pytest.approx(StreamRegressor().fit(frame, Y).coef_)

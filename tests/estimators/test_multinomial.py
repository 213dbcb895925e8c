import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import streamreg
from streamreg.estimators import covariance

CLASSES = ["bike", "bus", "car", "walk"]
OPTIONS = {"target": "mode", "features": ["x", "z", "g"], "loss": "multinomial"}


def journeys(count=3000, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(50, 10, count), rng.normal(size=count), rng.integers(0, 3, count)
    score = np.outer(x - 50, [0, 0.05, 0.1, -0.1]) + np.outer(z, [0, 1, -1, 0.5])
    score += np.array([[0, 0, 0, 0], [0, 1, 0, -1], [1, 0, 0.5, 0]])[g]
    mode = (score + rng.gumbel(size=score.shape)).argmax(axis=1)
    columns = {"x": x, "z": z, "g": np.array(["a", "b", "c"])[g], "mode": np.array(CLASSES)[mode]}
    return pl.DataFrame(
        columns | {"w": rng.integers(1, 4, count), "firm": rng.integers(0, 40, count)}
    ).with_columns(year=pl.int_range(pl.len()) % 25)


def design(table):
    dummies = [(table["g"] == level).to_numpy() for level in "bc"]
    return np.column_stack([np.ones(len(table)), table["x"], table["z"], *dummies])


def codes(table):
    return np.searchsorted(CLASSES, table["mode"].to_numpy())


def peer(table, **fitting):
    return sm.MNLogit(codes(table), design(table)).fit(disp=0, tol=1e-13, **fitting)


def values(named):
    return np.array(list(named.values()))


@pytest.mark.parametrize("large", [False, True])
def test_it_matches_statsmodels(large, request):
    if large:
        request.getfixturevalue("as_if_large")
    table = journeys(8000)
    model, expected = streamreg.fit(table, **OPTIONS), peer(table)
    terms = ["(intercept)", "x", "z", "g=b", "g=c"]
    assert model.converged
    assert model.classes == CLASSES
    assert list(model.coef) == [f"{label}:{term}" for label in CLASSES[1:] for term in terms]
    assert_allclose(values(model.coef), expected.params.T.ravel(), rtol=1e-7)
    assert_allclose(values(model.std_error), expected.bse.T.ravel(), rtol=1e-7)
    assert_allclose(model.covariance, expected.cov_params(), rtol=1e-6, atol=1e-12)
    assert_allclose(model.predict(table), expected.predict(), rtol=1e-7)
    figures = [expected.prsquared, expected.llf, expected.aic, expected.bic]
    assert list(model.statistics.values()) == pytest.approx(figures, rel=1e-9)

    inference, named = model.record.inference, np.array(list(model.coef))
    for test, word in ((inference.categories["g"], "g="), (inference.overall, ":[xzg]")):
        chosen = pl.Series(named).str.contains(word).to_numpy()
        coef, matrix = expected.params.T.ravel()[chosen], expected.cov_params()[chosen][:, chosen]
        assert test.f * test.terms == pytest.approx(coef @ np.linalg.solve(matrix, coef))


def test_the_published_figures_of_anes96(reference):
    model = streamreg.fit(
        reference / "published" / "anes96.csv",
        target="PID",
        derive={"logpopul": "ln(popul + 0.1)"},
        features=["logpopul", "selfLR", "age", "educ", "income"],
        loss="multinomial",
    )
    assert model.statistics["log_likelihood"] == pytest.approx(-1461.922747, abs=5e-7)
    assert model.coef["1:selfLR"] == pytest.approx(0.29771435, abs=5e-9)
    assert model.std_error["1:selfLR"] == pytest.approx(0.09362680, abs=5e-9)


@pytest.mark.parametrize("spooled", [False, True])
@pytest.mark.parametrize("cluster", [[], ["firm"], ["firm", "year"]])
def test_robust_and_clustered_errors(cluster, spooled, monkeypatch):
    if spooled:
        monkeypatch.setattr(covariance, "_MOST_LISTED", 30)
    table = journeys()
    model = streamreg.fit(
        table, **OPTIONS, **({"cluster": cluster} if cluster else {"se": "robust"})
    )
    plain = peer(table)
    gradients = plain.model.score_obs(plain.params.T.ravel())
    rows, terms = gradients.shape

    def meat(*columns):
        ids = table.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy()
        np.add.at(sums := np.zeros((ids.max() + 1, terms)), ids, gradients)
        return sums.T @ sums * len(sums) / (len(sums) - 1) * (rows - 1) / (rows - terms)

    middle = sum(map(meat, cluster)) if cluster else meat("x")
    middle -= meat(*cluster) if len(cluster) == 2 else 0
    expected = plain.cov_params() @ middle @ plain.cov_params()
    assert_allclose(values(model.std_error), np.sqrt(expected.diagonal()), rtol=1e-7)


def test_whole_weights_repeat_their_rows_and_metrics_are_scikit_learns():
    table = journeys()
    model = streamreg.fit(table, weights="w", **OPTIONS)
    expected = peer(table[np.arange(len(table)).repeat(table["w"])])
    assert_allclose(values(model.coef), expected.params.T.ravel(), rtol=1e-7)
    assert_allclose(values(model.std_error), expected.bse.T.ravel(), rtol=1e-7)
    y, chances, weighted = codes(table), model.predict(table), {"sample_weight": table["w"]}
    macro = metrics.precision_recall_fscore_support(
        y, chances.argmax(axis=1), average="macro", **weighted
    )
    figures = dict(zip(("precision", "recall", "f1"), macro, strict=False)) | {
        "log_loss": metrics.log_loss(y, chances, **weighted),
        "accuracy": metrics.accuracy_score(y, chances.argmax(axis=1), **weighted),
    }
    assert model.metrics == pytest.approx(figures)
    assert model.evaluate(table) == pytest.approx(figures)


def test_two_classes_give_the_logistic_fit():
    table = journeys().filter(pl.col("mode").is_in(["bus", "car"]))
    ours = streamreg.fit(table, **OPTIONS)
    logistic = streamreg.fit(table, **OPTIONS | {"loss": "logistic"})
    assert ours.coef == pytest.approx({f"car:{k}": v for k, v in logistic.coef.items()}, rel=1e-8)
    assert_allclose(values(ours.std_error), values(logistic.std_error), rtol=1e-7)


@pytest.mark.parametrize(("penalty", "share"), [("ridge", 0), ("lasso", 1), ("elasticnet", 0.5)])
def test_penalties_match_scikit_learn(penalty, share):
    table = journeys(600).filter(pl.col("mode") != "walk")  # An even count has no unique lasso.
    model = streamreg.fit(table, **OPTIONS, penalty=penalty, alpha=0.02)
    x = np.column_stack([table["x"], table["z"], table["g"].to_dummies()])
    expected = LogisticRegression(
        C=1 / (0.02 * len(x)), l1_ratio=share, solver="saga", tol=1e-11, max_iter=10_000
    ).fit((x - x.mean(axis=0)) / x.std(axis=0), table["mode"])
    coef = values(model.coef).reshape(3, -1)
    assert_allclose(coef[:, 1:3] * x.std(axis=0)[:2], expected.coef_[:, :2], atol=1e-7)
    assert coef[:, 0].sum() == pytest.approx(0, abs=1e-12)
    chances = expected.predict_proba((x - x.mean(axis=0)) / x.std(axis=0))
    assert_allclose(model.predict(table), chances, rtol=1e-6)


@pytest.mark.parametrize(("penalty", "large"), [("ridge", True), ("lasso", False)])
def test_cross_validation_chooses_a_strength_that_does_well_on_new_rows(penalty, large, request):
    if large:
        request.getfixturevalue("as_if_large")
    noise = {f"n{j}": pl.int_range(pl.len()).hash(j) % 100 for j in range(20)}
    table, new = (journeys(*size).with_columns(**noise) for size in ((2500, 0), (20_000, 1)))
    options = OPTIONS | {"features": ["x", "z", "g", *noise], "penalty": penalty}
    model = streamreg.fit(table, **options)
    given = [streamreg.fit(table, **options, alpha=model.alpha * by) for by in (1, 30, 1e-3)]
    same, stronger, weaker = (one.evaluate(new)["log_loss"] for one in given)
    assert_allclose(model.predict(new), given[0].predict(new), rtol=1e-6)
    assert same < min(stronger, weaker)
    assert min(model.path.errors) == pytest.approx(same, rel=0.04)


def test_a_thousand_classes():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.append(np.arange(1000), rng.integers(0, 1000, 1000)))
    model = streamreg.fit({"y": y}, target="y", loss="multinomial")
    counts = np.bincount(y)
    assert model.classes == list(map(str, range(1000)))
    assert_allclose(values(model.coef), np.log(counts[1:] / counts[0]), atol=1e-9)
    assert_allclose(values(model.std_error), np.sqrt(1 / counts[1:] + 1 / counts[0]), rtol=1e-7)


def test_terms_that_float64_can_hardly_tell_apart():
    table = journeys().with_columns(start=1e9 + 1e6 * pl.col("x").round(3))
    table = table.with_columns(end=pl.col("start") + pl.col("z").round(3) * 8)
    table = table.with_columns(duration=pl.col("end") - pl.col("start"))
    hard, easy = (
        streamreg.fit(table, **OPTIONS | {"features": ["start", other, "g"]})
        for other in ("end", "duration")
    )
    assert hard.converged
    for label in CLASSES[1:]:
        for figures in ("coef", "std_error"):
            expected = getattr(easy, figures)[f"{label}:duration"]
            assert getattr(hard, figures)[f"{label}:end"] == pytest.approx(expected, rel=1e-7)


def test_a_bag_equals_its_columns():
    table = journeys().with_columns(a=pl.col("z") > 0.5, b=pl.col("firm") < 10)
    tags = [["a"] * a + ["b"] * b for a, b in table.select("a", "b").rows()]
    bagged, plain = (
        streamreg.fit(table.with_columns(tags=pl.Series(tags)), cluster="year", **options)
        for options in (OPTIONS | {"features": ["g", *more]} for more in (["tags"], ["a", "b"]))
    )
    assert_allclose(values(bagged.coef), values(plain.coef), rtol=1e-8)
    assert_allclose(values(bagged.std_error), values(plain.std_error), rtol=1e-7)


@pytest.mark.parametrize(
    ("level", "label", "named"),
    [
        ("b", "car", ["car:g=b"]),
        ("a", "car", ["car:(intercept)", "car:g=b", "car:g=c"]),
        ("c", "bike", ["bus:g=c", "car:g=c", "walk:g=c"]),
    ],
)
def test_a_class_that_a_level_lacks_has_no_finite_fit(level, label, named, as_if_large):
    table = journeys(8000).filter((pl.col("g") != level) | (pl.col("mode") != label))
    model = streamreg.fit(table, **OPTIONS)
    assert not model.converged
    assert model.passes <= 16
    assert [name for name, error in model.std_error.items() if error is None] == named
    assert f"to infinity: {', '.join(named)}." in model.notes[0]
    by_descent = streamreg.fit(table, **OPTIONS, solver="batch")
    assert by_descent.notes[0] == model.notes[0]
    nearly = streamreg.fit(table, **OPTIONS, penalty="ridge", alpha=1e-11)
    assert model.coef["bus:z"] == pytest.approx(nearly.coef["bus:z"] - nearly.coef["bike:z"])


def test_a_number_that_separates_one_class_or_all():
    table = journeys(500).with_columns(
        mode=pl.when(pl.col("z") > 1).then(pl.lit("zip")).otherwise("mode")
    )
    model = streamreg.fit(table, **OPTIONS | {"features": ["x", "z"]})
    lost = [name for name, error in model.std_error.items() if error is None]
    assert lost == ["zip:(intercept)", "zip:x", "zip:z"]
    by_descent = streamreg.fit(table, **OPTIONS | {"features": ["x", "z"]}, solver="batch")
    assert "to infinity: zip:(intercept), zip:z." in by_descent.notes[0]
    with pytest.raises(streamreg.FitError, match="Perfect separation"):
        streamreg.fit(table.with_columns(mode=pl.col("z").round().clip(-1, 1)), **OPTIONS)


def test_predictions_have_the_likeliest_class_and_each_probability(tmp_path):
    table = journeys()
    streamreg.fit(table, **OPTIONS, output=tmp_path / "model.json")
    model = streamreg.load(tmp_path / "model.json")
    new = pl.DataFrame({"x": [50, None, 70, 30], "z": [1, 0, -1, 0], "g": ["a", "b", "c", "new"]})
    coef = np.vstack([np.zeros(5), values(model.coef).reshape(3, 5)])
    expected = special.softmax(design(new) @ coef.T, axis=1)
    expected[3] = np.nan
    assert_allclose(model.predict(new), expected)
    for name, read in {"csv": pl.read_csv, "ndjson": pl.read_ndjson, "pq": pl.read_parquet}.items():
        for _ in range(2):  # Its own output may be replaced.
            model.predict_to(new, tmp_path / f"out.{name}", keep="g")
        written = read(tmp_path / f"out.{name}")
        assert written.columns == ["g", "prediction", *(f"probability_{c}" for c in CLASSES)]
        assert written["prediction"].to_list() == ["bus", None, "car", None]
        assert_allclose(written[:, 2:].to_numpy(), expected)
    shares = [(table["g"] == level).mean() for level in "bc"]
    averaged = special.softmax(coef @ [1, 30, 0, *shares])
    assert_allclose(model.predict(new, unseen="average")[3], averaged)


def test_a_class_that_training_lacked_is_skipped_and_counted():
    table = journeys().with_columns(
        mode=pl.when(pl.col("year") == 24, pl.col("z") > 1).then(pl.lit("tram")).otherwise("mode")
    )
    trams = (table["mode"] == "tram").sum()
    model = streamreg.fit(table, **OPTIONS, holdout_where="year >= 20")
    held = table.filter(pl.col("year") >= 20, pl.col("mode") != "tram")
    assert model.classes == CLASSES
    assert model.holdout_rows == len(held)
    assert model.holdout_metrics == pytest.approx(model.evaluate(held))
    assert f"leaves out {trams} rows: levels unseen in training (mode {trams})" in model.notes[0]
    assert model.evaluate(table).rows_skipped == trams


def test_targets_and_settings_that_cannot_work():
    table = journeys()
    gappy = table.with_columns(x=pl.when(pl.col("mode") != "bus").then("x"))
    for data, options, message in [
        (table, {"target": "x", "features": "z"}, "at most 1,000 classes"),
        (table, {"where": "mode = 'bus'"}, "two values or more, but 'mode' has 'bus'"),
        (table, {"offset": "z"}, "offset"),
        (table, {"positive": "bus"}, "positive"),
        (table, {"target": "firm", "degree": 25, "memory": "100GB"}, "for each of 40 classes"),
        (gappy, {}, "in which 'mode' is 'bus' has a missing value"),
    ]:
        with pytest.raises(streamreg.StreamregError, match=message):
            streamreg.fit(data, **OPTIONS | options)


def test_many_classes_are_steered_by_a_part_of_the_rows_to_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(32_000, 8))
    y = (X @ rng.normal(0, 0.5, (8, 21)) + rng.gumbel(size=(len(X), 21))).argmax(axis=1)
    y[1:120:3] = 21  # A class that every third row, which is the part, lacks.
    steered = streamreg.fit(X, y, loss="multinomial")
    monkeypatch.setattr("streamreg.estimators.screening._ROWS_PER_TERM", len(X))
    plain = streamreg.fit(X, y, loss="multinomial")
    assert steered.converged
    assert steered.coef == pytest.approx(plain.coef, abs=1e-9)
    assert steered.std_error == pytest.approx(plain.std_error, rel=1e-6)

"""Absorbed effects against fits on dummies, and against pyfixest."""

import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg
from streamreg.errors import DataError, UsageError
from streamreg.estimators.absorbed import graph, matrix, panel, poisson, preconditioner, within
from tests.tables import assert_same_fit, values
from tests.wages import wages

MODEL = {"target": "y", "features": ["x", "d"], "absorb": ["worker", "firm", "year"]}


def without_singletons(table, effects):
    for name in effects:
        if len(kept := table.filter(pl.len().over(name.split("*")) > 1)) < len(table):
            return without_singletons(kept, effects)
    return table


def on_dummies(table, effects, columns):
    """The columns' coefficients, each row's fitted value, and whether those are identified."""
    labels = (table.select(pl.concat_str(name.split("*"), separator="*")) for name in effects)
    dummies = np.hstack([own.to_dummies().to_numpy() for own in labels])
    design, root = np.hstack([table[columns].to_numpy(), dummies]), np.sqrt(table["w"].to_numpy())
    beta, _, rank, _ = np.linalg.lstsq(design * root[:, None], table["y"].to_numpy() * root, 1e-11)
    identified = rank == np.linalg.matrix_rank(dummies) + len(columns)
    return beta[: len(columns)], design @ beta, identified


@pytest.fixture
def as_if_huge(monkeypatch):
    """Small blocks, thinned graphs and the tolerance of large panels."""
    monkeypatch.setattr(panel, "BLOCK_ROWS", 300)
    monkeypatch.setattr(preconditioner, "LEAST_EDGES", 0)
    monkeypatch.setattr(preconditioner, "_EDGES_PER_LEVEL", 2)
    monkeypatch.setattr(preconditioner, "FEW_LEVELS", 5)
    monkeypatch.setattr(within, "SMALL_PRODUCTS", 0)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    islands=st.integers(1, 3),
    moves=st.sampled_from([0.0, 0.1, 1.0]),
    effects=st.lists(
        st.sampled_from(["worker", "firm", "year", "industry", "industry*year"]),
        min_size=1,
        max_size=4,
        unique=True,
    ),
    block_rows=st.sampled_from([7, 60, 1000]),
    large=st.booleans(),
)
def test_equals_a_fit_on_dummies(seed, islands, moves, effects, block_rows, large):
    """The panels are unbalanced, and may be disconnected. Firms are nested in industries."""
    table = wages(50, 12, seed, moves, islands)
    kept = without_singletons(table, effects)
    coef, fitted, identified = on_dummies(kept, effects, ["x", "d"])
    assume(identified)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(panel, "BLOCK_ROWS", block_rows)
        if large:
            patch.setattr(preconditioner, "FEW_LEVELS", 1)
            patch.setattr(within, "SMALL_PRODUCTS", 0)
            patch.setattr(matrix, "MOST_DENSE", 8)
        model = streamreg.fit(table, **MODEL | {"absorb": effects}, weights="w")
    assert model.converged
    assert (model.rows, model.statistics["singletons"]) == (len(kept), len(table) - len(kept))
    assert_allclose(values(model.coef), coef, rtol=1e-9)
    assert_allclose(model.predict(kept), fitted, atol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("errors", ["iid", "hetero", "firm", "industry", "batch", "worker+batch"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + d | worker + firm + year",
        "y ~ x | worker + firm | d ~ z + q",
        "count ~ x | worker + firm",
    ],
)
def test_errors_equal_pyfixest(formula, errors, weights):
    pyfixest = pytest.importorskip("pyfixest")
    table, counts = wages(200, 20, moves=0.3), formula.startswith("count")
    asked = {"iid": {}, "hetero": {"se": "robust"}}.get(errors, {"cluster": errors.split("+")})
    loss = "poisson" if counts else "squared"
    model = streamreg.fit(table, formula=formula, weights=weights, loss=loss, **asked)
    fitted = table.filter(np.isfinite(model.predict(table))) if counts else table
    # Classical Poisson errors have no correction for a small sample, as in a fit on dummies.
    options = {"iwls_tol": 1e-13, "ssc": pyfixest.ssc(k_adj=errors != "iid")} if counts else {}
    with warnings.catch_warnings(action="ignore"):
        theirs = (pyfixest.fepois if counts else pyfixest.feols)(
            formula,
            fitted.to_pandas(),
            vcov={"CRV1": errors} if "cluster" in asked else errors,
            weights=weights,
            demeaner=pyfixest.MapDemeaner(fixef_tol=1e-12),
            **options,
        )
    assert model.rows == theirs._N
    assert model.coef == pytest.approx(theirs.coef().to_dict(), rel=1e-7)
    assert model.std_error == pytest.approx(theirs.se().to_dict(), rel=1e-6)
    if formula.startswith("y ~ x + d"):
        assert model.statistics["within_r2"] == pytest.approx(theirs._r2_within)
        assert model.metrics["r2"] == pytest.approx(theirs._r2)
        assert dict(model.table()["term", "p"].rows()) == pytest.approx(theirs.pvalue().to_dict())


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_any_terms_equal_those_beside_categories(loss):
    table = wages(150, 8, moves=0.5).with_columns(pl.col("x") + 1000)
    model = {
        "target": "count",
        "loss": loss,
        "offset": "ln(w)",
        "degree": {"x": 2},
        "spline": {"z": 3},
        "interact": ["d*batch"],
    }
    features = ["x", "d", "z", "batch"]
    absorbed = streamreg.fit(table, features=features, absorb="firm", **model)
    plain = streamreg.fit(table, features=["firm", *features], **model)
    assert list(absorbed.coef) == [n for n in plain.coef if not n.startswith(("firm=", "(inter"))]
    assert absorbed.coef == pytest.approx({n: plain.coef[n] for n in absorbed.coef}, rel=1e-7)
    assert absorbed.std_error == pytest.approx({n: plain.std_error[n] for n in absorbed.coef})
    assert_allclose(absorbed.predict(table), plain.predict(table), rtol=1e-7)
    new = table.with_columns(firm=pl.lit("new"))
    assert_allclose(*(m.predict(new, unseen="average") for m in (absorbed, plain)), rtol=1e-7)
    for name in absorbed.statistics.keys() & plain.statistics.keys():
        assert absorbed.statistics[name] == pytest.approx(plain.statistics[name]), name


@pytest.mark.usefixtures("as_if_huge")
def test_a_feature_that_the_effects_explain_is_dropped_by_name():
    table = wages(400, 60, moves=0.1).with_columns(
        age=pl.col("year") - pl.col("worker") % 37 * 0.3, twice=2 * pl.col("x") + pl.col("year")
    )
    model = streamreg.fit(table, **MODEL | {"features": ["x", "age", "twice"]}, interact="x*age")
    assert model.dropped == ["age", "twice"]
    assert "explain all of: age." in model.summary()
    kept = without_singletons(table, MODEL["absorb"]).with_columns(
        w=1, both=pl.col("x") * pl.col("age")
    )
    coef, fitted, _ = on_dummies(kept, MODEL["absorb"], ["x", "both"])
    assert_allclose(values(model.coef), coef, rtol=1e-9)
    score = kept["x", "both"].to_numpy() @ coef
    for (name,), own in model.effects().group_by("effect"):
        score += kept[name].cast(pl.String).replace_strict(own["level"], own["value"]).to_numpy()
    assert_allclose(score, fitted, atol=1e-5)


def chain(firms):
    """Each worker goes from one firm to the next, which is as badly connected as can be."""
    rng, row = np.random.default_rng(0), np.arange(4 * firms)
    x, effect = rng.normal(size=len(row)), rng.normal(size=firms + 1).cumsum()[(row + 2) // 4]
    return pl.DataFrame({"worker": row // 4, "firm": (row + 2) // 4, "x": x, "y": 2 * x + effect})


@pytest.mark.parametrize("absorb", [["worker", "firm"], ["pair", "worker", "firm"]])
def test_a_badly_connected_graph_takes_few_iterations(monkeypatch, absorb):
    monkeypatch.setattr(graph, "MOST_ITERATIONS", 150)
    table = pl.concat([chain(3000)] * 8).with_columns(pair=pl.int_range(pl.len()).shuffle(0) // 24)
    model = streamreg.fit(table, target="y", absorb=absorb, features="x")
    assert model.converged
    assert model.coef == pytest.approx({"x": 2})


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("block_rows", [4, 60])
@pytest.mark.parametrize("others", [[], ["year"], ["year", "industry", "batch"]])
@pytest.mark.parametrize("most_dense", [0, 12])
def test_cells_give_the_products_of_the_rows(monkeypatch, weights, block_rows, others, most_dense):
    """The smaller blocks leave some workers too large to be eliminated."""
    monkeypatch.setattr(panel, "BLOCK_ROWS", block_rows)
    monkeypatch.setattr(matrix, "MOST_DENSE", most_dense)
    monkeypatch.setattr(matrix, "ROWS_PER_CELL", 0)
    project, products = within.project, []

    def comparing(rows, *arguments):
        vectors, own = np.random.default_rng(0).normal(size=(rows.slots, 4)), matrix.Matrix(rows)
        products.append(own.times(vectors))
        own.condense()
        assert own.panel is not rows
        products.append(own.times(vectors))
        return project(rows, *arguments)

    monkeypatch.setattr(within, "project", comparing)
    absorb = ["worker", "firm", *others]
    streamreg.fit(wages(40, 20, moves=0.3), **MODEL | {"absorb": absorb}, weights=weights)
    assert_allclose(products[1], products[0], atol=1e-11)


@pytest.mark.parametrize(("module", "limit"), [(graph, "MOST_ITERATIONS"), (poisson, "MOST_STEPS")])
def test_a_solve_that_stops_short_says_so(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    loss = "poisson" if module is poisson else "squared"
    model = streamreg.fit(wages(200, 30), **MODEL | {"target": "count"}, loss=loss)
    assert not model.converged
    assert "NOT CONVERGED" in model.summary()


def test_singletons_are_dropped_until_none_is_left():
    path = chain(500)[::2].with_columns(pl.col("worker", "firm") + 1000)
    with pytest.raises(DataError, match="No row is left"):
        streamreg.fit(path, target="y", absorb=["worker", "firm"])
    model = streamreg.fit(pl.concat([path, chain(5)]), target="y", absorb=["worker", "firm"])
    assert (model.rows, model.statistics["singletons"]) == (20, 1000)
    assert np.isnan(model.predict(path)).all()


@pytest.mark.usefixtures("as_if_huge")
def test_order_chunks_threads_and_types_of_ids_change_nothing(tmp_path):
    table, model = wages(500, 40), MODEL | {"cluster": ["firm", "batch"], "weights": "w"}
    expected = streamreg.fit(table, **model, threads=1)
    assert streamreg.fit(table, **model, threads=3).coef == expected.coef
    other = table.reverse().with_columns(
        worker="w" + pl.col("worker").cast(pl.String), year=pl.date("year", 1, 1)
    )
    other.write_csv(tmp_path / "wages.csv")
    found = streamreg.fit(tmp_path / "wages.csv", **model, chunk_rows=100)
    assert found.passes == 1
    assert found.coef == pytest.approx(expected.coef, rel=1e-10)
    assert found.std_error == pytest.approx(expected.std_error, rel=1e-6)


def test_effects_serve_a_saved_model_and_a_holdout(tmp_path):
    table, absorb = wages(1200, 20), ["worker", "industry*year"]
    held = pl.col("batch") == "b0"
    model = streamreg.fit(table, **MODEL | {"absorb": absorb}, holdout_where="batch = 'b0'")
    model.save(tmp_path / "model.json")
    loaded, test = streamreg.load(tmp_path / "model.json", with_state=False), table.filter(held)
    effects = loaded.effects()
    assert effects.equals(model.effects())
    assert effects.columns == ["effect", "level", "value", "rows"]
    assert effects.filter(effect="industry*year", level="i0*2001")["rows"].item() > 1
    assert effects["rows"].sum() == 2 * model.rows
    known = test["worker"].cast(pl.String).is_in(effects.filter(effect="worker")["level"].implode())
    errors = loaded.predict(test) - test["y"].to_numpy()
    assert np.isfinite(errors).tolist() == known.to_list()
    assert 0 < model.holdout_rows == known.sum() < len(test)
    assert model.holdout_metrics["mse"] == pytest.approx(np.nanmean(errors**2))
    assert loaded.evaluate(test, unseen="average").rows == len(test)
    assert np.isnan(loaded.predict(test.with_columns(worker=None), unseen="average")).all()


def test_effects_alone_are_a_model():
    table = wages(60, 6)
    model = streamreg.fit(table, formula="y ~ 1 | firm", cluster=["firm", "year"])
    assert_allclose(model.predict(table), table.select(pl.col("y").mean().over("firm"))["y"])
    assert "firm (6 levels)" in model.summary()


def test_a_formula_says_what_the_settings_say():
    table = wages(100, 10)
    panels = {"absorb": ["worker", "industry*year"], "endogenous": "d", "instruments": "z"}
    model = streamreg.fit(
        table["y", "x", "d", "z", "worker", "industry", "year"], target="y", **panels
    )
    assert "Formula: y ~ x | worker + industry^year | d ~ z" in model.summary()
    for formula in ("x | worker + industry^year | d ~ z", "x + [d ~ z] | worker + industry:year"):
        assert_same_fit(streamreg.fit(table, formula=f"y ~ {formula}"), model)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"penalty": "ridge"}, "takes no penalty"),
        ({"solver": "sgd"}, "needs solver: exact"),
        ({"loss": "huber"}, "needs loss: squared or poisson"),
        ({"intercept": False}, "the intercept's place"),
        ({"precision": "high"}, "no precision: high"),
    ],
)
def test_what_cannot_work_is_refused_before_reading(given, words):
    with pytest.raises(UsageError, match=words):
        streamreg.fit("no such file", **MODEL, **given)


def test_what_needs_all_the_rows_is_refused():
    model = streamreg.fit(table := wages(60, 6), **MODEL)
    for combine in (lambda: model.update(table), lambda: streamreg.merge([model, model])):
        with pytest.raises(DataError, match="has absorbed effects"):
            combine()
    with pytest.raises(UsageError, match="no interval"):
        model.predict(table, interval=0.9)
    with pytest.raises(UsageError, match="absorb"):
        streamreg.OnlineRegressor(target="y", absorb="firm")
    with pytest.raises(DataError, match="name it in absorb"):
        streamreg.fit(chain(11_000), target="y", features=["x", "firm"], categorical="firm")

"""Formulas, against statsmodels and against the keywords that say the same."""

import re
import subprocess
import sys

import numpy as np
import patsy
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg
from streamreg import UsageError
from streamreg.settings import Settings
from streamreg.terms.spelling import formula_of


def table_of(seed, rows=400):
    """With gaps, and with no row in the cells g=a, h=u and g=c, h=v."""
    random = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "x": random.normal(3, 1, rows),
            "z": random.uniform(1, 9, rows),
            "w": random.gamma(4, 1, rows),
            "g": random.choice(list("abc"), rows),
            "h": random.choice(list("uvw"), rows),
            "k": random.integers(1, 3, rows),
            "y": random.uniform(5, 9, rows),
            "flag": random.random(rows) < 0.4,
        }
    ).filter(~(pl.col("g") + pl.col("h")).is_in(["au", "cv"]))
    gaps = (pl.when(pl.int_range(pl.len()) % 41 != at).then(name) for at, name in enumerate("xgy"))
    return table.with_columns(*gaps)


TABLE = table_of(0)
# Each variable as we write it, and as patsy does.
VARIABLES = {
    **{name: name for name in ("x", "z", "g", "h", "C(k)", "flag", "I(z > 4)")},
    "log(z)": "np.log(z)",
    "I(x^2)": "I(x**2)",
    "I(z / w - 1)": "I(z / w - 1)",
    "poly(z, 2)": "powers(z)",
    "ns(w, 3)": "natural(w)",
    "bins(x, c(2.5, 3.5))": "C(np.digitize(x, [2.5, 3.5]))",
}


def powers(z):
    return np.column_stack([z, z**2])


@st.composite
def formulas(draw):
    names = st.lists(st.sampled_from(list(VARIABLES)), min_size=1, max_size=3, unique=True)
    terms = draw(st.lists(st.tuples(names, st.sampled_from(":*")), min_size=1, max_size=3))
    end = draw(st.sampled_from(["", "", " - 1"]))

    def written(spell):
        return "y ~ " + " + ".join(sign.join(map(spell, names)) for names, sign in terms) + end

    return written(str), written(VARIABLES.get)


@settings(max_examples=60)
@given(formulas(), st.integers(0, 3))
def test_fitted_values_are_those_of_statsmodels(formula, seed):
    table, (ours, theirs) = table_of(seed, 900), formula
    low, *knots, high = np.quantile(table["w"], np.linspace(0, 1, 4))

    def natural(w):
        return patsy.cr(np.asarray(w), knots=knots, lower_bound=low, upper_bound=high)[:, 1:]

    frame = table.to_pandas().dropna(
        subset=[name for name in "xg" if re.search(rf"\b{name}\b", ours)]
    )
    expected = smf.ols(theirs, frame).fit()
    # Its own solve inverts all but the very smallest singular values: unsound with empty cells.
    design = expected.model.exog / np.maximum(np.abs(expected.model.exog).max(axis=0), 1e-300)
    best = design @ np.linalg.lstsq(design, expected.model.endog, rcond=1e-12)[0]
    model = streamreg.fit(table, formula=ours, chunk_rows=301)
    assert model.rows == expected.nobs
    assert_allclose(model.predict(table)[expected.fittedvalues.index], best, 1e-8, 1e-10)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ 0 + g + h", "g=a g=b g=c h=v h=w"),
        ("y ~ x:g", "(intercept) x*g=a x*g=b x*g=c"),
        ("y ~ x:g + x:h", "(intercept) x*g=a x*g=b x*g=c x*h=v x*h=w"),
        ("y ~ g/C(k)", "(intercept) g=b g=c g=a*k=2 g=b*k=2 g=c*k=2"),
        ("y ~ x*z*C(k)", "(intercept) x z k=2 x*z x*k=2 z*k=2 x*z*k=2"),
        ("y ~ C(g, Treatment('b'))", "(intercept) g=a g=c"),
        ("y ~ relevel(factor(k), ref = 2)", "(intercept) k=1"),
        ("y ~ 1", "(intercept)"),
        ("y ~ x:flag", "(intercept) x*flag=false x*flag=true"),
        ("y ~ flag - 1", "flag=false flag=true"),
        ("y ~ x:as.numeric(flag)", "(intercept) x*as.numeric(flag)"),
        ("y ~ . - g - H - w", "(intercept) x z k flag=true"),
        ("y ~ (. - g - h - w - flag)^2 - x:z", "(intercept) x z k x*k z*k"),
        (
            "y ~ z + ns(z, 2):C(k) - 1",
            "z ns(z, 2)[1]*k=1 ns(z, 2)[1]*k=2 ns(z, 2)[2]*k=1 ns(z, 2)[2]*k=2",
        ),
    ],
)
def test_terms_are_coded_as_in_r(formula, names):
    model = streamreg.fit(TABLE, formula=formula)
    assert " ".join(model.coef) == names
    assert not model.dropped


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ x + g + x:g - 1", {"features": ["x", "g"], "interact": "x*g", "intercept": False}),
        ("y ~ poly(x, 3) + z", {"features": ["x", "z"], "degree": {"x": 3}}),
        ("y ~ x + I(x^2)", {"features": ["x"], "interact": "x*x"}),
        (
            "y ~ ns(w, df = 4) + C(k)",
            {"features": ["w", "k"], "spline": {"w": 4}, "categorical": "k"},
        ),
        ("y ~ bins(z, 4)", {"features": "z", "bins": {"z": 4}}),
        ("y ~ x + offset(log(w))", {"features": "x", "offset": 'ln("w")'}),
        ("y ~ . - flag", {"exclude": "flag"}),
    ],
)
def test_a_formula_compiles_to_the_keywords(formula, keywords):
    model = streamreg.fit(TABLE, formula=formula)
    same = streamreg.fit(TABLE, target="y", **keywords)
    assert model.settings.replace(formula=None) == same.settings
    assert model.coef == same.coef
    assert Settings.parse(model.settings.record()) == model.settings
    again = streamreg.fit(TABLE, formula=formula_of(same.record.predictor.recipe, same.settings))
    assert again.coef == pytest.approx(same.coef)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"interact": "z*flag", "features": "x"},
        {"degree": 2},
        {"intercept": False},
        {"penalty": "ridge", "alpha": 1},
    ],
)
def test_a_boolean_that_is_a_number_is_spelled_as_the_same_model(keywords):
    model = streamreg.fit(TABLE, target="y", **{"features": ["x", "flag"]} | keywords)
    formula = formula_of(model.record.predictor.recipe, model.settings)
    again = streamreg.fit(TABLE, formula=formula, **keywords if "alpha" in keywords else {})
    assert_allclose(again.predict(TABLE), model.predict(TABLE))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("log(z)", lambda x, z, g: np.log(z)),
        ("np.log1p(z)", lambda x, z, g: np.log1p(z)),
        ("I(log(z, base = 2) + log(z, 10))", lambda x, z, g: np.log2(z) + np.log10(z)),
        ("I(-z^2 + 2^-1 * x)", lambda x, z, g: -(z**2) + x / 2),
        ("{z ** 0.5}", lambda x, z, g: np.sqrt(z)),
        ("I(-z %% 4 + z %/% 2)", lambda x, z, g: -z % 4 + z // 2),
        ("pmax(x - 3, 0)", lambda x, z, g: np.maximum(x - 3, 0)),
        ("ifelse(x > 3, z, 1e-1)", lambda x, z, g: np.where(x > 3, z, 0.1) + 0 * x),
        ("I(z > 7 | !(z >= 2) & z != 0)", lambda x, z, g: 1.0 * ((z > 7) | (z < 2))),
        ('I(h == "u")', lambda x, z, h: 1.0 * (h == "u")),
    ],
)
def test_calls_mean_what_they_do_in_r(call, expected):
    values = expected(*(TABLE[name].to_numpy() for name in "xzh"))
    table = TABLE.with_columns(y=pl.Series(1 + 2 * values))
    model = streamreg.fit(table, formula=f"y ~ {call}")
    assert list(model.coef.values()) == pytest.approx([1, 2])
    assert np.array_equal(np.isnan(model.predict(table)), np.isnan(values))


def test_any_name_can_be_a_column():
    names = {"x": "Sepal.Length", "z": "class", "w": "a*b ~ (c", "y": "größe", "g": "v0"}
    formula = "log(größe)\xa0~ Sepal.Length + sqrt(class) + `a*b ~ (c`:v0 + Q('k')"
    model = streamreg.fit(TABLE.rename(names), formula=formula)
    same = streamreg.fit(TABLE, formula="log(y) ~ x + sqrt(z) + w:g + k")
    assert model.target == "log(größe)"
    assert list(model.coef.values()) == list(same.coef.values())


@pytest.mark.parametrize(
    ("formula", "others", "message"),
    [
        ("y ~ x + scale(z)", {}, r"character 9: scale\(\) is not a function"),
        ("y ~ I(__import__('os').getpid())", {}, r"character 7: __import__\(\) is not"),
        ("y ~ x + lgo(z)", {}, "Did you mean 'log'"),
        ("y ~ I([x for x in z])", {}, "character 5: .* cannot be read"),
        ("y ~ ns(x)", {}, "needs degrees of freedom"),
        ("y ~ log(x", {}, "never closed"),
        ("y ~ x z", {}, "Missing operator between `x` and `z`"),
        ("y ~ x +", {}, "formula"),
        ("y ~ x, z", {}, "character 6: , has no meaning"),
        ("y ~ 2:x", {}, r"use I\(\)"),
        ("y ~", {}, "nothing after"),
        ("x + z", {}, "has no ~"),
        ("C(k) ~ x", {}, "cannot be a target"),
        ("y ~ x:offset(z)", {}, "offset cannot be in a product"),
        ("y ~ " + "*".join(f"x{at}" for at in range(40)), {}, "over 200,000 products"),
        ("y ~ x", {"target": "z"}, "target is 'z', which contradicts"),
        ("y ~ x", {"features": ["x", "z"]}, "contradicts"),
        ("y ~ .", {"features": ["x"]}, "contradicts"),
        ("y ~ x", {"intercept": False}, "contradicts"),
        ("y ~ x", {"degree": 2}, "contradicts"),
        ("y ~ x", {"spline": {"x": 3}}, "contradicts"),
        ("y ~ x + offset(z)", {"offset": "w"}, "contradicts"),
        ("y ~ x", {"exclude": "z"}, "no effect"),
    ],
)
def test_mistakes(formula, others, message):
    with pytest.raises(UsageError, match=message):
        Settings.parse({"formula": formula, **others})


def test_settings_that_agree_or_add_are_taken():
    others = {
        "target": "y",
        "features": ["half", "k"],
        "categorical": "k",
        "derive": {"half": "x/2"},
    }
    model = streamreg.fit(TABLE, formula="y ~ k + half", **others)
    assert list(model.coef) == ["(intercept)", "k=2", "half"]


def test_a_saved_model_needs_no_parser(tmp_path):
    model = streamreg.fit(TABLE, formula="log(y) ~ ns(w, 3) + .", output=tmp_path / "m.json")
    TABLE.write_parquet(tmp_path / "t.parquet")
    code = (
        "import sys; sys.modules['formulaic'] = None; import streamreg; "
        "m = streamreg.load('m.json'); m.summary(); print(m.evaluate('t.parquet')['rmse'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == pytest.approx(model.metrics["rmse"])

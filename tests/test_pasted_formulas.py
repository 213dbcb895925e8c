"""Formulas as users of R and statsmodels write them."""

import numpy as np
import pytest

import streamreg
from streamreg import UsageError

X = np.arange(12.0)
DATA = {"x": X, "flag": X % 2 == 0, "y": np.sin(X)}


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("bs(x, df=4)", r"write ns\(x, 4\)"),
        ("cut(x, 3)", r"bins\(x, 4\)"),
        ("scale(x)", "needs no scaling"),
        ("round(x)", "made with derive"),
        ("ns(x, knots=c(3, 6))", "Boundary.knots"),
        ("x + (1 | flag)", "random effects"),
        ("x + (1 + x | flag)", "random effects"),
    ],
)
def test_a_refusal_says_what_to_write(terms, advice):
    with pytest.raises(UsageError, match=advice):
        streamreg.fit(DATA, formula=f"y ~ {terms}")


def test_a_spline_may_name_its_package():
    named, plain = (streamreg.fit(DATA, formula=f"y ~ {ns}(x, 3)") for ns in ("splines::ns", "ns"))
    assert named.coef == plain.coef


def test_a_boolean_as_a_category_has_a_slope_for_each_level():
    assert len(streamreg.fit(DATA, formula="y ~ x:C(flag)").coef) == 3

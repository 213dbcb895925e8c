"""The two commonest mistakes with an exposure."""

import pytest

import streamreg
from streamreg.errors import DataError, UsageError

CLAIMS = {"claims": [0, 1, 3, 2], "years": [1.0, 0.5, 0.0, 2.0], "log(x)": [1, 2, 2, 1]}
MODEL = {"target": "claims", "features": [], "loss": "poisson"}


def test_an_exposure_of_zero_is_named():
    with pytest.raises(DataError, match=r"row 3: the offset ln\(years\) is -inf. Leave such rows"):
        streamreg.fit(CLAIMS, **MODEL, offset="ln(years)")
    assert streamreg.fit(CLAIMS, **MODEL, offset="ln(years)", where="years > 0").rows == 3


@pytest.mark.parametrize("offset", ["log(years)", "1 + LOG (greatest(years, 1))"])
def test_a_logarithm_of_base_ten_must_be_meant(offset):
    with pytest.raises(UsageError, match="log has base 10"):
        streamreg.fit(CLAIMS, **MODEL, offset=offset)


@pytest.mark.parametrize("offset", ["log10(years + 1)", "log(2, years + 1)", '"log(x)"'])
def test_other_logarithms_are_taken(offset):
    assert streamreg.fit(CLAIMS, **MODEL, offset=offset).rows == 4

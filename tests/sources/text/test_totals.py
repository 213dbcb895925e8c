"""The advice about a last row of totals works when it is followed."""

import re

import pytest

import streamreg
from streamreg.errors import DataError

ROWS = [(1, 3), (2, 4), (3, 8), (4, 9), (5, 10), (7, 16)]


@pytest.mark.parametrize("label", ["Total", "Total of '24"])
@pytest.mark.parametrize("labels", ["ababab", "123456"])
def test_a_labelled_row_can_be_skipped_or_kept(tmp_path, label, labels):
    rows = "".join(f"{g},{x},{y}\n" for g, (x, y) in zip(labels, ROWS, strict=True))
    (path := tmp_path / "data.csv").write_text(f"g,x,y\n{rows}{label},22,50\n")
    with pytest.raises(DataError, match="row of totals") as caught:
        streamreg.fit(path, target="y", features="x")
    where = re.search(r'in where: "(.*)"', str(caught.value))[1]
    assert streamreg.fit(path, target="y", features="x", na_values=[label]).rows == 6
    assert streamreg.fit(path, target="y", features="x", where=where).rows == 7
    assert streamreg.fit(path, target="y", categorical="g").rows == 7


def test_a_row_of_bare_sums_can_be_left_out(tmp_path):
    rows = "".join(f"{x},{y}\n" for x, y in ROWS)
    (path := tmp_path / "data.csv").write_text(f"x,y\n{rows}22,50\n")
    with pytest.raises(DataError, match="Leave it out with where"):
        streamreg.fit(path, target="y")
    assert streamreg.fit(path, target="y", where="x < 22").rows == 6

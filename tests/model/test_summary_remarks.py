import numpy as np
import pytest

import streamreg

Y = np.sin(np.arange(9.0))


@pytest.mark.parametrize(
    ("x", "knots"),
    [
        (np.datetime64("2025-03-01") + np.arange(9), "2025-03-01, 2025-03-05, 2025-03-09."),
        (1e9 + np.arange(9), "1000000000, 1000000004, 1000000008."),
        (np.arange(9) / 3, "0, 1.33333, 2.66667."),
    ],
)
def test_knots_are_shown_so_that_they_can_be_read(x, knots):
    assert knots in streamreg.fit({"x": x, "y": Y}, target="y", spline={"x": 2}).summary()


def test_groups_say_where_intervals_are_to_be_had():
    data = {"x": np.arange(9), "g": np.arange(9) % 2, "y": Y}
    models = streamreg.fit(data, target="y", by="g")
    with pytest.raises(streamreg.UsageError, match=r"models\[key\]"):
        models.predict(data, interval=0.9)
    assert models[[0]].predict(data, interval=0.9).shape == (9, 3)


def test_a_message_about_all_the_rows_names_all_the_files(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"x,g\n1,{name}\n")
    with pytest.raises(streamreg.DataError, match=r"2 files, starting with .*a.csv\) has no rows"):
        streamreg.describe(tmp_path, where="x > 1")


def test_a_column_chooses_the_terms_that_are_derived_from_it():
    x = np.arange(1.0, 10)
    data = {"x": x, "x2": np.cos(x), "y": Y}
    model = streamreg.fit(data, formula="y ~ log(x) + abs(x2) + root", derive={"root": "sqrt(x)"})
    table = model.summary(terms="x").split("\n\n")[1]
    assert {line.split()[0] for line in table.splitlines()} == {"term", "log(x)", "root"}

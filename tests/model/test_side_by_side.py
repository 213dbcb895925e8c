import numpy as np

import streamreg
from streamreg.model.side_by_side import as_markdown


def test_specifications_differ_in_their_effects_and_instruments():
    z, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = {"y": z + 2 * noise, "d": z + noise, "z": z, "firm": np.arange(200) % 5}
    plain = streamreg.fit(data, formula="y ~ d")
    instrumented = streamreg.fit(data, formula="y ~ 1 | firm | d ~ z")
    rows = as_markdown({"a": plain.record, "b": instrumented.record}).splitlines()
    assert "| absorbed firm |  |  | 5 levels |  |" in rows
    assert "| instruments |  |  | z |  |" in rows
    assert instrumented.summary().startswith("Two-stage least squares of y")

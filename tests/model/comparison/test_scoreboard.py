import pytest

import streamreg
from streamreg.model.comparison import compare
from streamreg.passes.driver import Driver
from streamreg.sources import open_source


def points_of(table, **settings):
    fit = streamreg.fit(table, target="y", features="x", weights="w").record
    chosen = fit.settings.replace(**settings)
    parts = [table[start : start + 500] for start in range(0, len(table), 500)]
    with open_source(parts, chosen) as source, Driver([source], chosen) as driver:
        return driver.run(compare(source, [(fit, chosen)], "all")).sample.points(0)


def test_a_sample_stands_for_all_the_rows_whatever_the_chunks(table, monkeypatch):
    monkeypatch.setattr("streamreg.model.comparison.points.SAMPLE_ROWS", 200)
    points = points_of(table, threads=1)
    assert len(points.actual) == 200
    sampled = zip(points.features["x"], points.actual, strict=True)
    assert set(sampled) < set(table["x", "y"].iter_rows())
    assert points.weights.sum() == pytest.approx(table["w"].sum(), rel=0.2)
    again = points_of(table, threads=3, chunk_rows=37)
    assert all((ours == theirs).all() for ours, theirs in zip(points[1:3], again[1:3], strict=True))

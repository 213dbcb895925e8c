import pytest

import streamreg
from streamreg.accumulators.sample import Lottery, Sample
from streamreg.comparison import compare
from streamreg.passes.driver import Driver
from streamreg.settings import Settings
from streamreg.sources import Reading, open_source


def points_of(table, **settings):
    fit = streamreg.fit(table, target="y", features="x", weights="w").record
    chosen = fit.settings.replace(**settings)
    parts = [table[start : start + 500] for start in range(0, len(table), 500)]
    with open_source(parts, chosen) as source, Driver([source], chosen) as driver:
        return driver.run(compare(source, [(fit, chosen)], "all")).sample.points(0)


def test_a_sample_stands_for_all_the_rows_whatever_the_chunks(table, monkeypatch):
    monkeypatch.setattr("streamreg.comparison.points.SAMPLE_ROWS", 200)
    points = points_of(table, threads=1)
    assert len(points.y) == 200
    assert set(zip(points.feature, points.y, strict=True)) < set(table["x", "y"].iter_rows())
    assert points.weights.sum() == pytest.approx(table["w"].sum(), rel=0.2)
    again = points_of(table, threads=3, chunk_rows=37)
    assert all((ours == theirs).all() for ours, theirs in zip(points[1:], again[1:], strict=True))


def test_a_checkpoint_with_whole_rows_gives_the_same_points(table):
    """Version 0.1.0 saved a sample of each cohort's rows."""
    fits = [streamreg.fit(table, target="y", features=own).record for own in ("x", ["z", "g"])]
    with open_source(table, Settings()) as source:
        request = next(compare(source, [(fit, fit.settings) for fit in fits], "all"))
        panel, board, restored = request.feed.encoder, request.start(), request.start()
        whole = [Sample(Lottery(50_000, 0)) for _ in fits]
        for piece in source.pieces(Reading(panel.needs, 300)):
            for split in map(panel.encode, piece.chunks()):
                board.update(split)
                for sample, rows in zip(whole, split.shared, strict=True):
                    sample.update(rows)
    state = board.state() | {"samples": [sample.state() for sample in whole]}
    del state["sample"]
    restored.restore(state)
    assert restored.sample.points(0).feature.tolist() == table["x"].to_list()
    for at in (0, 1):
        assert restored.own(at).figures() == board.own(at).figures()
        assert restored.sample.points(at).score == pytest.approx(board.sample.points(at).score)

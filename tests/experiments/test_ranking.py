import polars as pl

import streamreg
from tests.tables import trips


def test_a_ranking_names_the_gaps_that_cost_the_others_their_rows(tmp_path):
    trips(1000).write_parquet(tmp_path / "train.parquet")
    test = trips(500, seed=1).with_columns(z=pl.when(pl.int_range(pl.len()) < 40).then("z"))
    test.write_parquet(tmp_path / "test.parquet")
    (config := tmp_path / "runs.yaml").write_text(
        "{data: train.parquet, test: test.parquet, output: out, target: y,"
        " experiments: {lean: {features: [x]}, gappy: {features: [x, z]}}}"
    )
    summary = streamreg.run(config).summary()
    page = (tmp_path / "out" / "report.html").read_text()
    for text in (summary, page):
        assert "leaves out 460 of the 500 rows that lean can predict" in text
        assert "gappy cannot predict the rows with missing values (z 460)" in text

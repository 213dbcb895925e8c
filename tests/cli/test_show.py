import csv
import io
import json

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

import streamreg
from streamreg.cli import main
from tests.report.pages import Page


@pytest.fixture
def show(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = table.with_columns(shop=pl.format("s{}", pl.int_range(pl.len()) % 50))
    streamreg.fit(table, target="y", features=["x", "g"], degree=2, holdout=0.2, output="a.json")
    streamreg.fit(table, target="y", features=["x", "g", "shop"], output="b.json")
    streamreg.fit(table, target="y", features="x", penalty="ridge", alpha=0.1, output="c.json")

    def show(command, status=0):
        assert main(["show", *command.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return show


def rows_of(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}


def test_models_stand_side_by_side(show):
    a, b, c = (streamreg.load(f"{name}.json") for name in "abc")
    rows = rows_of(show("a.json c.json b.json"))
    assert rows["term"] == ["a.json", "std", "error", "c.json", "b.json", "std", "error"]
    expected = [a.coef["x"], a.std_error["x"], c.coef["x"], b.coef["x"], b.std_error["x"]]
    assert [*map(float, rows["x"])] == pytest.approx(expected, rel=1e-3)
    assert len(rows["x^2"]) == 2
    assert rows["shop=…"] == ["49", "terms"]
    assert rows["rows"] == [f"{a.rows:,}", "2,000", "2,000"]
    assert json.loads(show("a.json b.json --json"))["b.json"]["coef"] == b.coef


def test_csv_has_every_term_and_every_digit(show):
    a, b = streamreg.load("a.json"), streamreg.load("b.json")
    printed = csv.DictReader(io.StringIO(show("a.json b.json --format csv")))
    rows = {row["term"]: row for row in printed}
    assert {term: float(rows[term]["b.json coef"]) for term in b.coef} == b.coef
    assert {term: float(rows[term]["a.json std_error"]) for term in a.coef} == a.std_error
    assert float(rows["holdout RMSE"]["a.json coef"]) == a.holdout_metrics["rmse"]
    assert rows["shop=s7"]["a.json coef"] == rows["holdout RMSE"]["b.json coef"] == ""


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("X", {"x", "x^2"}),
        ("x^2,shop=s7", {"x^2", "shop=s7"}),
        ("shop=s4[89]", {"shop=s48", "shop=s49"}),
    ],
)
def test_terms_chooses_the_rows(show, terms, expected):
    known = {*streamreg.load("a.json").coef, *streamreg.load("b.json").coef}
    assert rows_of(show(f"a.json b.json --terms {terms}")).keys() & known == expected


def test_mistakes_are_named(show):
    assert "Did you mean 'shop'?" in show("a.json b.json --terms shops", status=2)
    assert "takes no --terms" in show("a.json --json --terms x", status=2)


def test_a_long_summary_folds_levels_unless_they_are_asked_for(show):
    model = streamreg.load("b.json")
    levels = [value for term, value in model.coef.items() if term.startswith("shop=")]
    rows = rows_of(show("b.json"))
    assert rows["shop=…"] == ["(49", "terms)", f"{min(levels):.3g}", "to", f"{max(levels):.3g}"]
    assert "shop=s7" not in rows
    assert {term for term in model.coef if term.startswith("g=")} <= rows.keys()
    assert model.coef.keys() <= rows_of(show("b.json --terms *")).keys()
    assert show("b.json --terms shop") == model.summary("shop") + "\n"


def test_names_stay_text(show, table):
    names = ["=1+1", "a|b", "*c* _d_ `e`", "<b>[f](g)</b> &amp; ~~h~~", "i\\", "j\nk", "l_m"]
    columns = {name: table["x"].shuffle(seed) for seed, name in enumerate(names)}
    streamreg.fit(columns, table["y"], output="odd.json")
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    page = Page(markdown.render(show("odd.json a.json --format markdown")))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert {name.replace("\n", "\\n") for name in names} <= {*page.texts}
    terms = [row[0] for row in csv.reader(io.StringIO(show("odd.json --format csv")))]
    assert terms[2:9] == ["'=1+1", *names[1:]]


def test_a_summary_of_counts_has_the_formula_and_the_ratios(table):
    counts = table.with_columns(n=pl.col("y").abs().round())
    model = streamreg.fit(counts, target="n", features=["x"], loss="poisson", degree=2)
    summary, (x,) = model.summary(), model.table().filter(term="x").iter_rows(named=True)
    ratios = [*map(float, rows_of(summary)["x"][-3:])]
    assert ratios == pytest.approx(np.exp([x["coef"], x["lower"], x["upper"]]), rel=1e-4)
    for part in ("Formula: n ~ x + I(x^2)", "deviance", "dispersion 1,", "exp(coef)"):
        assert part in summary


def test_a_model_for_each_group(show, table):
    groups = streamreg.fit(table, target="y", features="x", by="g", output="groups.json")
    slopes = groups.table().filter(term="x")
    assert show("groups.json") == groups.summary() + "\n"
    written = pl.read_csv(io.StringIO(show("groups.json --format csv --terms x")))
    assert written["g", "coef"].rows() == slopes["g", "coef"].rows()
    rows = rows_of(show("groups.json c.json"))
    assert float(rows["x"][0]) == pytest.approx(slopes["coef"].median(), rel=1e-5)
    assert rows["medians"] == ["over", "g"]


def test_absorbed_effects_are_printed_as_csv(show, table):
    model = streamreg.fit(table, formula="y ~ x | g", output="d.json")
    assert pl.read_csv(show("d.json --effects").encode()).equals(model.effects())
    assert "no absorbed effects" in show("a.json --effects", status=2)
    assert "one model" in show("d.json a.json --effects", status=2)

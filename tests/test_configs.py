"""Every example in configs/ runs as it stands, and shows what its comments say."""

import shutil
from functools import cache
from pathlib import Path

import pytest

import streamreg
from scripts.make_demo_data import write_trips
from scripts.make_example_data import write_all

ROOT = Path(__file__).parents[1]
# Each example, and the run that must head its last ranking.
WINNERS = {
    "classes": "centre",
    "counts": "",
    "database": "with_region",
    "formulas": "with_trend",
    "groups": "own_models",
    "hashed": "",
    "instruments": "least_squares",
    "lasso": "",
    "learning_rates": "scaled",
    "panel": "workers_and_firms",
    "polynomial": "polynomial",
    "quickstart": "curved",
    "retrain": "with_trend",
    "solvers": "",
    "splines": "curve",
    "svmlight": "ridge-alpha=0.001",
    "tariff": "premium",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_trips(folder / "data/trips")
    write_all(folder / "data")
    shutil.copytree(ROOT / "configs", folder / "configs")
    return cache(lambda name: streamreg.run(folder / f"configs/{name}.yaml"))


def test_every_example_is_tested_and_listed():
    index = (ROOT / "configs/README.md").read_text()
    assert {path.stem for path in (ROOT / "configs").glob("*.yaml")} == WINNERS.keys()
    assert [name for name in WINNERS if f"({name}.yaml)" not in index] == []


@pytest.mark.parametrize("name", WINNERS)
def test_every_example_runs(run, name):
    if name == "retrain":
        run("quickstart")
    results = run(name)
    assert results.failures == {}
    best = results.rankings[-1].standings[0]
    assert best.name.startswith(WINNERS[name])
    if name not in ("database", "hashed", "panel", "svmlight", "tariff"):  # Their data is noisier.
        assert best.figures["accuracy" if name == "classes" else "r2"] > 0.8


@pytest.mark.parametrize(
    ("name", "term", "truth", "biased", "sound"),
    [
        ("panel", "tenure", 0.02, "plain", "workers_and_firms"),
        ("instruments", "training", 0.05, "least_squares", "two_stage"),
    ],
)
def test_the_wage_examples_find_the_true_effect(run, name, term, truth, biased, sound):
    models = run(name).models
    assert models[sound].coef[term] == pytest.approx(truth, abs=3 * models[sound].std_error[term])
    assert models[biased].coef[term] > 2 * truth


def test_a_small_hash_table_predicts_worse(run):
    ranked = [one.name for one in run("hashed").rankings[0].standings]
    assert ranked[-1] == "hashed-hash_bits=4"

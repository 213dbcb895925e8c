import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

import streamreg
from streamreg.cli import main
from streamreg.experiments.config import load_config, parse_override

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))
HEAD = "data: absent.parquet\ntarget: y\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10)
)


def runs_of(path, overrides=None):
    return {run.name: run.settings for run in load_config(path, overrides or {}).runs}


def test_scalars_take_their_settings_types(config):
    text = "solver: sgd\nlearning_rate: 1e-3\nfeatures: [no, on, 2015, 007, 1.10]\nshuffle: off\n"
    (settings,) = runs_of(config(HEAD + text + "na_values: [null, NA]")).values()
    assert (settings.learning_rate, settings.target, settings.shuffle) == (0.001, "y", False)
    assert settings.features == ("no", "on", "2015", "007", "1.10")
    assert settings.na_values == ("null", "NA")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("degre: 2", "line 3.*'degre'.*Did you mean 'degree'"),
        ("experiment: {}", "line 3.*Did you mean 'experiments'"),
        ("experiments:\n  a: {}\n  b: {penalty: rigde}", "line 5: penalty.*Did you mean 'ridge'"),
        ("experiments:\n  a:\n    sweep:\n      degree: [1, 0]", "line 6: degree cannot be"),
        ("sweep: {degree: 2}", "line 3.*list of values"),
        ("degree: [1, 2]", "line 3.*use a sweep"),
        ("degree: 2\nsweep: {degree: [1]}", "line 4.*both set and swept"),
        ("target: z", "line 3: target is given twice; the first is on line 2"),
        ("epochs: 3", "line 3: no run uses epochs"),
        ("experiments:\n  a: {alpha: 1}\n  b: {penalty: ridge}", "line 4: no run uses alpha"),
        ("experiments:\n  a: {threads: 1}", "line 4.*set it at the top"),
        ("experiments:\n  ../up: {}", "line 4.*cannot name a run's folder"),
        ("experiments:\n  report.html: {}", "line 4.*cannot name a run's folder"),
        ("experiments:\n  a: {}\n  A: {}", "line 5: Two runs"),
        ("checkpoint: [a, b]", "line 3: checkpoint is one folder"),
        ("where:\n\tx", "line 4.*Indent with spaces"),
        ("holdout: 0.2\ntest: other.csv", "line 4.*not both"),
        ("degree:\xa02\nseed: 1", "no-break spaces"),
        ("derive:\n\xa0\xa0z: a", "line 4: .*no-break spaces"),
        ("```", "line 3.*Remove any line of ```"),
        ("degree:2\nseed: 1", "from line 3. Write each line as name: value"),
        (r'test: "C:\data.csv"', "line 3.*backslashes in single quotes"),
        (r'test: "C:\new.csv"', "line 3: test has a control character.*single quotes"),
        ("test: *.csv", "line 3.*in quotes"),
        ("features: [a, b\ndegree: 2", "line 4.*from line 3"),
        ("where: !!python/name:os.getcwd x", "line 3: the tag"),
        ("where: &loop [*loop]", "too large or deep"),
        pytest.param(BOMB, "too large or deep", id="aliases"),
        pytest.param(
            f"sweep: {{seed: {[*range(99)]}, degree: {[*range(1, 30)]}}}", "1,000 runs", id="sweep"
        ),
    ],
)
def test_a_mistake_is_placed_before_the_data_is_opened(config, text, message):
    with pytest.raises(streamreg.UsageError, match=message):
        streamreg.run(config(HEAD + text))


def test_a_list_without_brackets_is_shown_with_them(frame, config):
    with pytest.raises(streamreg.StreamregError, match=r"features: .*is written \[a, b\]"):
        streamreg.run(config(features="a, b"))


def test_a_dry_run_promises_no_more_passes_than_a_panel_takes(frame, config):
    path = config(absorb="group", cluster="month")
    assert streamreg.run(path, dry_run=True).passes <= streamreg.run(path).passes


def test_a_sweep_is_a_grid_and_runs_keep_only_what_they_use(config):
    runs = runs_of(
        config(
            learning_rate=0.1,
            categorical=["b"],
            experiments={
                "small": {"features": ["a"]},
                "down": {"solver": "sgd"},
                "grid": {"penalty": "ridge", "sweep": {"degree": [2, 3], "alpha": [0.5, "cv"]}},
            },
        )
    )
    grid = [f"grid-degree={degree}-alpha={alpha}" for degree in (2, 3) for alpha in (0.5, "cv")]
    assert list(runs) == ["small", "down", *grid]
    assert runs["small"].record().keys() == {"target", "features"}
    assert (runs["down"].learning_rate, runs["down"].categorical) == (0.1, ("b",))
    assert (runs[grid[2]].degree, runs[grid[2]].alpha) == (3, 0.5)


def test_overrides(config):
    path = config(experiments={"one": {"degree": 2}, "two": {"degree": 3}})
    given = dict(map(parse_override, ["features=c,d", "experiments.one.degree=4", "where=a = 1"]))
    runs = runs_of(path, given)
    assert [settings.degree for settings in runs.values()] == [4, 3]
    assert (runs["two"].features, runs["two"].where) == (("c", "d"), "a = 1")
    for key, message in {"degree": "its own degree", "experiments.onee.degree": "'one'"}.items():
        with pytest.raises(streamreg.UsageError, match=message):
            runs_of(path, {key: 5})


def test_the_schema_accepts_the_examples_and_refuses_mistakes(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--schema"])
    validator = jsonschema.Draft202012Validator(json.loads(capsys.readouterr().out))
    for example in EXAMPLES:
        validator.validate(YAML().load(example))
    for wrong in ({"degre": 2}, {"degree": 0}, {"experiments": {"a": {"sweep": {"loss": ["x"]}}}}):
        assert not validator.is_valid({"data": "rows.csv"} | wrong)

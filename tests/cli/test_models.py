import importlib.metadata
import io
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import streamreg
from streamreg.cli import main

FIT = "fit data.csv --target y --features x,g"


@pytest.fixture
def run(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table.write_csv("data.csv")

    def run(command, *more, status=0):
        try:
            found = main([*command.split(), *more])
        except SystemExit as end:
            found = end.code
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return run


def test_fit_show_predict_evaluate(run, table):
    model = streamreg.fit(table, target="y", features=["x", "g"])
    assert run(f"{FIT} -o model.json") == run("show model.json") == model.summary() + "\n"
    result = json.loads(run("show model.json --json"))
    names = (
        "target rows rows_skipped passes coef std_error dropped converged metrics holdout_metrics"
    )
    assert all(result[name] == getattr(model, name) for name in names.split())
    scored = pl.read_csv(io.StringIO(run("predict model.json data.csv --keep firm --interval 0.9")))
    assert scored.columns == ["firm", "prediction", "lower", "upper"]
    assert (scored["prediction"].to_numpy() == model.predict(table)).all()
    result = json.loads(run("evaluate model.json data.csv --json"))
    assert (result["rows"], result["metrics"]) == (2000, model.evaluate(table))
    assert "RMSE" in run("evaluate model.json data.csv")


def test_update_and_merge(run):
    whole = json.loads(run(f"{FIT} --json"))["coef"]
    run(f"{FIT} -o a.json --where firm<20")
    run(f"{FIT} -o b.json --where firm>=20")
    for command in ("merge a.json b.json", "update a.json data.csv --where firm>=20"):
        assert json.loads(run(f"{command} --json -o both.json"))["coef"] == pytest.approx(whole)
        assert streamreg.load("both.json").rows == 2000


def test_a_nightly_update_in_place(run, table, caplog):
    Path("trips").mkdir()
    table[:900].write_csv("trips/1.csv")
    run("fit trips/ --target y --features x,g -o model.json")
    table[900:].write_csv("trips/2.csv")
    whole = json.loads(run(f"{FIT} --json"))["coef"]
    for _ in range(2):
        result = json.loads(run("update model.json trips/ -o model.json --json"))
        assert (result["rows"], result["coef"]) == (2000, pytest.approx(whole))
    assert caplog.messages[-3:] == [
        "Passed over 1 file that the model already has: trips/1.csv.",
        "Passed over 2 files that the model already has: trips/1.csv, trips/2.csv.",
        "There is nothing new, so the model is unchanged.",
    ]
    assert sorted(os.listdir()) == ["data.csv", "model.json", "model.state", "trips"]


def test_predictions_on_standard_input_are_not_replaced(run):
    run(f"{FIT} -o model.json")
    run("predict model.json data.csv --keep x,g -o feb.csv")
    before = Path("feb.csv").read_bytes()
    command = [sys.executable, "-m", "streamreg", "predict", "model.json", "-", "-o", "feb.csv"]
    with open("feb.csv") as stdin:
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert (done.returncode, Path("feb.csv").read_bytes()) == (2, before)
    assert "also an input" in done.stderr


def test_lists_mappings_and_switches(run):
    derive = ["--derive", "big=x >= 5", "--derive", "r=pow(z, 0.5)"]
    out = run(
        "fit data.csv --target y --features big,r --features g --no-intercept --json", *derive
    )
    assert list(json.loads(out)["coef"]) == ["big", "r", "g=a", "g=b", "g=c", "g=d"]


def test_a_list_may_have_a_name_on_each_line(run):
    out = run("fit data.csv --target y --json --features", "x\r\nz\n")
    assert list(json.loads(out)["coef"]) == ["(intercept)", "x", "z"]


def test_help_and_version(run):
    commands = "describe fit predict evaluate show update merge export stream run report".split()  # noqa: SIM905
    assert re.findall(r"^    (\w+)", run("--help"), re.MULTILINE) == commands
    for command in commands:
        assert run(f"{command} --help").startswith(f"usage: streamreg {command} ")
    assert run("--version") == f"streamreg {importlib.metadata.version('streamreg')}\n"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit date.csv --target y", 1, "data.csv"),
        ("fit data.csv --target yy", 1, "Did you mean 'y'"),
        ("fit data.csv", 2, "target"),
        (f"{FIT} --degre 2", 2, "Did you mean '--degree'"),
        (f"{FIT} --degree two", 2, "degree cannot be 'two'"),
        (f"{FIT} --threads ²", 2, "threads cannot be"),
        ("fitt data.csv", 2, "'predict'"),
        (f"{FIT} --epochs 2", 2, "epochs has no effect"),
        (f"{FIT} --derive x", 2, "NAME=SQL"),
        (f"{FIT} -o data.csv", 2, "data.csv is not a model file"),
        ("fit --target y -o data.csv other.csv", 2, "data.csv is not a model file"),
        ("predict model.json data.csv -o data.csv", 2, "not a table of predictions"),
        ("predict model.json data.csv -o model.json", 2, "not a table of predictions"),
        ("predict model.json - -o data.csv", 2, "not a table of predictions"),
        ("update model.json other.csv -o data.csv", 2, "not a model file"),
        ("merge model.json other.json -o data.csv", 2, "not a model file"),
        ("merge model.json other.json -o model.json", 2, "also an input"),
        ("report model.json -o data.csv", 2, "not a streamreg report"),
        ("report model.json data.csv -o model.json", 2, "not a streamreg report"),
        ("predict model.json data.csv -o out.xlsx", 2, "Cannot tell the format"),
        (f"{FIT} --where x>99 -o data.csv/model.json", 1, "Cannot write data.csv/model.json"),
        ("show data.csv", 1, "not a streamreg model"),
    ],
)
def test_mistakes(run, command, status, message):
    run(f"{FIT} -o model.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(command, status=status)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failure_leaves_the_output_as_it_was(run):
    run(f"{FIT} -o model.json")
    Path("out.csv").write_text("prediction\n1\n")
    Path("new.csv").write_text("x,g\n" + "1,a\n" * 500 + "inf,a\n")
    assert "line 502" in run("predict model.json new.csv -o out.csv --chunk-rows 50", status=1)
    assert Path("out.csv").read_text() == "prediction\n1\n"
    assert sorted(os.listdir()) == ["data.csv", "model.json", "model.state", "new.csv", "out.csv"]


def test_labels_cannot_drive_the_terminal(run):
    Path("odd.csv").write_text("g,y\na,1\na,2\nb\x1b[2J,3\nb\x1b[2J,5\n")
    assert "g=b\\x1b[2J" in run("fit odd.csv --target y")


def test_help_imports_no_heavy_library():
    script = "import sys, streamreg.cli.parser as p; p.build_parser(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "streamreg.settings" in modules
    assert not {"numba", "polars", "numpy", "pyarrow"} & {*modules}


def test_standard_input_and_progress_on_a_terminal(table):
    script = (
        "import streamreg.cli as c, streamreg.passes.progress as p; p._QUIET_SECONDS = 0; c.main()"
    )
    command = [sys.executable, "-c", script, "fit", "-", "--target", "y", "--json"]
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    out = subprocess.check_output(
        command, input=table.write_csv().encode(), stderr=terminal, env=environment
    )
    assert json.loads(out)["rows"] == 2000
    assert b"rows/s" in os.read(reader, 65536)


@pytest.mark.parametrize("writable", [True, False])
def test_cold_starts(tmp_path, writable):
    """Four at once on an empty cache; or one with nowhere to keep a cache."""
    shutil.copytree(
        Path(streamreg.__file__).parent, tmp_path / "streamreg", ignore=lambda *_: ["__pycache__"]
    )
    (tmp_path / "data.csv").write_text("x,y\n1,3\n2,5\n4,9\n")
    if not writable:  # A file in the folder's place stops even the superuser.
        (tmp_path / "streamreg/kernels/__pycache__").touch()
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    environment["HOME"] = str(tmp_path / "data.csv")
    command = [sys.executable, "-m", "streamreg", "fit", "data.csv", "--target", "y", "--json"]
    options = {
        "cwd": tmp_path,
        "env": environment,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    }
    results = [
        p.communicate()
        for p in [subprocess.Popen(command, **options) for _ in range(4 if writable else 1)]
    ]
    assert all(
        json.loads(out)["coef"] == pytest.approx({"(intercept)": 1, "x": 2}) for out, _ in results
    )
    assert any(b"Compiling" in err for _, err in results)


def test_json_is_valid_in_an_ascii_terminal(tmp_path):
    (path := tmp_path / "data.csv").write_text("größe,y\n1,2\n2,5\n3,5\n", "utf-8")
    command = [sys.executable, "-m", "streamreg", "fit", path, "--target", "y", "--json"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert json.loads(output)["coef"]["größe"] == pytest.approx(1.5)

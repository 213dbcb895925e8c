"""`streamreg stream`: its parts in this process, and its signals and lock in real ones."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

import streamreg
from streamreg import OnlineRegressor
from streamreg.online.live import LiveModel
from streamreg.online.saving.snapshot import snapshot
from streamreg.online.stream.responder import Responder
from streamreg.sources.text.lines import LineReader

BAD = [
    b"not json",
    b"[1, 2]",
    b'{"x": "12 kg", "g": "a", "y": 1}',
    b'{"x": 1e999, "g": "new", "y": 1}',
    b'{"x": NaN, "g": "new", "y": 1}',
    b'{"x": [], "g": "a", "y": 1}',
    b'{"g": "a", "y": 1}',
    b'{"x": 1, "g": "a", "y": 1, "note": "\xff"}',
    b'{"x": 1, "g": "\\ud800", "y": 1}',
    b'{"x": ' + b"[" * 100_000,
    b'{"x": 1, "y": 1, "g": "' + b"a" * 2**20 + b'"}',
]


def line(i):
    record = {"x": i % 7 / 3, "g": "abc"[i % 3], "y": i % 7 + i % 3 + i % 5 / 9}
    return json.dumps(record).encode() + b"\n"


@pytest.fixture
def server(tmp_path):
    """A process that has answered ten records, one at a time, and waits for more."""
    command = [sys.executable, "-m", "streamreg", "stream", "--target", "y", "--model"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, tmp_path / "live.json"], **pipes) as process:
        for i in range(10):
            process.stdin.write(line(i))
            assert "prediction" in json.loads(process.stdout.readline())
        yield process
        process.kill()


def test_it_predicts_before_learning_and_resumes(run, solver, tmp_path):
    learner, expected = OnlineRegressor(target="y", solver=solver), []
    for record in (json.loads(line(i)) for i in range(400)):
        expected.append({"prediction": learner.predict_one(record), "y": record["y"]})
        learner.learn_one(record)
    flags = "--target", "y", "--solver", solver, "--keep", "y"
    halves = (b"".join(map(line, range(start, start + 200))) for start in (0, 200))
    assert [answer for half in halves for answer in run(half, *flags)[0]] == expected
    assert streamreg.load(tmp_path / "live.json").coef == pytest.approx(learner.coef)
    assert "saved model has 1" in run(b"", "--degree", "2", status=2)[1]


@pytest.mark.parametrize("size", [97, 4096, 1 << 22])
def test_bad_records_and_batching_change_nothing(solver, size):
    def answers(data, size):
        live = LiveModel.start({"target": "y", "solver": solver})
        responder, reader = Responder(live), LineReader(live.settings)
        pieces = [data[start : start + size] for start in range(0, len(data), size)]
        found = []
        for piece in [*pieces, b""]:
            found += responder.answer(reader.read(piece))
            if responder.columns:
                reader.expect(responder.columns)
        return found, live

    bad = BAD if size > 100 else BAD[:-1]
    good = [line(i) + b'{"X": 1, "g": "c"}\n' for i in range(len(bad))]
    found, live = answers(b"".join(a + b + b"\r\n" for a, b in zip(good, bad, strict=True)), size)
    expected, clean = answers(b"".join(good), 1 << 22)
    assert [answer for answer in found if not isinstance(answer, str)] == expected
    assert all(isinstance(answer, str) for answer in found[2::3])
    assert (live.rows, live.counts["bad"]) == (len(bad), len(bad))
    assert snapshot(live)().coef == pytest.approx(snapshot(clean)().coef)


def test_a_number_that_is_named_like_an_id_gets_a_warning(run):
    record = b'{"user_id": 7, "ad_id": 3, "paid": 2, "y": 1}\n'
    notes = run(record, "--target", "y", "--categorical", "ad_id")[1]
    assert "user_id is named like an identifier" in notes
    assert notes.count("named like") == 1


def test_csv(run, tmp_path):
    text = 'id;x;y\nt1;1,5;4\n\nt2;2,5;6\nid;x;y\nt3;"3;1\nt4;1\n"t;5";3,5;\nt6;NA;1\nt7;4;9'
    flags = "--target", "y", "--keep", "id", "--decimal", ",", "--encoding", "utf-16"
    answers, notes = run(text.encode("utf-16"), *flags)
    assert [answer["id"] for answer in answers] == ["t1", "t2", None, None, "t;5", "t6", "t7"]
    assert [i for i, answer in enumerate(answers) if answer["prediction"] is None] == [2, 3, 5]
    assert "7 records: 3 learned, 1 only predicted, 3 bad" in notes
    assert streamreg.load(tmp_path / "live.json").coef == pytest.approx({"(intercept)": 1, "x": 2})
    assert "no column 'x'" in run(b"a,y\n1,2\n", status=1)[1]


@pytest.mark.parametrize("records", [line(1) + line(2), b"x,y\n1,2\n,\n2,3\n"])
def test_a_bad_first_line_does_not_choose_the_format(run, records):
    answers, _ = run(b"# exported today\n" + records, "--target", "y")
    assert ["error" in answer for answer in answers] == [True, False, False]


def test_a_resumed_stream_outlives_a_bad_first_line(run):
    run(line(0), "--target", "y")
    answers, _ = run(b"# exported today\n" + line(1) + line(2), "--keep", "g")
    assert ["error" in answer for answer in answers] == [True, False, False]
    assert [answer["g"] for answer in answers] == [None, "b", "c"]


def test_a_bad_first_value_does_not_silently_make_numbers_a_category(run):
    answers, _ = run(b"x,y\n#DIV/0!,1\n2.5,3\n", "--target", "y")
    assert "made it a category" in answers[1]["error"]


def test_a_bad_first_value_does_not_silently_make_integers_a_category(run):
    answers, _ = run(b"x,y\nn/k,1\n1,2\n2,4\n3,6\n", "--target", "y")
    assert all("made it a category" in answer["error"] for answer in answers[2:])


def test_a_first_record_without_features_is_bad(run):
    answers, notes = run(b'{"y": 1}\n' + line(1), "--target", "y")
    assert "no features" in answers[0]["error"]
    assert "Learning y from x" in notes


@pytest.mark.parametrize("encoding", ["hex", "rot13", "idna", "nonsense"])
def test_an_encoding_must_be_one_of_text(run, encoding):
    assert encoding in run(line(1), "--target", "y", "--encoding", encoding, status=2)[1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves(server, number, tmp_path):
    server.send_signal(number)
    assert server.wait(60) == 0
    assert streamreg.load(tmp_path / "live.json").rows == 10


def test_a_closed_pipe_saves(server, tmp_path):
    server.stdout.close()
    server.stdin.write(line(10))
    assert server.wait(60) == 0
    assert streamreg.load(tmp_path / "live.json").rows == 11


def test_one_process_at_a_time_and_a_killed_one_leaves_its_model(server, run, tmp_path):
    assert "already using" in run(line(0), "--target", "y", status=1)[1]
    path, deadline = tmp_path / "live.json", time.monotonic() + 60
    while not (path.exists() and streamreg.load(path).rows == 10) and time.monotonic() < deadline:
        time.sleep(0.1)
    server.kill()
    server.wait()
    assert "10 records" in streamreg.load(path).summary()
    run(line(10))
    assert streamreg.load(path).rows == 11


def test_bad_records_are_reported_and_leave_a_model_as_it_was(run, tmp_path):
    run(line(0), "--target", "y")
    before = (tmp_path / "live.json").read_bytes()
    answers, notes = run(b"{oops}\n" * 1200, status=1)
    assert len(answers) == 1200
    assert "100 records in a row were bad. The first: The line is not a JSON object." in notes
    assert notes.count("in a row") == 2
    assert (tmp_path / "live.json").read_bytes() == before
    _, notes = run(b"{oops}\n" + (line(1) + b'{"y": 1}\n' * 99) * 3)
    assert "in a row" not in notes
    assert "One of the bad records: The record, column 'x'" in notes


def test_a_batch_model_is_kept_and_never_replaced(run, tmp_path):
    def warm_start(slope):
        data = {"x": [0.0, 1, 2, 3], "y": [0, slope, 2 * slope, 3.5 * slope]}
        model = streamreg.fit(data, target="y", penalty="ridge", alpha=0.1)
        model.save(tmp_path / "live.json")
        return model.coef, run(b'{"x": 1, "y": 9}\n')[1]

    first, notes = warm_start(1)
    assert f"kept as {tmp_path / 'live.batch.json'}" in notes
    assert "kept as" not in run(b'{"x": 1, "y": 9}\n')[1]
    second, notes = warm_start(2)
    assert "live.batch-2.json" in notes
    assert len(list(tmp_path.glob("live.batch*.json"))) == 2
    for name, coef in ("live.batch.json", first), ("live.batch-2.json", second):
        assert streamreg.load(tmp_path / name).coef == coef
        assert OnlineRegressor.load(tmp_path / name).rows == 4
    for suffix in ".json", ".state":
        shutil.copy(tmp_path / f"live.batch{suffix}", tmp_path / f"live{suffix}")
    assert "live.batch.json" in run(b"")[1]


def test_an_identifier_stops_the_stream_after_a_note_on_sgd(run, tmp_path):
    rows = [f"u{i},{i % 7}\n" + "bad\n" * (i % 400 == 9) for i in range(1500)]
    answers, notes = run("".join(["id,y\n", *rows]).encode(), "--target", "y", status=1)
    assert "error: Column 'id' has 1,001 different values" in notes
    assert notes.count("went on by sgd") == 1
    assert len(answers) == 1004
    assert streamreg.load(tmp_path / "live.json").rows == 1000


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_during_a_save_leaves_a_model_that_resumes(run, renames, tmp_path):
    """A save renames three files. The process is killed before each."""
    run(line(0) + line(1), "--target", "y")
    program = f"""if True:
        import os, signal, sys
        from streamreg.cli import main
        def replace(*paths, real=os.replace, left=[{renames}]):
            if "live." in os.fspath(paths[1]):
                if not left[0]:
                    os.kill(os.getpid(), signal.SIGKILL)
                left[0] -= 1
            real(*paths)
        os.replace = replace
        main(sys.argv[1:])"""
    command = [sys.executable, "-c", program, "stream", "--model", tmp_path / "live.json"]
    assert subprocess.run(command, input=line(2), capture_output=True).returncode == -signal.SIGKILL
    run(line(3))
    assert streamreg.load(tmp_path / "live.json").rows == (4 if renames == 2 else 3)

"""`streamreg stream` with late labels, a metrics file and a terminal."""

import json
import os
import pty
import subprocess
import sys
import time

import numpy as np
import pytest

from streamreg import OnlineRegressor

FLAGS = "--target", "y", "--loss", "logistic", "--id", "event", "--time", "at"


def log(count=400):
    rng, lines = np.random.default_rng(0), []
    x = rng.normal(size=count).round(3)
    for i in range(count):
        at = f"2025-03-01T{i // 60:02}:{i % 60:02}:00Z"
        lines.append({"event": f"e{i}", "at": at, "x": x[i], "g": "abc"[i % 3]})
        if i >= 7 and i % 5:
            lines.append({"event": f"e{i - 7}", "y": int(rng.logistic() < 2 * x[i - 7])})
    return lines


def ndjson(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def csv(lines):
    names = "event", "at", "x", "g", "y"
    rows = [names, *([str(line.get(name, "")) for name in names] for line in lines)]
    return "".join(",".join(row) + "\n" for row in rows).encode()


@pytest.mark.parametrize("written", [ndjson, csv])
def test_the_metrics_are_those_of_the_output_and_of_a_replay(run, written, tmp_path):
    lines, metrics = log(), tmp_path / "live.ndjson"
    flags = *FLAGS, "--label-wait", "30m", "--metrics", str(metrics)
    parts = lines[:3], lines[3:300], lines[300:]
    answers = [answer for part in parts for answer in run(written(part), *flags)[0]]
    assert [answer["event"] for answer in answers] == [line["event"] for line in lines]
    served, costs = {}, []
    for answer in answers:
        p = served.setdefault(answer["event"], answer["prediction"])
        assert answer["prediction"] == p
        if answer["y"] not in (None, ""):
            costs.append(-np.log(p if int(answer["y"]) else 1 - p))
    last = json.loads(metrics.read_text().splitlines()[-1])
    assert (last["rows"], last["records"], last["drift"]) == (len(costs), len(lines), False)
    assert last["log_loss"] == pytest.approx(np.mean(costs), rel=1e-12)
    assert last["held"] + last["expired"] == 400 - len(costs)

    (path := tmp_path / f"log.{written.__name__}").write_bytes(written(lines))
    replay = OnlineRegressor(target="y", loss="logistic", id="event", time="at", label_wait="30m")
    replay.learn_many(path)
    assert replay.coef == pytest.approx(OnlineRegressor.load(tmp_path / "live.json").coef)
    assert replay.counts.items() <= last.items()


def test_untidy_lines_are_answered_and_change_nothing(run, tmp_path):
    lines = log(60)
    untidy = [
        {"event": "nobody", "y": 1},
        {"event": "z", "at": "noon", "x": 1, "g": "a"},
        {"event": "z", "x": "wide", "g": "a"},
        {"event": "z", "g": "a"},
        {"event": "e58", "y": 7},
    ]
    mixed = [untidy[0], *lines, *untidy, {"EVENT": "e58", "Y": 1}]
    answers, notes = run(ndjson(mixed), *FLAGS, "--label-wait", "30m")
    assert ["error" in answer for answer in answers[-7:]] == [False, *[True] * 5, False]
    assert "No record is held" in answers[0]["error"]
    assert "2 labels unmatched, 4 bad" in notes
    clean = OnlineRegressor(target="y", loss="logistic", id="event", time="at", label_wait="30m")
    clean.learn_many([*lines, {"event": "e58", "y": 1}])
    learner = OnlineRegressor.load(tmp_path / "live.json")
    assert learner.coef == pytest.approx(clean.coef)
    assert learner.counts["records"] == len(mixed)


def test_a_line_has_the_probability_of_each_class_so_far(run):
    records = [{"g": "abc"[i % 3], "y": "xyz"[i % 3]} for i in range(90)]
    answers, _ = run(ndjson(records), "--target", "y", "--loss", "multinomial")
    assert answers[:2] == [
        {"prediction": None},
        {"prediction": "x", "probability_x": pytest.approx(1, abs=0.6)},
    ]
    assert answers[-1].pop("prediction") == "z"
    assert sum(answers[-1].values()) == pytest.approx(1, abs=0.05)


def test_an_alarm_has_a_line_of_its_own(run, tmp_path):
    noise = np.random.default_rng(1).normal(size=3000) * np.repeat([1, 3], 1500)
    records = [{"x": i % 7, "y": i % 7 + e} for i, e in enumerate(noise)]
    metrics = tmp_path / "logs" / "live.ndjson"
    for part in records[:2000], records[2000:]:
        run(ndjson(part), "--target", "y", "--metrics", str(metrics))
    lines = list(map(json.loads, metrics.read_text().splitlines()))
    (alarm,) = (line["rows"] for line in lines if line["drift"])
    assert 1500 < alarm <= 1600
    assert OnlineRegressor.load(tmp_path / "live.json").drifts == [alarm]
    assert {"held", "expired", "bad", "rate", "rmse", "recent_rmse"} <= lines[-1].keys()


@pytest.mark.parametrize("name", ["live.json", "live.state", "input"])
def test_the_metrics_spoil_no_other_file(run, name, tmp_path):
    run(b'{"x": 1, "y": 1}\n', "--target", "y", "--metrics", str(tmp_path / name), status=2)
    assert not (tmp_path / "live.json").exists()


def test_a_terminal_has_a_status_line_and_held_records_outlive_a_kill(run, tmp_path):
    lines, model = log(100), tmp_path / "live.json"
    terminal, far_end = pty.openpty()
    command = [sys.executable, "-m", "streamreg", "stream", *FLAGS, "--model", model]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": far_end}
    with subprocess.Popen(
        command, **pipes, bufsize=0, env=os.environ | {"TERM": "vt100"}
    ) as server:
        os.close(far_end)
        server.stdin.write(ndjson(lines[:90]))
        shown, deadline = b"", time.monotonic() + 120
        while not (b" held" in shown and model.exists()) and time.monotonic() < deadline:
            shown += os.read(terminal, 1000)
        server.kill()
    os.close(terminal)
    assert b"lately" in shown
    run(ndjson(lines[json.loads(model.read_text())["live"]["records"] :]))
    whole = OnlineRegressor(target="y", loss="logistic", id="event", time="at")
    whole.learn_many(lines)
    resumed = OnlineRegressor.load(model)
    assert (resumed.coef, resumed.counts) == (whole.coef, whole.counts)


def test_the_order_of_day_and_month_is_learned_as_it_arrives(run, tmp_path):
    answers, _ = run(b"day,y\n01/02/2025,0\n13/02/2025,12\n03/02/2025,2\n", "--target", "y")
    assert ["date_format" in answer.get("error", "") for answer in answers] == [True, False, False]
    run(b"day,y\n01/03/2025,28\n")
    learner = OnlineRegressor.load(tmp_path / "live.json")
    learner.learn_one({"day": "02/03/2025", "y": 29})
    learner.learn_many([{"day": "04/03/2025", "y": 31}])
    assert (learner.rows, learner.coef["day"]) == (5, pytest.approx(1))

"""Late labels and the records' clock, against a queue kept by hand around a plain learner."""

import datetime as dt
import json
import pickle
import uuid

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg import OnlineRegressor
from streamreg.errors import DataError, UsageError
from streamreg.online.intake import held

START = dt.datetime(2025, 3, 1)


def log(count=600, seed=0, classes=False, share=0.8):
    """Records ten seconds apart, and up to 400 seconds later most of their labels, some twice."""
    rng, events = np.random.default_rng(seed), []
    for i in range(count):
        x, g = float(rng.normal()), f"g{rng.integers(2 + i // 100)}"
        y = 2 * x + (g == "g1") + float(rng.normal())
        events.append((10 * i, {"event": f"e{i}", "x": x, "g": g}))
        for _ in range((rng.random() < share) + (rng.random() < 0.05)):
            label = {"event": f"e{i}", "y": int(y > 0) if classes else y}
            events.append((10 * i + int(rng.integers(1, 400)), label))
    return [line | {"at": 1.7e9 + at} for at, line in sorted(events, key=lambda pair: pair[0])]


def by_hand(lines, wait, default=None, **settings):
    """Returns the learner, the pairs of a served prediction and its label, and the counts."""
    learner, queue, pairs = OnlineRegressor(target="y", **settings), {}, []
    counts, number = {"expired": 0, "unmatched": 0}, 0

    def learn(key, y):
        x, served, *_ = queue.pop(key)
        if y is not None:
            pairs.append((served, y))
            learner.learn_one(x, y)

    def expire(is_late):
        for key in [key for key, entry in queue.items() if is_late(*entry[2:])]:
            counts["expired"] += 1
            learn(key, default)

    for line in lines:
        if isinstance(wait, str):
            expire(lambda _, at, now=line["at"]: now - at > 60 * int(wait[:-1]))
        if "y" not in line:
            x, number = {"x": line["x"], "g": line["g"]}, number + 1
            queue[line["event"]] = x, learner.predict_one(x), number, line["at"]
        elif line["event"] in queue:
            learn(line["event"], line["y"])
        else:
            counts["unmatched"] += 1
        if isinstance(wait, int):
            expire(lambda own, _, now=number: now - own >= wait)
    return learner, np.array(pairs), counts | {"held": len(queue), "records": len(lines)}


def late(**settings):
    return OnlineRegressor(**{"target": "y", "id": "event", "time": "at"} | settings)


def serve_and_label(learner, lines):
    for line in lines:
        if "y" in line:
            learner.label(line["event"], line["y"], line["at"])
        else:
            learner.serve(line)


WAYS = {
    "serve and label": serve_and_label,
    "learn_one": lambda learner, lines: [learner.learn_one(line) for line in lines],
    "records": lambda learner, lines: learner.learn_many(lines),
    "table": lambda learner, lines: learner.learn_many(pl.DataFrame(lines)),
    "tables": lambda learner, lines: [
        learner.learn_many(part) for part in pl.DataFrame(lines).iter_slices(97)
    ],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("wait", "default", "settings"),
    [
        (25, None, {"solver": "exact"}),
        ("4m", None, {"solver": "sgd", "hash_bits": 8}),
        ("4m", 0, {"loss": "logistic"}),
        (25, 0.5, {"solver": "sgd", "half_life": 100}),
    ],
)
def test_it_equals_a_queue_kept_by_hand(way, wait, default, settings):
    lines = log(300, classes="loss" in settings)
    plain, pairs, counts = by_hand(lines, wait, default, **settings)
    learner = late(label_wait=wait, default_label=default, **settings)
    WAYS[way](learner, lines)
    assert learner.coef == pytest.approx(plain.coef, rel=1e-9)
    assert counts.items() <= learner.counts.items()
    assert min(counts["expired"], counts["unmatched"], len(pairs)) > 10
    served, y = pairs.T
    if "loss" in settings:
        expected = -np.log(np.where(y, served, 1 - served)).mean()
        assert learner.metrics["log_loss"] == pytest.approx(expected, rel=1e-10)
    else:
        assert learner.metrics["mse"] == pytest.approx(np.mean((served - y) ** 2), rel=1e-10)


@pytest.mark.parametrize("cut", [1, 3, 700])
def test_held_records_survive_a_save_and_a_pickle(cut, solver, tmp_path):
    lines = log()
    settings = {"label_wait": "5m", "half_life": "1h", "default_label": 1, "solver": solver}
    whole, first = late(**settings), late(**settings)
    whole.learn_many(lines)
    first.learn_many(lines[:cut])
    first.save(tmp_path / "live.json")
    assert streamreg.load(tmp_path / "live.json").summary().count(f"has seen {cut} record") == 1
    for resumed in OnlineRegressor.load(tmp_path / "live.json"), pickle.loads(pickle.dumps(first)):
        resumed.learn_many(lines[cut:])
        assert resumed.coef == pytest.approx(whole.coef, rel=1e-9)
        assert resumed.metrics == pytest.approx(whole.metrics, rel=1e-9)
        assert resumed.counts == whole.counts


def test_the_shared_file_shows_no_held_record(tmp_path):
    learner = late()
    learner.learn_many(log(50))
    learner.serve({"event": "secret", "at": 1.7e9, "x": 0.987654321, "g": "private"})
    learner.save(tmp_path / "live.json")
    text = (tmp_path / "live.json").read_text()
    assert not any(word in text for word in ("secret", "private", "987654321"))
    assert json.loads(text)["live"]["held"] == learner.counts["held"] > 1


def test_every_kind_of_column_can_wait(tmp_path):
    rng = np.random.default_rng(1)
    records = [
        {
            "event": i,
            "day": START + dt.timedelta(hours=float(rng.uniform(0, 999))),
            "flag": bool(i % 3),
            "zip": int(rng.integers(5)),
            "city": ["Zürich", " Oslo", "Rome"][i % 3],
            "tags": ["a", "b", "c"][: i % 4],
            "counts": {"p": 1.5, f"q{i % 5}": 2},
            "w": 1.0 + i % 2,
            "hours": 1.0 + i % 5,
        }
        for i in range(40)
    ]
    targets = rng.normal(size=40).tolist()
    settings = {"categorical": ["zip"], "weights": "w", "offset": "hours / 2"}
    plain = OnlineRegressor(target="y", exclude=["event"], **settings)
    plain.learn_many(records, targets)
    learner = OnlineRegressor(target="y", id="event", **settings)
    learner.learn_many(records[:20])
    for record in records[20:]:
        learner.serve(record)
    learner.save(tmp_path / "live.json")
    learner = OnlineRegressor.load(tmp_path / "live.json")
    assert all(learner.label(str(i), y) for i, y in enumerate(targets))
    assert learner.coef == pytest.approx(plain.coef, rel=1e-9)


def test_a_derived_target_comes_with_its_label():
    learner = OnlineRegressor(target="log", derive={"log": "ln(fare)"}, id="trip")
    for trip in range(5):
        learner.serve({"trip": trip, "x": trip, "fare": None})
    for trip in range(5):
        assert learner.label(trip, {"fare": np.exp(2 * trip)})
    assert learner.coef["x"] == pytest.approx(2)


def test_stray_and_repeated_lines_harm_nothing():
    learner = OnlineRegressor(target="y", id="event", default_label=0, label_wait=3)
    assert not learner.label("early", 1)
    for x in 1.0, 2.0:
        learner.serve({"event": "a", "x": x})
    assert learner.label("a", 4)
    assert not learner.label("a", 99)
    learner.learn_one({"event": "whole", "x": 3.0, "y": 6.0})
    learner.serve({"event": "b", "x": 4.0})
    learner.learn_one({"event": "b", "x": -1.0, "y": 8.0})  # The held record is what was served.
    assert learner.coef == pytest.approx({"(intercept)": 0, "x": 2}, abs=1e-9)
    expected = {"records": 8, "held": 0, "expired": 0, "unmatched": 2, "repeated": 1, "bad": 0}
    assert learner.counts == expected


@pytest.mark.parametrize("wrong", ["soon", float("inf"), None, [1]])
def test_a_bad_label_changes_nothing(wrong):
    lines = log(60)
    learner, clean = late(label_wait="4m"), late(label_wait="4m")
    for own in learner, clean:
        own.learn_many(lines[:50])
        own.serve({"event": "z", "at": lines[50]["at"], "x": 1.0, "g": "new"})
    with pytest.raises(DataError):
        learner.label("z", wrong, lines[50]["at"] + 20)
    with pytest.raises(DataError):
        learner.learn_many([*lines[50:], {"event": "z", "x": "wide", "g": "g0"}])
    for own in learner, clean:
        assert own.label("z", 3)
        own.learn_many(lines[50:])
    assert (learner.coef, learner.counts) == (clean.coef, clean.counts)


def test_a_record_with_a_gap_is_not_held():
    learner = OnlineRegressor(target="y", id="event", missing="drop")
    learner.learn_many([{"event": 1, "x": 1}, {"event": 2, "x": None}, {"event": 2, "y": 1}])
    assert learner.counts | {"held": 1, "bad": 1, "unmatched": 1} == learner.counts


def test_a_default_that_cannot_be_learned_does_not_block_later_records(caplog):
    learner = OnlineRegressor(
        target="y", id="event", loss="logistic", label_wait=2, default_label=0
    )
    learner.learn_many([{"event": i, "x": i, "y": y} for i, y in enumerate(["no", "yes"])])
    for i in range(6):
        learner.serve({"event": f"é{i}" if i % 2 else i, "x": i})
    assert (learner.rows, learner.counts["expired"]) == (2, 4)
    assert caplog.text.count("could not be learned") == 1


def test_an_identifier_is_refused_when_its_records_expire():
    learner = OnlineRegressor(target="y", id="event", solver="sgd", label_wait=2, default_label=0)
    records = ({"event": i, "user": f"u{i}"} for i in range(1100))
    with pytest.raises(DataError, match="1,001 different values"):
        list(map(learner.serve, records))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("loss", ["multinomial", "poisson"])
def test_rates_and_probabilities_wait_too(way, loss, tmp_path):
    lines = [
        line | {"y": int(min(abs(line["y"]), 3))} if "y" in line else line for line in log(120)
    ]
    plain, pairs, _ = by_hand(lines, 25, 0, loss=loss)
    learner = late(label_wait=25, default_label=0, loss=loss)
    WAYS[way](learner, lines[:100])
    learner.save(tmp_path / "live.json")
    WAYS[way](learner := OnlineRegressor.load(tmp_path / "live.json"), lines[100:])
    assert learner.coef == pytest.approx(plain.coef, rel=1e-9)
    if loss == "poisson":
        assert learner.metrics["mae"] == pytest.approx(np.mean(np.abs(np.subtract(*pairs.T))))
    else:
        right = [max(p, key=p.get, default=None) == str(y) for p, y in pairs]
        assert learner.metrics["accuracy"] == pytest.approx(np.mean(right), abs=1e-9)


def test_memory_bounds_the_held_records(monkeypatch, caplog):
    monkeypatch.setattr(held, "_SHARE_OF_MEMORY", 1e-4)  # 50 kB
    learner = OnlineRegressor(target="y", id="event", memory="500MB")
    learner.learn_many([{"event": i, "x": i, "g": "long" * 250} for i in range(3000)])
    assert 30 < learner.counts["held"] <= 50
    assert learner.counts["expired"] == 3000 - learner.counts["held"]
    assert learner.label(2999, 1.0)
    assert caplog.text.count("Raise memory") == 1


def test_a_half_life_follows_the_clock():
    rng = np.random.default_rng(2)
    at, x = np.cumsum(rng.exponential(60, 500)), rng.normal(size=500)
    y = x * np.linspace(1, 3, 500) + rng.normal(size=500)
    root = np.sqrt(0.5 ** ((at[-1] - at) / 7200))
    expected = np.linalg.lstsq(np.c_[root, root * x], root * y)[0]
    table = pl.DataFrame({"at": at, "x": x, "y": y})
    many, one = (OnlineRegressor(target="y", time="at", half_life="2h") for _ in range(2))
    many.learn_many(table)
    for record in table.iter_rows(named=True):
        one.learn_one(record)
    for learner in many, one:
        assert list(learner.coef.values()) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: int(at * 1000),
        lambda at: at * 10**6,
        lambda at: dt.datetime.fromtimestamp(at, dt.UTC),
        lambda at: dt.datetime.fromtimestamp(at, dt.timezone(dt.timedelta(hours=2))).isoformat(),
    ],
)
@pytest.mark.parametrize("way", ["serve and label", "records", "table"])
def test_spellings_of_time(spell, way):
    lines, seconds, learner = log(40), late(label_wait="3m"), late(label_wait="3m")
    seconds.learn_many(lines)
    WAYS[way](learner, [line | {"at": spell(line["at"])} for line in lines])
    assert learner.counts == seconds.counts
    assert learner.counts["expired"] > 5


def in_digits(lines, date_format, kind=int):
    """The log, a second to a minute, with its timestamps written without separators."""
    times = (START + dt.timedelta(minutes=line["at"] - 1.7e9) for line in lines)
    pairs = zip(lines, times, strict=True)
    return [line | {"at": kind(time.strftime(date_format))} for line, time in pairs]


@pytest.mark.parametrize("date_format", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
@pytest.mark.parametrize("way", ["serve and label", "records", "table"])
def test_a_date_without_separators_is_not_taken_for_seconds(date_format, way):
    lines = in_digits(log(10), date_format)
    remedy = "Write it as" if date_format.endswith("%H") else f"date_format to '{date_format}'"
    for first in lines[0], lines[0] | {"at": 0}:
        with pytest.raises(DataError, match=f"'at': 20250301.* looks like a date.*{remedy}"):
            WAYS[way](late(label_wait="3h"), [first, *lines[1:]])


@pytest.mark.parametrize("date_format", ["%Y%m%d%H%M", "%Y%m%d%H%M%S"])
@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("way", ["serve and label", "records", "table"])
def test_date_format_reads_a_date_without_separators(date_format, kind, way):
    seconds, learner = late(label_wait="3m"), late(label_wait="3h", date_format=date_format)
    seconds.learn_many(lines := log(20))
    WAYS[way](learner, in_digits(lines, date_format, kind))
    assert learner.counts == seconds.counts
    assert learner.counts["expired"] > 5


@pytest.mark.parametrize("way", ["serve and label", "records"])
@pytest.mark.parametrize("settings", [{}, {"date_format": "%d/%m/%Y"}])
def test_seconds_may_pass_through_numbers_that_spell_dates(way, settings):
    seconds, learner = late(label_wait="3m"), late(label_wait="3m", **settings)
    seconds.learn_many(lines := log(20))
    WAYS[way](learner, [line | {"at": str(line["at"] - 1.7e9 + 20_250_290)} for line in lines])
    assert learner.counts == seconds.counts


@pytest.mark.parametrize("first", ["2025-03-01T12:00:00", "1700000000"])
def test_an_unreadable_timestamp_is_called_one(first, tmp_path):
    lines = [{"event": i, "at": at, "x": i} for i, at in enumerate([first, first, "noon"])]
    pl.DataFrame(lines).with_columns(y=None).write_csv(path := tmp_path / "log.csv")
    for data in lines, path:
        with pytest.raises(DataError, match="'noon' is not a timestamp") as caught:
            late(label_wait="3m").learn_many(data)
        assert "categorical" not in str(caught.value)


def test_date_format_holds_for_a_single_record_too():
    learner = late(label_wait="5d", date_format="%Y-%d-%m")
    for day in range(1, 5):
        learner.serve({"event": day, "at": f"2025-0{day}-03", "x": day})
    assert learner.counts["expired"] == 0


@pytest.mark.parametrize(
    ("line", "wild"), [(300, 4e9), (301, 1.7e9 + 86_400), (300, 0.0), (300, 1e300), (0, 4e9)]
)
def test_one_wild_timestamp_does_no_harm(line, wild):
    lines = log(share=1.0)
    clean, learner = (late(label_wait="10m", half_life="1h") for _ in range(2))
    clean.learn_many(lines)
    lines[line] = lines[line] | {"at": wild}
    learner.learn_many(lines)
    assert learner.counts == clean.counts
    assert learner.coef == pytest.approx(clean.coef, abs=1e-3)


def test_a_real_pause_is_believed_and_disorder_is_harmless():
    learner = late(label_wait="30m")
    for event, at in enumerate([0, 5, 3, 9, 50_000, 50_002, 49_990]):
        learner.serve({"event": event, "at": at, "x": event})
    assert [learner.label(event, 1.0) for event in range(7)] == [False] * 4 + [True] * 3


def test_a_batch_model_takes_late_labels(tmp_path):
    streamreg.fit({"x": [0.0, 1, 2], "y": [0.0, 2, 4]}, target="y").save(tmp_path / "m.json")
    learner = OnlineRegressor.load(tmp_path / "m.json", id="event", label_wait=5)
    served = learner.serve({"event": 1, "x": 3})
    assert learner.label(1, 7)
    assert (learner.rows, learner.metrics["mae"]) == (4, pytest.approx(7 - served))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"id": "e", "default_label": "none"}, "must be a number"),
        ({"id": "y"}, "cannot be the id"),
        ({"id": "e", "derive": {"y": "x + z"}, "default_label": 0}, "not derived"),
        ({"memory": "1GB"}, "without id"),
        ({}, "serve needs id"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(UsageError, match=words):
        OnlineRegressor(target="y", **settings).serve({"e": 1, "x": 1})


@pytest.mark.parametrize("missing", [None, "drop"])
def test_a_fault_in_a_held_record_is_judged_as_in_a_batch(missing):
    learner = late(weights="w", label_wait="4m", default_label=0, missing=missing)
    for i, (at, w) in enumerate([(0, 1), (1, 1), (20, float("nan"))]):
        learner.serve({"event": i, "at": at, "x": float(i), "w": w})
    for at in range(25, 240, 25):
        assert not learner.label("stray", 1, at)
    before = learner.counts
    if missing:
        assert learner.label(2, 5, 239)
        assert learner.counts | {"held": 2, "bad": 1} == learner.counts
        return
    with pytest.raises(DataError, match="'w'"):
        learner.label(2, 5, 239)
    assert learner.counts == before
    with pytest.raises(DataError, match="'w'"):
        learner.label(2, 5, 240.5)  # The first record is due by then, and is learned just once.
    assert learner.label(1, 7, 240.5)
    assert (learner.rows, learner.counts["held"], learner.counts["expired"]) == (2, 1, 1)


@pytest.mark.parametrize("way", ["serve and label", "learn_one"])
@pytest.mark.parametrize("offset", [None, "0 * t"])  # With one, there is no fast path.
def test_a_faulty_overdue_record_takes_no_other_with_it(way, offset):
    learner = late(weights="w", label_wait="4m", default_label=0, offset=offset)
    weights = [1, 1, float("nan"), 1, 1]
    early = [{"event": i, "at": i, "x": i, "t": 1, "w": w} for i, w in enumerate(weights)]
    WAYS[way](learner, early + [early[0] | {"event": at, "at": at} for at in (900, 901)])
    assert (learner.rows, learner.counts["expired"], learner.counts["held"]) == (4, 5, 2)


def test_a_refused_record_changes_nothing():
    learner = OnlineRegressor(target="y", id="event", solver="sgd", label_wait=2, default_label=0)
    for i in range(1002):
        learner.serve({"event": i, "user": f"u{i}"})
    before = learner.counts
    with pytest.raises(DataError, match="1,001 different values"):
        learner.serve({"event": "last", "user": "u0"})
    assert learner.counts == before


@pytest.mark.parametrize("way", ["serve and label", "learn_one", "records"])
def test_a_uuid_is_an_id(way):
    keys, learner = [uuid.UUID(int=i) for i in range(4)], late()
    records = [{"event": key, "at": 0, "x": key.int} for key in keys]
    labels = [{"event": key if key.int % 2 else str(key), "at": 0, "y": key.int} for key in keys]
    WAYS[way](learner, records + labels)
    assert learner.rows == 4
    assert learner.coef["x"] == pytest.approx(1)


@pytest.mark.parametrize("blank", [None, "", " ", float("nan")])
def test_a_record_without_an_id_is_not_lost_in_silence(blank, caplog):
    learner = OnlineRegressor(target="y", id="event")
    learner.serve({"event": "a", "x": 1.0})
    with pytest.raises(DataError, match="no 'event'"):
        learner.serve({"event": blank, "x": 1.0})
    learner.learn_many([{"event": blank, "x": 1.0}])
    assert "no label can find them" in caplog.text

"""What a learner offers a stream: a clock, scores that were served, and snapshots."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from streamreg.online import options
from streamreg.online.intake.intake import Intake
from streamreg.online.learner.learner import Learner
from streamreg.online.live import LiveModel
from streamreg.online.saving.snapshot import snapshot
from streamreg.online.single.fast_path import FastPath
from streamreg.sources.records import RecordSchema

HOURLY = {"time": "at", "half_life": "1h"}


def planned(records, **given):
    settings = options.parse({"target": "y", **given})
    return Learner.plan(
        RecordSchema.of(records[0] | {"at": 0} if settings.time else records[0], settings),
        settings,
        automatic=False,
    )


def run(learner, records, times=np.nan):
    batch = learner.read(records, "either")
    batch.times[:] = times
    learner.run(batch)
    return batch


def live(learner):
    return LiveModel(learner.settings, False, Intake(learner.settings), learner)


def coef(learner):
    return snapshot(live(learner))().coef


def test_a_duration_is_weighted_least_squares_by_the_clock(table):
    rng, records = np.random.default_rng(0), table["a", "b", "y"].to_dicts()
    times = 1.7e9 + np.cumsum(rng.exponential(60, 1000) * (rng.random(1000) < 0.3))
    times[:200] -= 1e9  # After such a gap nothing is left of these.
    run(learner := planned(records, **HOURLY), records, times)
    X, weights = sm.add_constant(table["a", "b"].to_numpy()), 0.5 ** ((times[-1] - times) / 3600)
    expected = sm.WLS(table["y"].to_numpy(), X, weights).fit().params
    assert [*coef(learner).values()] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("model", [{"solver": "exact"}, {"solver": "sgd"}, {"hash_bits": 8}])
def test_a_steady_clock_is_a_count_of_rows(table, model):
    records, model = table.drop("w").to_dicts(), {"solver": "sgd", "interact": "a*g"} | model
    by_rows, by_clock = (
        planned(records, half_life=100, **model),
        planned(records, **HOURLY, **model),
    )
    expected = run(by_rows, records).scores
    assert run(by_clock, records, 36.0 * np.arange(1000)).scores == pytest.approx(expected)


def test_levels_are_forgotten_far_beyond_the_range_of_a_float():
    records = [{"g": "ab"[i % 2], "y": i % 2 * (1 if i < 39_000 else -1)} for i in range(40_000)]
    run(learner := planned(records, solver="sgd", half_life=20), records)
    assert -1 < coef(learner)["g=b"] < -0.9


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_a_served_score_counts_however_it_comes_and_changes_no_coefficient(table, loss):
    y = {"squared": pl.col("y"), "logistic": pl.col("y") > 111, "multinomial": pl.col("g")}[loss]
    records = table[:300].select("a", "b", y=y).to_dicts()
    early, late = records[:200], records[200:]
    asked = [record | {"y": None} for record in late]
    fresh, linked, recalled, single = (planned(records, loss=loss) for _ in range(4))
    run(fresh, records)

    batch = linked.read([*early, *asked, *late], "either")
    batch.link(np.arange(200, 300), np.arange(300, 400))
    predictions = linked.run(batch)
    np.testing.assert_array_equal(predictions[200:300], predictions[300:])

    held = run(recalled, [*early, *asked]).scores[200:]
    later = recalled.read(late, "either")
    later.recall(np.arange(100), held.reshape(100, -1))
    recalled.run(later)
    assert later.costs.tolist() == batch.costs[300:].tolist()

    first, fast = run(single, early), FastPath.of(single)
    for record, row in zip(early, first.records, strict=True):
        fast.remember(record, record["y"], row)
    scores = [fast.predict(record) is not None and fast.score for record in late]
    for record, score, cost in zip(late, scores, later.costs, strict=True):
        assert fast.learn_served(record, None, score)
        assert fast.cost == cost
    assert live(linked).metrics == live(recalled).metrics == live(single).metrics
    assert live(linked).metrics != live(fresh).metrics
    assert coef(linked) == coef(fresh)


def test_a_served_score_outlives_a_swap_of_the_classes():
    records = [{"x": i, "y": "b"} for i in range(20)]  # Taken as negative, until "a" comes.
    learner = planned(records, loss="logistic")
    served = run(learner, [*records, {"x": 1}])
    batch = learner.read([{"x": 1, "y": "a"}, {"x": 1, "y": "b"}], "either")
    batch.served[1] = served.scores[-1]
    learner.run(batch)
    assert batch.costs[1] == pytest.approx(-np.log(1 - served.predictions[-1]))


@pytest.mark.parametrize("spare_after", [1, 499])  # After one row, they are too small.
def test_a_snapshot_stays_as_it_was(table, solver, spare_after):
    records = table.to_dicts()
    run(learner := planned(records, solver=solver), records[:spare_after])
    spare = learner.spare_tables()
    run(learner, records[spare_after:500])
    taken, expected = snapshot(live(learner), spare=spare), coef(learner)
    run(learner, [record | {"h": str(i % 40) + "h"} for i, record in enumerate(records[500:])])
    assert taken().coef == expected != coef(learner)

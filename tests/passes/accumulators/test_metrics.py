import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import streamreg
from streamreg.families import family_named
from streamreg.passes.accumulators.histogram import ScoreHistogram
from streamreg.passes.accumulators.metrics import Metrics, sums_by_group
from streamreg.passes.transfer import from_bytes, to_bytes
from streamreg.terms.rows import Rows

COUNT = 300_000
# Each turns a normal signal into scores that fixed bins would rank badly.
SHAPES = {
    "ordinary": lambda signal: signal,
    "weak": lambda signal: -9 + 1e-7 * signal,
    "heavy tailed": lambda signal: -6 + 1e-3 * np.exp(4 * signal),
    "tied": lambda signal: -3 + 1e-9 * signal.round(),
    "half tied": lambda signal: signal.clip(0),
}


def merged(score, y, weights, pieces):
    """From pieces that have travelled, as from other machines."""
    total = ScoreHistogram()
    for at in np.array_split(np.arange(len(y)), pieces):
        (piece := ScoreHistogram()).add(score[at], y[at], weights[at] if len(weights) else weights)
        (arrived := ScoreHistogram()).restore(from_bytes(to_bytes(piece.state())))
        total.merge(arrived)
    return total


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("odds", "weighted", "ordered"), [(0, True, False), (-10, False, True)])
def test_the_auc_is_far_within_its_promise(shape, odds, weighted, ordered):
    rng = np.random.default_rng(0)
    signal = np.sort(rng.normal(size=COUNT)) if ordered else rng.normal(size=COUNT)
    y = (odds + signal > rng.logistic(size=COUNT)).astype(float)
    score, weights = SHAPES[shape](signal), rng.lognormal(0, 2, COUNT * weighted)
    histogram = merged(score, y, weights, 40)
    expected = metrics.roc_auc_score(y, score, sample_weight=weights if weighted else None)
    assert histogram.auc() == pytest.approx(expected, abs=1e-5)
    assert max(bins.shape[1] for bins in histogram.bins) <= 1 << 16


@pytest.mark.parametrize("seed", range(20))
def test_few_rows_give_the_exact_auc_and_points_of_the_exact_curves(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 2000)
    y = rng.permutation(np.append([0, 1], rng.random(count - 2) < rng.random()))
    score, weights = (y + rng.normal(size=count)).round(seed % 4), rng.uniform(0.1, 2, count)
    histogram = merged(score, y, weights, 3)
    assert histogram.auc() == pytest.approx(metrics.roc_auc_score(y, score, sample_weight=weights))
    curves = histogram.curves()
    false, true, thresholds = metrics.roc_curve(
        y, score, sample_weight=weights, drop_intermediate=False
    )
    precision = metrics.precision_recall_curve(y, score, sample_weight=weights)[0][::-1]
    at = np.searchsorted(-thresholds, -curves.threshold)
    assert_allclose(curves, [thresholds[at], false[at], true[at], precision[at]])
    assert curves.threshold[[0, -1]].tolist() == [score.max(), score.min()]


def test_one_class_has_no_auc():
    assert merged(np.arange(5.0), np.ones(5), np.empty(0), 1).auc() is None


def rows_of(y, weights):
    return Rows.of(y[None], np.empty((0, len(y)), np.int32), weights, np.zeros(len(y), np.uint64))


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("multinomial", 5)])
def test_the_confusion_table(loss, classes):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(0, classes, 500).astype(float), rng.uniform(0, 2, 500)
    score = rng.normal(size=(classes, 500))
    total = Metrics(family_named(loss), None)
    total.add(rows_of(y, weights), score[1] - score[0] if loss == "logistic" else score)
    expected = metrics.confusion_matrix(y, score.argmax(axis=0), sample_weight=weights)
    assert_allclose(total.confusion, expected)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic", "multinomial"])
def test_the_sums_of_groups_are_those_of_their_own_metrics(loss):
    rng, family = np.random.default_rng(0), family_named(loss)
    rows = rows_of(rng.integers(0, 2, 300).astype(float), rng.uniform(1, 2, 300))
    score, groups = rng.normal(size=(3, 300) if family.per_class else 300), rng.integers(0, 4, 300)
    for group, sums in enumerate(sums_by_group(family, rows, score, groups, 4).T):
        own, at = Metrics(family, None), np.flatnonzero(groups == group)
        own.add(rows.take(at), score.take(at, axis=-1))
        assert_allclose(sums, own.errors.sums)


@pytest.mark.parametrize("loss", ["squared", "huber", "gamma"])
def test_bias_and_r2_with_an_offset(table, loss):
    table = table.with_columns(y=pl.col("y").abs() + 1, o=pl.col("w") / 3)
    model = streamreg.fit(table[:1000], target="y", features="x", offset="o", loss=loss)
    later = table[1000:]
    figures, residuals = model.evaluate(later), later["y"].to_numpy() - model.predict(later)
    target = later["y"] - (0 if loss == "gamma" else later["o"])
    assert figures["bias"] == pytest.approx(residuals.mean())
    assert figures["r2"] == pytest.approx(1 - np.mean(residuals**2) / target.var(ddof=0))

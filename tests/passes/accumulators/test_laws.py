"""Laws that hold for every accumulator."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamreg.families import family_named
from streamreg.passes.accumulators.base import Folds
from streamreg.passes.accumulators.clusters import Clusters
from streamreg.passes.accumulators.gradient import Gradient
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.accumulators.statistics import LevelMoments, Means, Moments, Tally
from streamreg.passes.spool import Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.transfer import pack, unpack
from streamreg.passes.workers import Job
from streamreg.terms.design import Design
from streamreg.terms.factors import Category, Power
from streamreg.terms.recipe import Recipe, compile_terms
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

COUNT = 600
FACTORS = {"x": Power("x"), "z": Power("z"), "g": Category("g"), "h": Category("h")}
TERMS = compile_terms(FACTORS, list(FACTORS), 2, [("x", "g"), ("z", "h")])
DESIGN = Design(Recipe(target="y", terms=TERMS, kinds={}))
SPACE = Space(DESIGN, [5, 3], np.array([10.0, 9.0, 11.0]))
rng = np.random.default_rng(0)
BETA = rng.normal(size=SPACE.size)
ROWS = Rows.of(
    rng.normal(10, 2, (3, COUNT)),
    np.array([np.sort(rng.integers(0, 5, COUNT)), rng.integers(0, 3, COUNT)], np.int32),
    rng.uniform(0.5, 2, COUNT),
    np.arange(COUNT, dtype=np.uint64),
)
FIRMS = np.arange(1, 8, dtype=np.uint64)
ROWS = replace(ROWS, groups={"firm": rng.choice(FIRMS, COUNT)})


def products(gram):
    gram.rebase(SPACE.shift)
    gram.reserve(SPACE.sizes)
    return gram.matrix()[0]


def spooled(spool):
    spool.flush()
    return Rows.concatenate([spool.read_range(span, 0) for span in spool.ranges()]).arrays


KINDS = {
    "tally": (lambda: Tally, lambda a: [a.rows, a.log_weight]),
    "moments": (lambda: partial(Moments, 3), lambda a: [a.mean, a.variance, a.low, a.high]),
    "means": (lambda: partial(Means, 3), lambda a: [a.means]),
    "levels": (lambda: partial(LevelMoments, DESIGN), lambda a: a.sums),
    "gram": (lambda: partial(Gram, DESIGN), products),
    "precise gram": (lambda: partial(Gram, DESIGN, True), products),
    "folds": (
        lambda: partial(Folds, partial(Gram, DESIGN), 3, 0, "firm"),
        lambda a: products(a["1"]),
    ),
    "sample": (lambda: partial(Sample, Lottery(50, 0)), lambda a: a.rows().arrays),
    "spool": (lambda: partial(Spool, SpoolFile(), 0), spooled),
    "metrics": (
        lambda: partial(Metrics, family_named("huber", 1.0), lambda rows: SPACE.times(rows, BETA)),
        lambda a: list(a.figures().values()),
    ),
    "gradient": (
        lambda: partial(Gradient, SPACE, family_named("squared"), BETA, True),
        lambda a: [a.gradient, a.hessian()[0]],
    ),
    "clusters": (lambda: partial(Clusters, ("firm",), 100), lambda a: [len(a.levels)]),
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, COUNT), max_size=5), travel=st.booleans())
def test_merged_parts_equal_the_whole(kind, cuts, travel):
    factory, value = KINDS[kind]
    whole, job = factory()(), Job(None, factory(), None)
    whole.update(ROWS)
    total = job.start()
    for chosen in np.split(np.arange(COUNT), sorted(cuts)):
        (part := job.start()).update(ROWS.take(chosen))
        total.merge(unpack(job, pack(job, part)) if travel else part)
    for found, expected in zip(value(total), value(whole), strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-9)


def test_moments_against_numpy():
    moments = Moments(3)
    shifted = Rows.of(ROWS.numbers.matrix + 1e9, *ROWS.arrays[1:])
    for chosen in np.array_split(np.arange(COUNT), 7):
        moments.update(shifted.take(chosen))
    exact = shifted.numbers.matrix - 1e9
    assert_allclose(moments.mean, 1e9 + np.average(exact, axis=1, weights=ROWS.weights), rtol=1e-15)
    assert_allclose(moments.variance, np.cov(exact, aweights=ROWS.weights, ddof=0).diagonal(), 1e-7)
    assert (moments.high == shifted.numbers.matrix.max(axis=1)).all()


def test_a_sample_estimates_sums_without_bias():
    def estimate(seed):
        (sample := Sample(Lottery(60, seed, lambda rows: rows.y**2))).update(ROWS)
        return sample.rows().weight

    assert np.mean([estimate(seed) for seed in range(300)]) == pytest.approx(ROWS.weight, rel=0.02)

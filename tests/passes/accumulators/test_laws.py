"""Laws that hold for every accumulator."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from inspect import isabstract
from itertools import filterfalse, starmap
from typing import NamedTuple

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg
from streamreg.description.profile import Profile
from streamreg.estimators.absorbed.reading import PanelSpool
from streamreg.families import family_named
from streamreg.model.comparison.joint_encoder import JointEncoder, Split
from streamreg.model.comparison.points import PointSample
from streamreg.model.comparison.scoreboard import Scoreboard, Scoring
from streamreg.model.scoring import scorer
from streamreg.passes.accumulators.base import Accumulator, Bundle, Folds, Mapped
from streamreg.passes.accumulators.classes import ClassCounts, ClassGradient, ClassGram, ClassRanges
from streamreg.passes.accumulators.clusters import Clusters, ClusterSums, Meat
from streamreg.passes.accumulators.comoments import Comoments
from streamreg.passes.accumulators.folds import FoldGradients, Models
from streamreg.passes.accumulators.gradient import Gradient
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.grouped import GroupMetrics
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.accumulators.statistics import LevelMoments, Means, Moments, Tally
from streamreg.passes.spool import Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.transfer import pack, unpack
from streamreg.passes.workers import Job
from streamreg.sources import open_source
from streamreg.terms.classes import ClassSpace
from streamreg.terms.design import Design
from streamreg.terms.factors import Category, Power
from streamreg.terms.recipe import Recipe, compile_terms
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

COUNT = 600
FACTORS = {"x": Power("x"), "z": Power("z"), "g": Category("g"), "h": Category("h")}
TERMS = compile_terms(FACTORS, list(FACTORS), 2, [("x", "g"), ("z", "h")])
DESIGN = Design(Recipe(target="y", terms=TERMS, kinds={}))
CLASS_DESIGN = Design(DESIGN.recipe.replace(classes=("a", "b", "c")))
SPACE = Space(DESIGN, [5, 3], np.array([10.0, 9.0, 11.0]))
CLASS_SPACE = ClassSpace(CLASS_DESIGN, SPACE.sizes, SPACE.shift)
rng = np.random.default_rng(0)
BETA = rng.normal(size=SPACE.size)
CLASS_BETA = np.outer(BETA, [0.0, 0.1, -0.2]).ravel()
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


def scores(rows):
    return SPACE.times(rows, BETA)


def doubled(rows):
    return rows.weighted(2 * rows.weights)


def all_firms():
    (clusters := Clusters(["firm"], len(FIRMS))).update(ROWS)
    return clusters


def by_firm(rows):
    return replace(rows, identities=rows.groups["firm"])


def in_pairs(rows):
    return replace(rows, identities=rows.identity // np.uint64(2))


@cache
def joint_encoder():
    """For two fits that read rows as DESIGN does."""
    columns = dict(zip("xzygh", [*ROWS.numbers.matrix, *ROWS.codes.astype(str)], strict=True))
    fits = [streamreg.fit(columns, target="y", degree=degree).record for degree in (1, 2)]
    with open_source(columns, fits[0].settings) as source:
        return JointEncoder(source, [(fit, fit.settings) for fit in fits], "all"), fits


def scoreboard():
    encoder, fits = joint_encoder()
    scorings = [(fit.predictor.loss, scorer(fit, fit.settings)) for fit in fits]
    return partial(Scoreboard, encoder, list(starmap(Scoring, scorings)), Lottery(50, 0))


def with_classes(rows, count=3):
    """Each row's class follows from its target."""
    numbers = np.vstack([rows.numbers.matrix[:-1], rows.y.round() % count])
    return Rows.of(numbers, *rows.arrays[1:])


def figures(metrics):
    return list(metrics.figures().values())


class Kind(NamedTuple):
    """`make` gives the function that starts a pass's accumulators, which may share a lottery."""

    make: Callable
    value: Callable
    feed: Callable = lambda rows: rows
    settled: bool = False  # It is made for levels that are final, and so is never recoded.


KINDS = {
    "tally": Kind(lambda: Tally, lambda a: [a.rows, a.log_weight]),
    "moments": Kind(lambda: partial(Moments, 3), lambda a: [a.mean, a.variance, a.low, a.high]),
    "means": Kind(lambda: partial(Means, 3), lambda a: [a.means]),
    "levels": Kind(lambda: partial(LevelMoments, DESIGN), lambda a: a.sums),
    "gram": Kind(lambda: partial(Gram, DESIGN), products),
    "precise gram": Kind(lambda: partial(Gram, DESIGN, True), products),
    "bundle": Kind(
        lambda: partial(Bundle, {"tally": Tally, "levels": partial(LevelMoments, DESIGN)}),
        lambda a: [a["tally"].rows, *a["levels"].sums],
    ),
    "mapped": Kind(
        lambda: partial(Mapped, doubled, {"gram": partial(Gram, DESIGN)}),
        lambda a: products(a["gram"]),
    ),
    "folds": Kind(
        lambda: partial(Folds, partial(Gram, DESIGN), 3, 0, "firm"), lambda a: products(a["1"])
    ),
    "class counts": Kind(
        lambda: partial(ClassCounts, CLASS_DESIGN, True),
        lambda a: [a.weights, *a.cells],
        with_classes,
    ),
    "class ranges": Kind(
        lambda: partial(ClassRanges, CLASS_DESIGN), lambda a: [a.low, a.high], with_classes
    ),
    "class gram": Kind(
        lambda: partial(ClassGram, CLASS_SPACE, partial(CLASS_SPACE.times, beta=CLASS_BETA)),
        lambda a: [a.matrix()],
        settled=True,
    ),
    "class gradient": Kind(
        lambda: partial(ClassGradient, CLASS_SPACE, family_named("multinomial"), CLASS_BETA, True),
        lambda a: [a.gradient, a.hessian(), *figures(a.metrics)],
        with_classes,
        settled=True,
    ),
    "sample": Kind(lambda: partial(Sample, Lottery(50, 0)), lambda a: a.rows().arrays),
    "fold gradients": Kind(
        lambda: partial(
            FoldGradients,
            SPACE,
            family_named("squared"),
            Models(np.column_stack([BETA, -BETA]), np.arange(2), np.zeros(2)),
            lambda rows: rows.y > 11,
        ),
        lambda a: [a.gradients, a.training, a.held],
        settled=True,
    ),
    "spool": Kind(lambda: partial(Spool, SpoolFile(), 0), spooled),
    "panel spool": Kind(
        lambda: partial(PanelSpool, SpoolFile(), [0, 1]), lambda a: Rows.concatenate([*a]).arrays
    ),
    "clusters": Kind(lambda: partial(Clusters, ("firm",), 100), lambda a: [a.state()["keys"]]),
    "metrics": Kind(
        lambda: partial(Metrics, family_named("huber", 1.0), scores), figures, settled=True
    ),
    "group metrics": Kind(
        lambda: partial(GroupMetrics, family_named("logistic"), lambda rows: rows.numbers[0] - 10),
        lambda a: [a.table, a.figures(np.array([1]))["auc"]],
        lambda rows: replace(with_classes(rows, 2), group_codes=(rows.codes[-1],)),
    ),
    "comoments": Kind(
        lambda: partial(Comoments, DESIGN, SPACE.shift),
        lambda a: [a.table],
        lambda rows: replace(rows, group_codes=(rows.codes[-1],)),
    ),
    "gradient": Kind(
        lambda: partial(Gradient, SPACE, family_named("squared"), BETA, True),
        lambda a: [a.gradient, a.hessian()[0], *figures(a.metrics)],
        settled=True,
    ),
    "cluster sums": Kind(
        lambda: partial(ClusterSums, SPACE, all_firms()),
        lambda a: [a.sums],
        by_firm,
        settled=True,
    ),
    "meat": Kind(
        lambda: partial(Meat, SPACE, np.tri(SPACE.size, 3)),
        lambda a: [a.matrix, a.count],
        in_pairs,
        settled=True,
    ),
    "point sample": Kind(
        lambda: partial(PointSample, joint_encoder()[0], Lottery(50, 0)),
        lambda a: a.points(1)[:3],
    ),
    "scoreboard": Kind(
        scoreboard,
        lambda a: [*figures(a.shared(0)), *figures(a.own(1)), *a.sample.points(1)[:3]],
        lambda rows: Split([rows], {1: doubled(rows)}),
        settled=True,
    ),
}
DISCOVERING = [name for name, kind in KINDS.items() if not kind.settled]
# Cuts are even, as Meat needs each cluster whole.
CUTS = st.lists(st.integers(0, COUNT // 2).map(lambda at: 2 * at), max_size=5).map(sorted)


def parts_of(cuts):
    return map(ROWS.take, np.split(np.arange(COUNT), cuts))


def assert_as_if_fed_whole(kind, total):
    (whole := kind.make()()).update(kind.feed(ROWS))
    for found, expected in zip(kind.value(total), kind.value(whole), strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-9)


def descendants(parent):
    for child in parent.__subclasses__():
        yield child
        yield from descendants(child)


def test_every_accumulator_is_held_to_the_laws():
    for module in pkgutil.walk_packages(streamreg.__path__, "streamreg."):
        if module.name != "streamreg.__main__":
            importlib.import_module(module.name)
    ours = {one for one in descendants(Accumulator) if one.__module__.startswith("streamreg.")}
    ours.remove(Profile)  # It is fed columns with their gaps; tests/description has its laws.
    assert {type(kind.make()()) for kind in KINDS.values()} == set(filterfalse(isabstract, ours))


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=15)
@given(cuts=CUTS, travel=st.booleans())
def test_merged_parts_equal_the_whole(name, cuts, travel):
    kind = KINDS[name]
    job = Job(None, kind.make())
    total = job.start()
    for rows in parts_of(cuts):
        (part := job.start()).update(kind.feed(rows))
        total.merge(unpack(job, pack(job, part)) if travel else part)
    assert_as_if_fed_whole(kind, total)


@pytest.mark.parametrize("name", DISCOVERING)
@settings(max_examples=10)
@given(maps=st.tuples(*(st.permutations(range(size)).map(np.int32) for size in SPACE.sizes)))
def test_recoding_equals_feeding_the_final_codes(name, maps):
    total = KINDS[name].make()()
    shuffled = ROWS.recoded([np.argsort(mapping).astype(np.int32) for mapping in maps])
    total.update(KINDS[name].feed(shuffled))
    total.recode(maps)
    assert_as_if_fed_whole(KINDS[name], total)


@pytest.mark.parametrize("name", [name for name in DISCOVERING if name != "spool"])
@settings(max_examples=10)
@given(cuts=CUTS)
def test_parts_that_numbered_their_own_levels_merge_once_recoded(name, cuts):
    """As on a cluster, where each worker knows only the levels that it has met.

    A spool is recoded only after its last merge, as none is sent to a cluster to discover levels.
    """
    start = KINDS[name].make()
    total = start()
    for rows in parts_of(cuts):
        codes, maps = zip(*map(pandas.factorize, rows.codes), strict=True)
        (part := start()).update(KINDS[name].feed(replace(rows, codes=np.array(codes, np.int32))))
        part.recode(maps)
        total.merge(part)
    assert_as_if_fed_whole(KINDS[name], total)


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

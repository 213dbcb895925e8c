"""Settings in combination, on an untidy table, against fits that are made in memory.

Every pair of values is either in `CLASHES`, and must be refused before a row is read, or is in a
case that must give the right answer. STREAMREG_SEED draws other cases.
"""

import math
import os
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import streamreg
from streamreg.sources.tables import MemorySource
from tests.combinations import in_memory
from tests.combinations.case import QUANTILE, RATE, ROWS, TARGETS, Case, listed
from tests.combinations.pairwise import covering, pairs_of

# The first value of each is its default.
DIMENSIONS = {
    "loss": list(TARGETS),
    "solver": ["exact", "batch", "minibatch", "sgd"],
    "scale": [None, "standard", "minmax", "none"],
    "penalty": [None, "ridge", "lasso", "elasticnet"],
    "alpha": [None, "cv"],
    "weights": [None, "w"],
    "offset": [None, "ln(exposure)"],
    "intercept": [None, False],
    "degree": [None, "all", "x"],
    "interact": [None, "x*g", "g*size", "age*z*flag"],
    "spline": [None, 3, (0.5, 1.5, 2.5)],
    "bins": [None, 3, (1, 4)],
    "formula": [None, True],
    "categories": ["text", None, "codes", "flag", "reference"],
    "missing": [None, "drop", "mean", "error"],
    "derive": [None, "feature", "target"],
    "where": [None, "z < 1.5"],
    "holdout": [None, "share", "where"],
    "errors": [None, "robust", "firm", "firm,year"],
    "absorb": [None, "firm", "firm,year*region"],
    "instruments": [None, "q", "q,lot"],
    "by": [None, "region", "region,half"],
    "hash_bits": [None, 6],
    "positive": [None, "no"],
    "precision": [None, "high"],
    "chunk_rows": [None, 211],
    "threads": [None, 1, 3],
    "format": ["polars", "pandas", "parquet", "folder", "csv", "csv.gz", "ndjson", "arrow"],
    "large": [None, True],  # Whether to take the paths that large data takes.
}
DEFAULTS = {name: values[0] for name, values in DIMENSIONS.items()}


def clashes(names, others):
    """Each value of `names` but the default, with each of the `others`' values.

    In place of a list of values, `any` stands for all but the default.
    """
    return [
        {name: value, other: theirs}
        for name in names.split()
        for value in DIMENSIONS[name][1:]
        for other, values in others.items()
        for theirs in (DIMENSIONS[other][1:] if values is any else values)
    ]


def losses_but(*allowed):
    return [loss for loss in TARGETS if loss not in allowed]


PANELS = {"solver": any, "scale": any, "penalty": any, "alpha": any, "hash_bits": any}
CLASHES = [
    *clashes("scale", {"solver": ["exact"]}),
    *clashes("alpha", {"penalty": [None]}),
    *clashes("offset", {"loss": ["multinomial"]}),
    *clashes("positive", {"loss": losses_but("logistic")}),
    *clashes("precision", {"loss": any, "solver": any, "scale": any, "positive": any}),
    *clashes("penalty alpha hash_bits", {"categories": ["reference"]}),
    *clashes("hash_bits", {"categories": [None]}),
    *clashes("errors", {"loss": ["absolute", "quantile", "huber"], "solver": any, "scale": any}),
    *clashes("errors", {"penalty": any, "alpha": any}),
    *clashes("absorb", PANELS | {"loss": losses_but("squared", "poisson"), "intercept": any}),
    *clashes("absorb", {"precision": any, "positive": any}),
    *clashes("instruments", PANELS | {"loss": any, "positive": any}),
    *clashes("by", PANELS | {"loss": any, "penalty": ["lasso", "elasticnet"], "positive": any}),
    *clashes("by", {"errors": any, "precision": any, "absorb": any, "instruments": any}),
]
SEED = int(os.environ.get("STREAMREG_SEED", 0))
COSTLY = [("alpha", "cv"), ("chunk_rows", 211)]
PAIRS = list(pairs_of(DIMENSIONS))
# Only the textbook's descent takes a scale. It reaches no minimum, so it covers no other pair.
UNSCALED = DIMENSIONS | {"scale": [None]}
CASES = [
    *covering(UNSCALED, pairs_of(UNSCALED), CLASHES, COSTLY, SEED),
    *covering(DIMENSIONS, [pair for pair in PAIRS if pair.get("scale")], CLASHES, COSTLY, SEED),
]


def name_of(case):
    return " ".join(f"{name}={value}" for name, value in case.items() if value != DEFAULTS[name])


def parts_of(term):
    """The sorted names that a term multiplies, in which a power repeats its name."""
    powers = (part.partition("^") for part in term.split("*"))
    return tuple(sorted(name for name, _, power in powers for _ in range(int(power or 1))))


def coefficients(table, classes):
    """The terms, and their coefficients and errors with a column for each score."""
    labelled = [name.split(":", 1) if classes else (None, name) for name in table["term"]]
    terms = list(dict.fromkeys(parts_of(name) for _, name in labelled))
    found = np.zeros((2, len(terms), len(classes) or 1))
    for (label, name), *own in zip(labelled, table["coef"], table["std_error"], strict=True):
        at = terms.index(parts_of(name)), classes.index(label) if classes else 0
        found[:, *at] = np.array(own, float)
    return terms, *found


def moments(x, weights):
    mean = np.average(x, axis=0, weights=weights)
    return mean, np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))


def rank(*columns):
    matrix = np.column_stack(columns)
    unit = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    return np.count_nonzero(np.linalg.eigvalsh(unit.T @ unit) > 1e-12)


def check_fit(case, model, table, group, earlier):
    """Check the coefficients of one group of rows, and return what they predict for any row."""
    rows, classes = case.training & group, model.classes if case.loss == "multinomial" else []
    terms, theta, errors = coefficients(table, classes)
    x = np.column_stack([case.columns[term] for term in terms])
    effects = [case.codes(*names)[rows] for names in case.absorbed]
    dummies = np.column_stack([x[rows, :0], *map(in_memory.dummies, effects)])
    every = [own[rows] for own in case.columns.values()]
    assert rank(x[rows], dummies) == rank(*every, dummies)
    if case.penalty:
        assert len(terms) == sum(map(np.any, every))
    elif case.solver == "exact":
        assert rank(x[rows], dummies) == len(terms) + rank(dummies)

    offset = np.log(case.numbers("exposure")) if case.offset else np.zeros(ROWS)
    weights, design = case.row_weights[rows], np.column_stack([x[rows], dummies])
    sd = moments(design, weights)[1]
    scale = np.append([term != ("(intercept)",) for term in terms], np.zeros(dummies.shape[1]))
    scale[: len(terms)] *= np.where([t[0].startswith("hash=") for t in terms], 1, sd[: len(terms)])
    alpha, share = model.alpha or 0, {"lasso": 1, "elasticnet": 0.5}.get(case.penalty, 0)
    threshold = model.record.predictor.loss.parameter  # Huber's comes from the residuals.
    loss = in_memory.Loss(case.loss, threshold if case.loss == "huber" else QUANTILE)
    penalty = alpha * share * scale, alpha * (1 - share) * scale**2
    problem = in_memory.Problem(loss, design, case.y[rows], weights, offset[rows], *penalty)
    score = x @ theta + offset[:, None] + effects_in(case, model)[:, None]

    if case.scale:
        before = coefficients(earlier.table(), classes)[1]
        check_epoch(case, problem, terms, before, theta)
    elif case.solver != "exact" or case.loss in in_memory.CORNERED:
        least = problem.cost(problem.minimum(theta.shape[1]))
        tolerance = {"exact": 1e-7, "batch": 1e-9}.get(case.solver, 1e-4)
        if case.solver != "exact" and case.loss in in_memory.CORNERED:
            tolerance = max(1e-4, 0.01 * len(terms) / rows.sum())
        assert -1e-6 < problem.cost(theta) / least - 1 < 3 * tolerance
    else:
        check_exact_fit(case, model, problem, terms, score[rows], errors, rows)
    return loss.predict(score)


def effects_in(case, model):
    """The sum of each row's absorbed effects, as the model lists them."""
    total = np.zeros(ROWS)
    for names in case.absorbed:
        own = model.effects().filter(effect="*".join(names))
        labels = case.table.select(pl.concat_str(names, separator="*")).to_series()
        total += labels.replace_strict(own["level"], own["value"], default=None).to_numpy()
    return total


def check_epoch(case, problem, terms, before, theta):
    """The textbook's descent stops where it is told to, so its last epoch is made again."""
    sparse = np.array(["=" in "".join(term) for term in terms])
    # A level's term is scaled as the number that multiplies it, and is not centred.
    inputs = {name: own for t in case.terms for c in t for name, own in case.factor(c).items()}
    numbers = (
        [inputs[name] for name in term if name in inputs and "=" not in name] for term in terms
    )
    dense = np.column_stack([math.prod(own, start=np.ones(ROWS)) for own in numbers])[case.training]
    ways = {"standard": moments(dense, problem.weights), "minmax": (dense.min(0), np.ptp(dense, 0))}
    centre, unit = ways.get(case.scale, (0, 1))
    varies = np.ptp(dense, 0) > 0
    centre, unit = centre * (varies & ~sparse & (case.intercept is None)), np.where(varies, unit, 1)
    batch = {"batch": ROWS, "minibatch": 256, "sgd": 1}[case.solver]
    after = problem.epoch(before, centre, unit, sparse, RATE, batch)
    if case.loss == "multinomial" and not case.penalty:
        after = after - after[:, :1]
    elif case.loss == "multinomial" and case.intercept is None:
        after[0] -= after[0].mean()
    assert_allclose(theta - before, after - before, 1e-5, 1e-14)


def check_exact_fit(case, model, problem, terms, score, errors, rows):
    fitted, count = problem, len(terms) * (2 if case.loss == "multinomial" else 1)
    if case.instruments:
        exogenous = np.delete(problem.x, terms.index(("d",)), axis=1)
        outside = [own[rows] for n in listed(case.instruments) for own in case.factor(n).values()]
        instruments = np.column_stack([exogenous, *outside])
        fitted = replace(problem, x=in_memory.projected(problem.x, instruments, problem.weights))
    expected = problem.scores(fitted.minimum(score.shape[1]))
    assert_allclose(problem.loss.predict(score), problem.loss.predict(expected), 1e-6, 1e-6)
    if case.penalty or case.loss == "huber":
        assert np.isnan(errors[:, -1]).all()
        return
    effects = [case.codes(*names)[rows] for names in case.absorbed]
    count += sum(len({*own}) - 1 for own in effects) + bool(effects)
    clusters = [case.codes(name)[rows] for name in case.clusters]
    kind = case.errors or "classical"
    variances = in_memory.variances(fitted, expected, count, kind, clusters, effects)
    errors = (errors[:, 1:] if case.loss == "multinomial" else errors).ravel()
    assert_allclose(errors**2, np.where(variances > 0, variances, np.nan)[: len(errors)], 1e-5)
    likelihood = in_memory.log_likelihood(problem, expected, count)
    if likelihood is not None and not (case.instruments or case.by):
        assert model.statistics["aic"] == pytest.approx(2 * count - 2 * likelihood, rel=1e-7)


def check_metrics(case, metrics, count, rows, predicted):
    y, predicted = case.y[rows], predicted[rows]
    if case.classifies:
        chances = predicted if predicted.ndim > 1 else np.column_stack([1 - predicted, predicted])
        name, errors = "log_loss", -np.log(chances[np.arange(len(y)), y.astype(int)])
    else:
        name, errors = "mse", (y - predicted) ** 2
    assert count == len(y)
    assert metrics[name] == pytest.approx(np.average(errors, weights=case.row_weights[rows]))


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On matrices this small, more threads only wait for each other."""
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize("values", CASES, ids=name_of)
def test_a_combination_gives_the_right_answer(values, tmp_path, monkeypatch):
    case = Case(values)
    if case.large:
        monkeypatch.setattr("streamreg.estimators.least_squares.fit._SMALL_ROWS", 0)
        monkeypatch.setattr("streamreg.estimators.task._SAMPLE_ROWS", ROWS // 2)
    data, settings = case.data(tmp_path), case.settings()
    model = streamreg.fit(data, output=tmp_path / "model.json", **settings)
    shorter = {"epochs": 1, "alpha": model.alpha if case.penalty else None, "folds": None}
    earlier = case.scale and streamreg.fit(data, **settings | shorter)
    assert model.converged or case.scale, model.notes

    by, table = listed(case.by), model.table()
    expected = None
    for key, own in table.group_by(by) if by else [((), table)]:
        group = case.within(key)
        predicted = check_fit(case, model, own.drop_nulls("coef"), group, earlier)
        expected = predicted if expected is None else np.where(group, predicted, expected)
    predicted, loaded = model.predict(data), streamreg.load(tmp_path / "model.json")
    assert_allclose(predicted, expected, 1e-9, 1e-9)
    assert_array_equal(loaded.predict(data), predicted)
    assert loaded.summary() == model.summary()
    check_metrics(case, model.metrics, model.rows, case.training, predicted)
    if case.holdout:
        scored = case.complete & case.held & ~np.isnan(predicted.reshape(ROWS, -1)[:, 0])
        check_metrics(case, model.holdout_metrics, model.holdout_rows, scored, predicted)


def test_a_clash_is_refused_before_any_row_is_read(monkeypatch):
    monkeypatch.setattr(MemorySource, "pieces", lambda *_: pytest.fail("The data was read."))
    for pair in CLASHES:
        case = Case(DEFAULTS | pair)
        with pytest.raises(streamreg.UsageError) as refusal:
            streamreg.fit(case.table, **case.settings())
        assert refusal.value.setting in str(refusal.value), pair


def test_few_pairs_are_refused_and_the_cases_hold_all_the_others():
    left = [pair for pair in PAIRS if not any(pair.items() <= case.items() for case in CASES)]
    assert [pair for pair in left if pair not in CLASHES] == []
    assert len(left) < 0.07 * len(PAIRS)

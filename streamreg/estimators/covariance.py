"""Standard errors and tests: classical ones from the sums, sandwich ones from one more pass."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.task import Survey, Task
from streamreg.families import Figures
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import apply_symmetric
from streamreg.model.curves import curves_of
from streamreg.model.formatting import listed
from streamreg.model.record import Covariance, Fit, Inference, JointTest, Predictor
from streamreg.model.selection import tested_together
from streamreg.passes.accumulators.base import Bundle, Mapped, Starts
from streamreg.passes.accumulators.classes import ClassGram
from streamreg.passes.accumulators.clusters import (
    TABLE_BYTES,
    Clusters,
    ClusterSums,
    Meat,
    keyed_by,
)
from streamreg.passes.accumulators.gram import FAST_ERROR, Gram
from streamreg.passes.plan import Feed, Plan, Replay, fold
from streamreg.passes.spool import Spool
from streamreg.settings import Settings
from streamreg.solvers.search import Point
from streamreg.terms.change_of_basis import doubled
from streamreg.terms.classes import ClassSpace, score_count
from streamreg.terms.rows import UNWEIGHTED, Rows

NO_DEGREES_OF_FREEDOM = "There are no more rows than terms, so there are no standard errors."
_ROUNDING = 1e-13  # Of a prediction under the log link, as a share of it.
_TOLERANCE = 1e-10  # The share of a robust variance that rounding may cost.
_DEPENDENT = 1e-13  # A coefficient with less of an error of its own has none, but for rounding.
_MAX_TESTED_TERMS = 2000  # A joint test of more would take longer than the fit.
_MOST_LISTED = 1 << 16  # Listing more clusters would cost more than spooling their rows.


def likelihood_figures(log_likelihood: float | None, rows: int, terms: int) -> Figures:
    if log_likelihood is None:
        return dict.fromkeys(("log_likelihood", "aic", "bic"))
    deviance = -2 * log_likelihood
    criteria = {"aic": deviance + 2 * terms, "bic": deviance + math.log(rows) * terms}
    return {"log_likelihood": log_likelihood, **criteria}


def with_errors(
    fit: Fit,
    covariance: Covariance,
    method: str,
    df: int | None,
    rank: float = math.inf,
    test_overall: bool = True,
) -> Fit:
    """The fit with its standard errors and Wald tests. The covariance has at most this `rank`."""
    root = fit.predictor.space.raw(covariance.root)[fit.places]
    variance = np.einsum("ij,ij,j->i", root, root, covariance.signs)
    errors = [math.sqrt(value) if value >= 0 else None for value in variance.tolist()]
    exact = bool(fit.inference and fit.inference.exact)

    def test(root: Array, coef: Array) -> JointTest | None:
        testable = 0 < len(coef) <= min(rank, _MAX_TESTED_TERMS, root.shape[1]) and not exact
        return _wald_test(coef, root, covariance.signs) if testable else None

    coef = np.array(list(fit.coef.values()))
    categories, splines = (
        {name: result for name, own in sets.items() if (result := test(root[own], coef[own]))}
        for sets in tested_together(fit)
    )
    slopes = np.flatnonzero(fit.places >= score_count(fit.predictor.loss, fit.terms.design))
    overall = test(root[slopes], coef[slopes]) if test_overall else None
    inference = Inference(method, df, overall, categories, exact, splines)
    fit = fit.replace(std_error=dict(zip(fit.coef, errors, strict=True)), inference=inference)
    fit = fit.replace(curves=curves_of(fit, covariance))
    fit = fit.replace(state=fit.state | {"covariance": msgspec.structs.asdict(covariance)})
    if negative := [name for name, value in zip(fit.coef, variance, strict=True) if value < 0]:
        return fit.noting(
            "Two-way clustering gives a negative variance, and so no standard error, for: "
            f"{listed(negative)}. That happens with few clusters; cluster by one column instead."
        )
    return fit


def _wald_test(coef: Array, root: Array, signs: Array) -> JointTest | None:
    """None unless the coefficients' covariance, root·diag(signs)·rootᵀ, is positive definite.

    It is factored by QR of the root, as forming it would square the condition number.
    """
    lower = np.transpose(np.linalg.qr(root.T, mode="r"))
    if (np.abs(lower.diagonal()) <= _DEPENDENT * np.linalg.norm(lower, axis=1)).any():
        return None
    whitened = weighted = np.linalg.solve(lower, coef)
    if (signs < 0).any():
        rotation = np.linalg.solve(lower, root)
        middle = (rotation * signs) @ rotation.T
        if np.linalg.eigvalsh(middle)[0] <= 0:
            return None
        weighted = np.linalg.solve(middle, whitened)
    return JointTest(float(whitened @ weighted) / len(coef), len(coef))


def with_likelihood_errors(
    task: Task, survey: Survey, fit: Fit, point: Point, bread: Array
) -> Plan[Fit]:
    """The inference of a fit by maximum likelihood, which ended at this point.

    bread·breadᵀ is the inverse of the summed Hessian.
    """
    loss, (metrics, pearson), terms = fit.predictor.loss, point.details, len(fit.kept)
    statistics, df = dict(fit.statistics), fit.rows - terms
    cost = point.cost * metrics.target.weight
    if (likelihood := loss.log_likelihood(cost, fit.rows, metrics.tally.log_weight)) is not None:
        statistics |= likelihood_figures(likelihood, fit.rows, terms)
    if df <= 0 and (loss.has_dispersion or needs_sandwich(task.settings)):
        return fit.noting(NO_DEGREES_OF_FREEDOM)
    dispersion = pearson / df if loss.has_dispersion else 1.0
    if loss.has_dispersion:
        usual = loss.expected_curvature(loss.link(metrics.target.mean), UNWEIGHTED)[0]
        if pearson <= _ROUNDING**2 * usual * metrics.target.weight:
            fit = as_exact(fit, None)
    if loss.log_link:
        statistics["dispersion"] = dispersion
        if not loss.has_dispersion and df > 0:  # Far from one, it says to use robust errors.
            statistics["pearson_dispersion"] = pearson / df
    fit = fit.replace(statistics=statistics)
    if needs_sandwich(task.settings):
        return (yield from sandwich(task, survey, fit, bread))
    root = bread * math.sqrt(dispersion)
    return with_errors(fit, Covariance(root, np.ones(root.shape[1])), "classical", None)


def as_exact(fit: Fit, df: int | None) -> Fit:
    """Mark a fit whose residuals are no more than rounding."""
    return fit.replace(inference=Inference("classical", df, exact=True)).noting(
        f"The fit is exact: the terms give {fit.target!r} to within rounding, so there are no "
        "tests. Look for features that it was computed from."
    )


def replace_inference(fit: Fit, **changes: Any) -> Fit:
    assert fit.inference
    return fit.replace(inference=msgspec.structs.replace(fit.inference, **changes))


def needs_sandwich(settings: Settings) -> bool:
    return settings.se == "robust" or bool(settings.cluster)


def cluster_finders(task: Task) -> Starts:
    """For the first pass: lists of the clusters, so that few can be summed in a table."""
    limit = _table_rows(task.design.width)
    return {name: partial(Clusters, ways, limit) for name, ways in _ways(task.settings).items()}


class Filling(NamedTuple):
    """The middle of a sandwich, corrected for a small sample, and what goes with its errors."""

    matrix: Array
    method: str
    df: int | None
    rank: float = math.inf

    @classmethod
    def robust(cls, task: Task, squares: Array, rows: int, terms: int) -> Self:
        df = rows - terms if task.loss.quadratic else None
        return cls(squares * rows / (rows - terms), "robust (HC1)", df)

    @classmethod
    def clustered(cls, task: Task, matrix: Array, counts: Sequence[int]) -> Self:
        pairs = zip(task.settings.cluster, counts, strict=False)
        named, free = " and ".join(f"{name} ({count:,})" for name, count in pairs), min(counts) - 1
        return cls(matrix, f"clustered by {named}", free if task.loss.quadratic else None, free)


def cluster_correction(column: str, clusters: int, rows: int, terms: int) -> float:
    if clusters < 2:
        raise DataError(f"Clustering needs two clusters or more, and {column!r} has one.")
    return clusters / (clusters - 1) * (rows - 1) / (rows - terms)


def sandwich(task: Task, survey: Survey, fit: Fit, bread: Array) -> Plan[Fit]:
    """Robust or clustered errors. bread·breadᵀ is the inverse of the summed Hessian."""
    meat = yield from filling(task, survey, fit.predictor, fit.rows, len(fit.kept), bread)
    return with_errors(fit, factored(bread, meat.matrix), meat.method, meat.df, meat.rank)


def filling(
    task: Task, survey: Survey, predictor: Predictor, rows: int, terms: int, directions: Array
) -> Plan[Filling]:
    """From the gradients along `directions`, which are columns in the predictor's basis."""
    settings, space = task.settings, predictor.space
    if not settings.cluster:
        squared = _squared_by_class if isinstance(space, ClassSpace) else _squared_gradients
        precise = settings.precision == "high"
        squares = yield from squared(survey.again, predictor, directions, precise)
        return Filling.robust(task, squares, rows, terms)

    scored, new_meat = partial(_weighted_by_slope, predictor), partial(Meat, space, directions)
    tables, spools = dict[str, Any](), dict[str, Any]()
    for name, ways in _ways(settings).items():
        clusters, keyed = survey.totals[name], partial(Mapped, partial(keyed_by, ways))
        if clusters.count > _table_rows(space.size):
            spools[name] = partial(keyed, {"sums": partial(Spool, task.spool_file(), 0)})
        else:
            tables[name] = partial(keyed, {"sums": partial(ClusterSums, space, clusters)})
    # Spooled rows are scored when they are read back, as they may have a slope for each class.
    starts = spools | ({"tables": partial(Mapped, scored, tables)} if tables else {})
    totals = yield from fold(survey.feed, partial(Bundle, starts), "Clustered errors")
    meat, counts = new_meat().matrix, list[int]()
    for name in _ways(settings):
        sums = (totals if name in spools else totals["tables"])[name]["sums"]
        if isinstance(sums, Spool):
            sums.flush()
            start = partial(Mapped, scored, {"meat": new_meat})
            part = (yield from fold(Feed(Replay(sums, (0, 0))), start, "Summing clusters"))["meat"]
        else:
            (part := new_meat()).add(sums.sums)
        factor = cluster_correction(_ways(settings)[name][0], part.count, rows, terms)
        meat += part.matrix * (-factor if name == "both" else factor)
        counts.append(part.count)
    return Filling.clustered(task, meat, counts)


def _squared_gradients(
    feed: Feed, predictor: Predictor, directions: Array, precise: bool
) -> Plan[Array]:
    """Σ g·gᵀ, where g is directionsᵀ·(a row's gradient).

    Terms that are nearly dependent cancel in it. If that leaves too few digits of sums that were
    taken in float64, they are taken again in double-double.
    """
    space = predictor.space
    squared = partial(_weighted_by_slope, predictor, power=2)
    start = partial(Mapped, squared, {"gram": partial(Gram, space.design, precise, space.shift)})
    gram: Gram = (yield from fold(feed, start, "Robust errors"))["gram"]
    gram.reserve(space.sizes)
    sums = gram.matrix()
    squares: Array = directions.T @ sums[0] @ directions
    if _keeps_digits(sums[0], directions, squares):
        return squares
    if not precise:
        return (yield from _squared_gradients(feed, predictor, directions, precise=True))
    halfway = np.zeros((directions.shape[1], 2, space.size))
    for direction, product in zip(directions.T, halfway, strict=True):
        apply_symmetric(sums, doubled(direction), product)
    return np.asarray(halfway[:, 0] @ directions)


def _squared_by_class(
    feed: Feed, predictor: Predictor, directions: Array, precise: bool
) -> Plan[Array]:
    """The same with a score for each class, whose sums are always in float64.

    To be `precise`, each row is first put on axes in which the terms do not cancel. That makes
    its levels dense, and so it costs more.
    """
    space, axes, along = predictor.space, None, directions
    assert isinstance(space, ClassSpace)
    if precise:
        rest, triangle = np.linalg.qr(directions.reshape(space.each.size, -1).T)
        axes, along = triangle.T, rest.T.reshape(-1, directions.shape[1])
    start = partial(ClassGram, space, partial(_slopes, predictor), axes)
    sums = (yield from fold(feed, start, "Robust errors")).matrix()
    squares: Array = along.T @ sums @ along
    if precise or _keeps_digits(sums, directions, squares):
        return squares
    return (yield from _squared_by_class(feed, predictor, directions, precise=True))


def _keeps_digits(sums: Array, directions: Array, squares: Array) -> bool:
    """Whether the rounding of float64 `sums` is small beside the `squares` along `directions`."""
    uncancelled = (sums.diagonal() @ directions**2).sum()
    return bool(FAST_ERROR * uncancelled <= _TOLERANCE * squares.trace())


def _table_rows(terms: int) -> int:
    """The most clusters whose sums over this many terms are kept in a table."""
    return min(_MOST_LISTED, TABLE_BYTES // (8 * terms))


def _ways(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The columns of each clustering that the covariance is made of."""
    columns = settings.cluster
    ways = {"first": columns[:1], "second": columns[1:], "both": columns * (len(columns) == 2)}
    return {name: own for name, own in ways.items() if own}


def _slopes(predictor: Predictor, rows: Rows) -> Array:
    score = predictor.score(rows, average_unseen=False)
    return predictor.loss.evaluate(score, rows.y, rows.weights)[1]


def _weighted_by_slope(predictor: Predictor, rows: Rows, power: int = 1) -> Rows:
    return rows.weighted(_slopes(predictor, rows) ** power)


def factored(bread: Array, middle: Array) -> Covariance:
    """bread·middle·breadᵀ, as a root and signs."""
    values, vectors = np.linalg.eigh(middle)
    values[np.abs(values) < 1e-14 * np.abs(values).max(initial=0.0)] = 0.0
    return Covariance(bread @ (vectors * np.sqrt(np.abs(values))), np.sign(values))

"""Plots of a fit's predictions against what happened."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison import Points
from streamreg.model.markup import Markup
from streamreg.model.record import Fit
from streamreg.model.summary import outcome
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.report.axis import Axis
from streamreg.report.binning import Bins, beyond, bin_count, span
from streamreg.report.chart import Chart, figure
from streamreg.report.classifiers import classifier_plots
from streamreg.report.effects import curve_points
from streamreg.report.residuals import along
from streamreg.sources.base import Kind

_BINS = 20
_LINE_POINTS = 200
_RESIDUAL = "residual (actual − fitted)"


class Evidence(NamedTuple):
    """How a fit did on some rows: a sample of them, and its metrics on all."""

    points: Points
    metrics: Metrics


def diagnostics(fit: Fit, evidence: Evidence) -> Iterator[Markup]:
    points, loss = evidence.points, fit.predictor.loss
    predicted, y, weights = points.predicted, points.actual, points.weights
    if _has_one_curve(fit, points):
        yield _curve(fit, points)
    if loss.classifies:
        yield from classifier_plots(fit, points, evidence.metrics)
    elif loss.log_link:
        yield _deciles(fit, points)
        if np.median(y) > 0:
            yield _predicted_against_actual(fit, predicted, y, weights)
        else:  # Rows that are mostly zero would lie along the axis.
            yield _lorenz(fit, points)
    else:
        yield _predicted_against_actual(fit, predicted, y, weights)
        yield _residuals(fit, predicted, y - predicted, weights)
        yield _histogram(y - predicted, weights)
    if loss.score_name and not loss.per_class:  # Single residuals of counts or classes say little.
        label = f"fitted {'probability' if loss.classifies else fit.target}"
        yield along(fit, points, predicted, "Residuals against fitted", label)


def _has_one_curve(fit: Fit, points: Points) -> bool:
    """Whether the prediction depends on a single number, and on nothing else."""
    recipe = fit.predictor.recipe
    if fit.predictor.loss.per_class or recipe.offset or recipe.by or recipe.absorb:
        return False
    if any(factor.reads_labels for factor in recipe.factors):
        return False
    known = [values for values in points.features.values() if np.isfinite(values).any()]
    return len(recipe.columns) == len(known) == 1


def _deciles(fit: Fit, points: Points) -> Markup:
    bins = Bins.along(points.predicted, points.weights, 10)
    predicted, actual = bins.mean(points.predicted), bins.mean(points.actual)
    margins = bins.margin((points.actual - points.predicted) ** 2)
    deciles = np.flatnonzero(bins.totals) + 1
    chart = Chart(
        Axis("decile of the prediction", 0.5, 10.5),
        Axis.around(f"mean {fit.target}", [0, *predicted, *actual + margins]),
    )
    chart.line(deciles, predicted, "c1")
    for decile, mean, margin in zip(deciles, actual, margins, strict=True):
        chart.line([decile, decile], [mean - margin, mean + margin], "thin c0")
    chart.dots(deciles, actual, "c0")
    caption = "The steeper the rise, the better the model sorts the rows. Bars are 95% intervals."
    return figure(chart, "Actual against predicted by decile", caption, ["actual", "predicted"])


def _lorenz(fit: Fit, points: Points) -> Markup:
    bins = Bins.along(points.predicted, points.weights, 100)
    weights = bins.totals[bins.totals > 0]
    rows, amounts = (
        np.append(0, v.cumsum()) for v in (weights, weights * bins.mean(points.actual))
    )
    chart = Chart(
        Axis.around("% of the rows, by rising prediction", [0, 100]),
        Axis.around(f"% of all {fit.target}", [0, 100]),
    )
    chart.line([0, 100], [0, 100], "guide")
    chart.line(100 * rows / rows[-1], 100 * amounts / (amounts[-1] or 1), "c0")
    caption = "The further it sags below the dashed line, the better the model sorts the rows."
    return figure(chart, "Lorenz curve", caption)


def _predicted_against_actual(fit: Fit, predicted: Array, y: Array, weights: Array) -> Markup:
    both = [*span(predicted), *span(y)]
    chart = Chart(
        Axis.around(f"predicted {fit.target}", both), Axis.around(f"actual {fit.target}", both)
    )
    chart.cloud(predicted, y, weights)
    chart.line(chart.x.ends, chart.x.ends, "guide")
    caption = "Perfect predictions would lie on the dashed line."
    return figure(chart, "Predicted against actual", caption + beyond(chart.holds(predicted, y)))


def _residuals(fit: Fit, predicted: Array, residual: Array, weights: Array) -> Markup:
    chart = Chart(
        Axis.around(f"fitted {fit.target}", span(predicted)),
        Axis.around(_RESIDUAL, [0, *span(residual)]),
    )
    chart.cloud(predicted, residual, weights)
    chart.line(chart.x.ends, [0, 0], "guide")
    if fit.predictor.loss.has_corner:  # A quantile's residuals need not have a mean of zero.
        caption = "A funnel suggests uneven noise." + beyond(chart.holds(predicted, residual))
        return figure(chart, "Residuals against fitted", caption)
    caption = "A curve suggests a missing term, and a funnel uneven noise."
    # The bins are of equal width, and go on beyond both ends of the axis to take the outliers.
    places = np.nan_to_num(chart.x.share(predicted)).clip(-1, 2) * _BINS + _BINS
    bins = Bins.of(places.astype(int), weights)
    fitted, mean = bins.mean(predicted), bins.mean(residual)
    # The effective number of rows, which is fewer where their weights differ.
    sizes = bins.totals[bins.totals > 0] / bins.mean(weights)
    if np.count_nonzero(steady := sizes >= 20) > 2:
        chart.line(fitted[steady], mean[steady], "c1")
        caption = f"The orange line is the local mean. {caption}"
    caption += beyond(chart.holds(predicted, residual))
    return figure(chart, "Residuals against fitted", caption)


def _histogram(residual: Array, weights: Array) -> Markup:
    x = Axis.around(_RESIDUAL, span(residual))
    weights = weights / weights.sum()
    count = bin_count(residual)
    shares, edges = np.histogram(residual, count, (x.low, x.high), weights=100 * weights)
    mean = (weights * residual).sum()
    sd = np.sqrt((weights * (residual - mean) ** 2).sum())
    chart = Chart(x, Axis("% of rows", 0, 1.1 * shares.max() or 1))
    chart.bars(edges, shares, "solid c0")
    caption = f"Mean {mean:.3g}, SD {sd:.3g}."
    if sd > 0:
        grid = np.linspace(x.low, x.high, 150)
        density = np.exp(-0.5 * ((grid - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
        chart.line(grid, 100 * density * (edges[1] - edges[0]), "guide")
        caption += " The dashed line is the normal curve with those."
    return figure(chart, "Histogram of residuals", caption + beyond(x.holds(residual)))


def _curve(fit: Fit, points: Points) -> Markup:
    """For a fit on one number."""
    ((name, feature),) = points.features.items()
    known = np.flatnonzero(np.isfinite(feature))
    feature, y, weights = feature[known], points.actual[known], points.weights[known]
    x = Axis.around(name, span(feature), dates=fit.predictor.recipe.kinds[name] is Kind.DATE)
    if fit.predictor.loss.classifies:
        chart = Chart(x, Axis.around(f"share with {outcome(fit)}", [0, 1]))
        bins = Bins.along(feature, weights)
        chart.dots(bins.mean(feature), bins.mean(y), "c0")
        caption = "Each dot is the observed share in a group of rows."
    else:
        chart = Chart(x, Axis.around(fit.target, span(y)))
        chart.cloud(feature, y, weights)
        caption = "The model, in orange, over the rows." + beyond(chart.holds(feature, y))
    # The line joins the predictions of rows that are spread along the axis. Where the model has
    # a saved curve, that is used instead, as it also covers the gaps between the rows.
    order = feature.argsort()
    reached = np.searchsorted(feature[order], np.linspace(x.low, x.high, _LINE_POINTS))
    chosen = order[np.unique(reached.clip(max=len(order) - 1))]
    line = np.array([feature[chosen], points.predicted[known][chosen]])
    for curve in fit.curves:
        inner = curve_points(fit, curve)[:2]
        line = np.hstack([line[:, line[0] < curve.x[0]], inner, line[:, line[0] > curve.x[-1]]])
    chart.line(line[0], line[1], "c1")
    return figure(chart, "Fitted curve", caption)

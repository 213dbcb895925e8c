"""Plots of a fit against a sample of rows."""

from collections.abc import Iterator

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison import Points
from streamreg.model.markup import Markup
from streamreg.model.record import Fit
from streamreg.model.scoring import predict_matrix
from streamreg.model.summary import count_of, outcome
from streamreg.report.axis import Axis
from streamreg.report.chart import Chart, figure
from streamreg.sources.base import Kind

_TAIL = 0.002
_GROUPS = 20
_RESIDUAL = "residual (actual − fitted)"


def diagnostics(fit: Fit, points: Points) -> Iterator[Markup]:
    (predicted, y, weights), recipe = points[:3], fit.predictor.recipe
    if len(recipe.columns) == 1 and recipe.numbers == recipe.columns:
        yield _curve(fit, points.features[recipe.columns[0]], y, weights)
    if fit.predictor.loss.classifies:
        yield _calibration(fit, predicted, y, weights)
        yield _separation(fit, predicted, y, weights)
        yield _binned_residuals(predicted, y, weights)
    else:
        residual = y - predicted
        yield _agreement(fit, predicted, y, weights)
        yield _residuals(fit, predicted, residual, weights)
        yield _histogram(residual, weights)


def _agreement(fit: Fit, score: Array, y: Array, weights: Array) -> Markup:
    span = [*_span(score), *_span(y)]
    chart = Chart(
        Axis.around(f"predicted {fit.target}", span), Axis.around(f"actual {fit.target}", span)
    )
    chart.cloud(score, y, weights)
    chart.line(chart.x.ends, chart.x.ends, "guide")
    caption = "Perfect predictions would lie on the dashed line."
    return figure(chart, "Predicted against actual", caption + _beyond(chart.holds(score, y)))


def _residuals(fit: Fit, score: Array, residual: Array, weights: Array) -> Markup:
    chart = Chart(
        Axis.around(f"fitted {fit.target}", _span(score)),
        Axis.around(_RESIDUAL, [0, *_span(residual)]),
    )
    chart.cloud(score, residual, weights)
    chart.line(chart.x.ends, [0, 0], "guide")
    caption = "A curve suggests a missing term, and a funnel uneven noise."
    strips = (chart.x.share(score).clip(-1, 2) * _GROUPS + _GROUPS).astype(int)
    fitted, mean, sizes = _means(strips, score, residual, weights)
    if np.count_nonzero(steady := sizes >= 20) > 2:
        chart.line(fitted[steady], mean[steady], "c1")
        caption = f"The orange line is the local mean. {caption}"
    caption += _beyond(chart.holds(score, residual))
    return figure(chart, "Residuals against fitted", caption)


def _histogram(residual: Array, weights: Array) -> Markup:
    x = Axis.around(_RESIDUAL, _span(residual))
    bins = min(max(int(2 * len(residual) ** (1 / 3)), 6), 70)
    weights = weights / weights.sum()
    shares, edges = np.histogram(residual, bins, (x.low, x.high), weights=100 * weights)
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
    return figure(chart, "Histogram of residuals", caption + _beyond(x.holds(residual)))


def _curve(fit: Fit, feature: Array, y: Array, weights: Array) -> Markup:
    predictor, recipe = fit.predictor, fit.predictor.recipe
    (name,) = recipe.numbers
    unit = " (days since 1970)" if recipe.kinds[name] is Kind.DATE else ""
    x = Axis.around(name + unit, _span(feature))
    if predictor.loss.classifies:
        chart = Chart(x, Axis.around(f"share with {outcome(fit)}", [0, 1]))
        centres, shares, _ = _grouped(feature, y, weights)
        chart.dots(centres, shares, "c0")
        caption = "Each dot is the observed share in a group of rows."
    else:
        chart = Chart(x, Axis.around(fit.target, _span(y)))
        chart.cloud(feature, y, weights)
        caption = "The model, in orange, over the rows." + _beyond(chart.holds(feature, y))
    grid = np.linspace(max(x.low, feature.min()), min(x.high, feature.max()), 200)
    chart.line(grid, predictor.loss.respond(predict_matrix(fit, grid[:, None])), "c1")
    return figure(chart, "Fitted curve", caption)


def _calibration(fit: Fit, probability: Array, y: Array, weights: Array) -> Markup:
    predicted, observed, _ = _grouped(probability, y, weights)
    span = [0, *predicted, *observed]
    chart = Chart(
        Axis.around("predicted probability", span), Axis.around(f"share with {outcome(fit)}", span)
    )
    chart.line([0, 1], [0, 1], "guide")
    chart.dots(predicted, observed, "c0")
    caption = "Rows in equal groups by prediction. A calibrated model follows the dashed line."
    return figure(chart, "Predicted against actual", caption)


def _separation(fit: Fit, probability: Array, y: Array, weights: Array) -> Markup:
    x = Axis("predicted probability", 0, min(1.0, 1.05 * probability.max()) or 1.0)
    edges, shares = np.linspace(x.low, x.high, 31), []
    for own in (y == 0, y == 1):
        mass = np.histogram(probability[own], edges, weights=weights[own])[0]
        shares.append(100 * mass / (weights[own].sum() or 1))
    chart = Chart(x, Axis("% of the class", 0, 1.1 * float(np.max(shares))))
    for colour, heights in enumerate(shares):
        chart.bars(edges, heights, f"c{colour}")
    legend = [f"{fit.target} = {label}" for label in fit.predictor.recipe.classes]
    caption = "The less they overlap, the better the model tells the classes apart."
    return figure(chart, "Predictions by class", caption, legend)


def _binned_residuals(probability: Array, y: Array, weights: Array) -> Markup:
    fitted, residual, sizes = _grouped(probability, y - probability, weights)
    reach = 2 * np.sqrt(fitted * (1 - fitted) / sizes)
    chart = Chart(
        Axis.around("fitted probability", fitted),
        Axis.around("mean residual", [*residual, *reach, *-reach]),
    )
    chart.band(fitted, -reach, reach, "c0")
    chart.line([0, 1], [0, 0], "guide")
    chart.dots(fitted, residual, "c0")
    caption = "By chance alone, 19 groups in 20 would lie in the band."
    return figure(chart, "Residuals against fitted", caption)


def _grouped(x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """`_means` in equal groups along x."""
    count = min(max(len(x) // 10, 1), _GROUPS)
    # By value and not by position, so that equal values stay together.
    group = np.searchsorted(np.sort(x)[len(x) * np.arange(1, count) // count], x, "right")
    return _means(group, x, y, weights)


def _means(group: Array, x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """In each group that has rows: the means of x and y, and the effective number of rows."""
    sums = np.array([np.bincount(group, weights * v) for v in (1.0, x, y, weights)])
    total, across, up, squares = sums[:, sums[0] > 0]
    return across / total, up / total, total**2 / squares


def _span(values: Array) -> tuple[float, float]:
    """The range of the values, but not so far that a few outliers flatten the rest."""
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return 0.0, 1.0
    tail = int(_TAIL * len(ordered))
    low, high = ordered[tail], ordered[-1 - tail]
    slack = 0.35 * (high - low) or np.inf
    return float(max(ordered[0], low - slack)), float(min(ordered[-1], high + slack))


def _beyond(inside: Array) -> str:
    count = len(inside) - int(np.count_nonzero(inside))
    return f" Beyond the axes: {count_of(count, 'row')}." if count else ""

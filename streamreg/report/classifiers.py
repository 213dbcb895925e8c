"""Plots of how well a classifier tells its classes apart, and its confusion table."""

from collections.abc import Iterator

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison import Points
from streamreg.model.formatting import count_of, number
from streamreg.model.markup import Markup, tag
from streamreg.model.record import Fit
from streamreg.model.summary import outcome
from streamreg.passes.accumulators.histogram import ScoreHistogram
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.report.axis import Axis
from streamreg.report.binning import Bins
from streamreg.report.chart import Chart, figure

_MOST_CLASSES = 15
_NARROW = 4  # A table of up to this many classes takes the room of one plot.
_SHADES = 4


def classifier_plots(fit: Fit, points: Points, metrics: Metrics) -> Iterator[Markup]:
    yield _calibration(fit, points)
    if metrics.histogram and metrics.histogram.auc() is not None:
        yield from _curves(fit, metrics.histogram)
    yield _confusion(fit, metrics)
    yield _probabilities_by_class(fit, points)


def _calibration(fit: Fit, points: Points) -> Markup:
    bins = Bins.along(points.predicted, points.weights)
    predicted, observed = bins.mean(points.predicted), bins.mean(points.actual)
    both = [0, *predicted, *observed]
    share = "share that is right" if fit.predictor.loss.per_class else f"share with {outcome(fit)}"
    chart = Chart(Axis.around(_probability_label(fit), both), Axis.around(share, both))
    chart.line([0, 1], [0, 1], "guide")
    chart.dots(predicted, observed, "c0")
    caption = "Rows in equal groups by prediction. A calibrated model follows the dashed line."
    return figure(chart, "Predicted against actual", caption)


def _curves(fit: Fit, histogram: ScoreHistogram) -> Iterator[Markup]:
    _, false_rate, recall, precision = histogram.curves()
    chart = Chart(Axis.around("false positive rate", [0, 1]), Axis.around("recall", [0, 1]))
    chart.line([0, 1], [0, 1], "guide")
    chart.line([0, *false_rate], [0, *recall], "c0")
    caption = f"The area under it is {number(histogram.auc(), 4)}. Guessing gives the dashed line."
    yield figure(chart, "ROC curve", caption)

    chart = Chart(Axis.around("recall", [0, 1]), Axis.around("precision", [0, *precision]))
    chart.line([0, 1], precision[[-1, -1]], "guide")
    # Each gain in recall comes at the precision that it ends with.
    chart.line(np.append(0, recall.repeat(2)[:-1]), precision.repeat(2), "c0")
    caption = f"Guessing gives the dashed line, the share with {outcome(fit)}."
    yield figure(chart, "Precision-recall curve", caption)


def _confusion(fit: Fit, metrics: Metrics) -> Markup:
    classes, counts = fit.predictor.recipe.classes, metrics.confusion
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES]).tolist()
    with np.errstate(invalid="ignore"):
        recall, precision = counts.diagonal() / totals, counts.diagonal() / counts.sum(axis=0)

    def cell(actual: int, predicted: int) -> Markup:
        count = counts[actual, predicted]
        # It darkens with its share of the actual class, and stays white up to 1%.
        shade = int(np.ceil(_SHADES * count / totals[actual] - 0.04)) if count else 0
        text = f"{count:,.0f}" if count >= 100 or not fit.settings.weights else number(count, 3)
        return tag("td", text, class_=f"{'right' if actual == predicted else 'wrong'}{shade}")

    def row(name: str, cells: list[Markup], last: str) -> Markup:
        return tag("tr", tag("th", name), cells, tag("th", last))

    head = row("actual ↓  predicted →", [tag("th", classes[k]) for k in shown], "recall")
    body = [row(classes[a], [cell(a, p) for p in shown], _share(recall[a])) for a in shown]
    body.append(row("precision", [tag("th", _share(precision[k])) for k in shown], ""))
    table = tag("table", tag("thead", head), tag("tbody", body), class_="confusion")
    caption = f"The likeliest class is predicted for each of {count_of(metrics.rows, 'row')}."
    if fit.settings.weights:
        caption += " Cells add up their weights."
    if len(shown) < len(classes):
        caption += f" These are the {len(shown)} commonest of {len(classes):,} classes."
    parts = tag("h4", "Confusion table"), tag("div", table, class_="scroll")
    wide = "wide" if len(shown) > _NARROW else None
    return tag("figure", parts, tag("figcaption", caption), class_=wide)


def _probabilities_by_class(fit: Fit, points: Points) -> Markup:
    probability, y, weights = points.predicted, points.actual, points.weights
    x = Axis(_probability_label(fit), 0, min(1.0, 1.05 * probability.max()) or 1.0)
    edges, shares = np.linspace(x.low, x.high, 31), list[Array]()
    for own in (y == 1, y == 0) if fit.predictor.loss.per_class else (y == 0, y == 1):
        mass = np.histogram(probability[own], edges, weights=weights[own])[0]
        shares.append(100 * mass / (weights[own].sum() or 1))
    chart = Chart(x, Axis("% of their rows", 0, 1.1 * float(np.max(shares))))
    for colour, heights in enumerate(shares):
        chart.bars(edges, heights, f"c{colour}")
    if fit.predictor.loss.per_class:
        caption = "The less they overlap, the better the model knows when it is unsure."
        return figure(chart, "Right and wrong predictions", caption, ["right", "wrong"])
    legend = [f"{fit.target} = {label}" for label in fit.predictor.recipe.classes]
    caption = "The less they overlap, the better the model tells the classes apart."
    return figure(chart, "Predictions by class", caption, legend)


def _share(value: float) -> str:
    return "–" if np.isnan(value) else f"{value:.3f}"


def _probability_label(fit: Fit) -> str:
    per_class = fit.predictor.loss.per_class
    return "probability of the likeliest class" if per_class else "predicted probability"

"""Plots of where a fit is wrong: its mean residual by feature, by level and over time."""

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison import Points
from streamreg.model.formatting import listed
from streamreg.model.markup import Markup
from streamreg.model.record import Fit
from streamreg.report.axis import Axis
from streamreg.report.binning import Bins
from streamreg.report.chart import PAGE_COLUMNS, Chart, figure, intervals
from streamreg.sources.base import Kind

_BINS = 20
_MOST_LEVELS = 12
_FEW_ROWS = 200  # Up to this many, each row is drawn too.


def about(fit: Fit) -> str:
    """How to read the plots."""
    residual = "the mean of actual − predicted"
    if fit.predictor.loss.per_class:
        residual = "how often the likeliest class is right, less its mean probability"
    elif fit.predictor.loss.has_corner:
        residual = "the share of targets above their prediction, less the share that should be"
    text = (
        f"Each dot is a group of rows: {residual}. By chance alone, 19 in 20 would lie in the band."
    )
    if endogenous := fit.settings.endogenous:
        text += f" There is no plot for {listed(endogenous)}: an endogenous feature is expected to"
        text += " vary with the residuals."
    return text


def by_feature(fit: Fit, points: Points) -> list[Markup]:
    recipe, plots = fit.predictor.recipe, []
    for name, values in points.features.items():
        if name in points.time or name in fit.settings.endogenous:
            continue
        if any(factor.reads_labels for factor in recipe.factors if factor.column == name):
            plots.append(_by_level(fit, points, name))
        elif np.isfinite(values).any():
            title, dates = f"Residuals against {name}", recipe.kinds[name] is Kind.DATE
            plots.append(along(fit, points, values, title, name, dates))
    rest_of_row = PAGE_COLUMNS - len(plots) % PAGE_COLUMNS
    return [*plots, _over_time(fit, points, rest_of_row)]


def along(
    fit: Fit,
    points: Points,
    x: Array,
    title: str,
    label: str,
    dates: bool = False,
    colspan: int = 1,
) -> Markup:
    """The mean residual along x, in the rows that have it: a fit may have filled in its gaps."""
    known = slice(None) if (finite := np.isfinite(x)).all() else finite
    x, residual = x[known], _residuals(fit, points)[known]
    bins = Bins.along(x, points.weights[known], _BINS * colspan)
    centres, means = bins.mean(x), bins.mean(residual)
    margins = bins.margin(_variance(fit, points)[known])
    few = len(x) <= _FEW_ROWS
    chart = Chart(
        Axis.around(label, x if few else centres, dates=dates),
        Axis.around("mean residual", [*means, *margins, *-margins, *(residual if few else ())]),
        colspan=colspan,
    )
    chart.band(centres, -margins, margins, "c7")
    chart.line(chart.x.ends, [0, 0], "guide")
    if few:
        chart.dots(x, residual, "rows")
    chart.line(centres, means, "thin c0")
    chart.dots(centres, means, "c0")
    return figure(chart, title, "The small dots are single rows." if few else "")


def _over_time(fit: Fit, points: Points, colspan: int) -> Markup:
    for name, dates in points.time.items():
        if np.isfinite(dates).any():
            return along(
                fit, points, dates, "Residuals over time", name, dates=True, colspan=colspan
            )
    ranks = np.empty(len(points.identity))
    ranks[points.identity.argsort()] = np.linspace(0, 100, len(ranks))
    title = "Residuals over time, in the order of the rows"
    return along(fit, points, ranks, title, "% of the rows", colspan=colspan)


def _by_level(fit: Fit, points: Points, name: str) -> Markup:
    predictor = fit.predictor
    levels = predictor.levels[predictor.recipe.categories.index(name)]
    codes, group = np.unique(points.features[name].astype(int), return_inverse=True)
    bins = Bins.of(group, points.weights)
    shown = np.sort(np.argsort(-bins.totals, kind="stable")[:_MOST_LEVELS])[::-1]
    means = bins.mean(_residuals(fit, points))[shown]
    margins = bins.margin(_variance(fit, points))[shown]
    labels = [levels.label(code) if code >= 0 else "(unseen)" for code in codes[shown].tolist()]
    chart = intervals("mean residual", labels, means, means - margins, means + margins)
    caption = "Lines are 95% intervals."
    if len(shown) < len(codes):
        caption += f" These are the {len(shown)} commonest of {len(codes):,} levels."
    return figure(chart, f"Residuals by {name}", caption)


def _residuals(fit: Fit, points: Points) -> Array:
    """Residuals whose mean is zero if the model is right.

    For a quantile, that is 1 for a target above its prediction, less the share that should be.
    """
    residuals: Array = points.actual - points.predicted
    if fit.predictor.loss.has_corner:
        above, below = fit.predictor.loss.corner_slopes
        residuals = np.heaviside(residuals, 0.5) - below / (above + below)
    return residuals


def _variance(fit: Fit, points: Points) -> Array:
    """The variance of each residual, if the model is right.

    A classifier's comes from its probability, as a bin may have no row of a rare class.
    """
    classifies, predicted = fit.predictor.loss.classifies, points.predicted
    variance: Array = predicted * (1 - predicted) if classifies else _residuals(fit, points) ** 2
    return variance

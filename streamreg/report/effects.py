"""Plots of what a model has learned: its coefficients, and the shapes of its curved effects."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison.features import units
from streamreg.model.effects import effect_table
from streamreg.model.formatting import count_of
from streamreg.model.group_tables import fits_of
from streamreg.model.markup import Markup
from streamreg.model.record import Curve, Fit
from streamreg.model.summary import outcome
from streamreg.model.tables import critical_value, estimates
from streamreg.report.axis import Axis
from streamreg.report.chart import Chart, figure, histogram, intervals
from streamreg.sources.base import Kind

_MOST_TERMS = 18
_MOST_HISTOGRAMS = 9


def largest_effects(fit: Fit) -> list[Markup]:
    """A plot of the largest coefficients, in units that can be compared, if there are any.

    It leaves out the intercept, and the slots of a hash table, whose names say nothing.
    """
    found = estimates(fit)
    values = np.column_stack([found.coef, found.lower, found.upper]) * units(fit)[:, None]
    is_slope = values[:, 0] != 0
    for group, own in fit.terms.grouped(fit.kept):
        is_slope[own] &= bool(group.inputs) and not (group.block and fit.settings.hash_bits)
    slopes = np.flatnonzero(is_slope)
    shown = slopes[np.argsort(-np.abs(values[slopes, 0]), kind="stable")[:_MOST_TERMS]][::-1]
    if not len(shown):
        return []
    names = [name for at in shown for name in fit.terms.names_at(fit.kept[[at]])]
    chart = intervals(_change_label(fit), names, *values[shown].T)
    caption = "The nonzero coefficients, with each number in standard deviations."
    if fit.inference:
        caption += " Lines are 95% intervals, which may be narrower than the dots."
    title = f"The {len(shown)} largest of {len(slopes):,} effects"
    return [figure(chart, title if len(shown) < len(slopes) else "Effects", caption)]


def curved_effects(fit: Fit) -> Iterator[Markup]:
    """A plot for each column. With many classes it has a curve for each."""
    loss, recipe = fit.predictor.loss, fit.predictor.recipe
    label = f"probability of {outcome(fit)}" if loss.classifies else f"predicted {fit.target}"
    if loss.per_class:
        label = "score" if fit.settings.penalized else f"log-odds against {recipe.classes[0]}"
    for column, group in groupby(fit.curves, lambda curve: curve.column):
        curves = list(group)
        lines = [curve_points(fit, curve) for curve in curves]
        chart = Chart(
            Axis.around(column, curves[0].x, dates=recipe.kinds[column] is Kind.DATE),
            _axis_for(label, np.hstack(lines)[1:]),
        )
        for colour, (x, middle, low, high) in enumerate(lines):
            chart.band(x, low, high, f"c{colour}")
            chart.line(x, middle, f"c{colour}")
        caption = "The other terms are at their averages"
        caption += ", and the offset is zero." if recipe.offset else "."
        if fit.inference and curves[0].std_errors:
            caption += " The band is a 95% interval."
        legend = [curve.label for curve in curves if curve.label is not None]
        yield figure(chart, f"Effect of {column}", caption, legend)


def across_groups(fit: Fit) -> Iterator[Markup]:
    """For a fit with `by`: a histogram of the groups' values of each of the first terms."""
    columns = fits_of(fit).values.T[:_MOST_HISTOGRAMS]
    for name, column in zip(fit.terms.names, columns, strict=False):
        if len(values := column[np.isfinite(column)]):
            yield figure(histogram(f"coefficient of {name}", values, "groups"), name, "")


def absorbed_effects(fit: Fit) -> Iterator[Markup]:
    """For each absorbed effect, its levels' values: by name if they are few, or as a histogram."""
    predictor = fit.predictor
    if not predictor.effects:
        return
    table = effect_table(predictor.recipe, predictor.levels, predictor.effects, constant=0)
    for levels in table.partition_by("effect")[:_MOST_HISTOGRAMS]:
        values = levels["value"].to_numpy()[::-1]
        if len(values) <= _MOST_TERMS:
            names = levels["level"].reverse().to_list()
            chart = intervals(_change_label(fit), names, values, values, values)
        else:
            chart = histogram(_change_label(fit), values, "levels")
        caption = f"{count_of(len(values), 'level')}, each against the average row."
        yield figure(chart, f"Absorbed: {levels['effect'][0]}", caption)


def curve_points(fit: Fit, curve: Curve) -> Array:
    """Four rows: x, the prediction, and the ends of its interval. Bins come as steps."""
    scores = np.array(curve.scores)
    margin = np.zeros(len(scores))
    if fit.inference and curve.std_errors:
        margin = np.array(curve.std_errors) * critical_value(0.95, fit.inference.df)
    heights = np.array([scores, scores - margin, scores + margin])
    if not fit.predictor.loss.per_class:
        heights = fit.predictor.loss.respond(heights)
    if len(curve.x) == len(scores):
        return np.vstack([curve.x, heights])
    return np.vstack([np.repeat(curve.x, 2)[1:-1], heights.repeat(2, axis=1)])


def _change_label(fit: Fit) -> str:
    return f"change in {fit.predictor.loss.score_name or fit.target}"


def _axis_for(label: str, heights: Array) -> Axis:
    """An axis for the curves. It cuts off an interval that widens greatly where rows are scarce."""
    middle, low, high = heights[:, np.isfinite(heights).all(axis=0)]
    if not len(middle):
        return Axis.around(label, [])
    margin = 0.5 * np.ptp(middle) + 2 * np.median(high - low)
    return Axis.around(label, np.clip([low, high], middle.min() - margin, middle.max() + margin))

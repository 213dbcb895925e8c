"""Plots of what a fit recorded about itself: its coefficients, its descent and its CV path."""

from collections.abc import Mapping

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.markup import Markup
from streamreg.model.record import Fit, Path
from streamreg.model.summary import number
from streamreg.model.tables import estimates
from streamreg.report.axis import Axis
from streamreg.report.chart import COLOURS, WIDTH, Chart, figure

_MOST_TERMS = 18
_MOST_POINTS = 400


def effects(fit: Fit) -> list[Markup]:
    """Coefficients in units that can be compared. A model of only an intercept has none."""
    found = estimates(fit)
    values = np.column_stack([found.coef, found.lower, found.upper]) * _units(fit)[:, None]
    slopes = np.flatnonzero((fit.places != 0) & (values[:, 0] != 0))  # Place 0 is the intercept's.
    shown = slopes[np.argsort(-np.abs(values[slopes, 0]), kind="stable")[:_MOST_TERMS]][::-1]
    if not len(shown):
        return []
    outcome = fit.predictor.loss.score_name or fit.target
    x = Axis.around(f"change in {outcome}", [0, *values[shown].ravel()])
    names = [name for at in shown for name in fit.terms.names_at(fit.kept[[at]])]
    chart = Chart(x, Axis("", -0.7, len(shown) - 0.3), names)
    chart.line([0, 0], [-1, len(shown)], "guide")
    for row, (_, lower, upper) in enumerate(values[shown]):
        chart.line([lower, upper], [row, row], "c0")
    chart.dots(values[shown, 0], np.arange(len(shown)), "c0")
    caption = "The nonzero coefficients, with each number in standard deviations."
    if fit.inference:
        caption += " Lines are 95% intervals, which may be narrower than the dots."
    title = f"The {len(shown)} largest of {len(slopes):,} effects"
    return [figure(chart, title if len(shown) < len(slopes) else "Effects", caption)]


def _units(fit: Fit) -> Array:
    """For each coefficient, the product of the standard deviations of its term's numbers."""
    dense = np.array([fit.sd[list(monomial)].prod() for monomial in fit.terms.design.monomials])
    return dense.take(fit.terms.multipliers[fit.places])


def cost_curves(fits: Mapping[str, Fit]) -> list[Markup]:
    """The descents among `fits`, as many to a plot as there are colours."""
    traces = {
        name: np.array(fit.descent.trace or [*enumerate(fit.descent.costs, 1)], float)
        for name, fit in fits.items()
        if fit.descent and (fit.descent.trace or fit.descent.costs)
    }
    names = list(traces)
    groups = (names[start : start + COLOURS] for start in range(0, len(names), COLOURS))
    return [_costs({name: traces[name] for name in group}) for group in groups]


def _costs(traces: dict[str, Array]) -> Markup:
    epochs, costs = np.concatenate(list(traces.values())).T
    chart = Chart(
        Axis.around("epochs", [0, *epochs]),
        Axis.around("cost", costs, log=_is_steep(costs)),
        width=WIDTH if len(traces) == 1 else 2 * WIDTH,
    )
    for colour, trace in enumerate(traces.values()):
        kept = np.unique(np.geomspace(1, len(trace), _MOST_POINTS).round().astype(int)) - 1
        chart.line(trace[kept, 0], trace[kept, 1], f"c{colour}")
        chart.dots(trace[-1:, 0], trace[-1:, 1], f"c{colour}")
    caption = "The training cost with its penalty; within an epoch, on the rows just met."
    return figure(chart, "Cost during descent", caption, list(traces) if any(traces) else ())


def cv_path(path: Path, alpha: float, measure: str) -> Markup:
    alphas, errors, sd = map(np.array, (path.alphas, path.errors, path.std_errors))
    steep = _is_steep(errors)
    low = np.maximum(errors - sd, errors / 2) if steep else errors - sd
    chart = Chart(
        Axis.around("alpha", alphas, log=True),
        Axis.around(measure, [*low, *errors + sd], log=steep),
    )
    chart.band(alphas, low, errors + sd, "c0")
    chart.line(alphas, errors, "c0")
    chart.line([alpha, alpha], chart.y.ends, "guide")
    chart.dots([alpha], [errors.min()], "c1")
    caption = f"With one standard error. The lowest is at {number(alpha, 3)}."
    if errors.argmin() in (0, len(errors) - 1):
        caption += " That is an end of the path."
    return figure(chart, "Cross-validation path", caption)


def _is_steep(values: Array) -> bool:
    """Whether they need a logarithmic axis."""
    return bool(0 < 10 * values.min() < values.max())

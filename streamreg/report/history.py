"""Plots of how errors changed: during a descent, along a sweep or a CV path, and in a stream."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamreg.kernels.compiler import Array
from streamreg.model.formatting import label_of, number
from streamreg.model.markup import Markup
from streamreg.model.record import Descent, Fit, Live, Path
from streamreg.report.axis import Axis
from streamreg.report.chart import COLOURS, PAGE_COLUMNS, Chart, figure
from streamreg.report.ranking import Ranking, Sweep

_MOST_POINTS = 400
_MOST_DOTS = 40
_MOST_SWEEPS = 6
_SMOOTH_POINTS = 32  # A long history is noisy, so it is averaged down to about this much detail.


class _Best(NamedTuple):
    cost: float
    run: str


def cost_curves(fits: Mapping[str, Fit], diverged: Mapping[str, Descent]) -> Iterator[Markup]:
    """The descents among `fits` and those that failed, as many to a plot as there are colours."""
    descents = {name: fit.descent for name, fit in fits.items() if fit.descent}
    descents |= {f"{name} (diverged)": descent for name, descent in diverged.items()}
    names = [name for name, descent in descents.items() if descent.trace or descent.costs]
    for start in range(0, len(names), COLOURS):
        shown = names[start : start + COLOURS]
        best = _best_known(fits, [fits[name] for name in shown if name in fits])
        yield _costs({name: descents[name] for name in shown}, best)


def _best_known(fits: Mapping[str, Fit], descended: list[Fit]) -> _Best | None:
    """The least cost that any solver found for the descents' task, if they all had the same."""

    def task(fit: Fit) -> tuple[object, ...]:
        return fit.predictor.loss, fit.predictor.recipe, fit.rows, fit.settings.penalty, fit.alpha

    tasks = list(map(task, descended))
    if any(other != tasks[0] for other in tasks):  # The costs of other tasks cannot be compared.
        return None
    costs = {name: _final_cost(fit) for name, fit in fits.items() if task(fit) in tasks}
    return min((_Best(cost, run) for run, cost in costs.items() if cost is not None), default=None)


def _final_cost(fit: Fit) -> float | None:
    """Only a descent records what its penalty cost. Without one, the metrics give the cost."""
    if fit.settings.penalized:
        return fit.descent.costs[-1] if fit.descent and fit.descent.costs else None
    figure = fit.predictor.loss.ranked_by
    figure = "mse" if figure == "rmse" else figure
    if (value := fit.metrics.get(figure)) is None:
        return None
    return value / 2 if figure in ("mse", "deviance") else value  # The cost is half of those.


def _costs(descents: dict[str, Descent], best: _Best | None) -> Markup:
    traces = [np.array(own.trace or [*enumerate(own.costs, 1)], float) for own in descents.values()]
    on_axis = [best.cost] if best else []  # The costs that the axis must reach.
    for descent, trace in zip(descents.values(), traces, strict=True):
        costs = trace[np.isfinite(trace[:, 1]), 1]
        trace[:, 1] = np.nan_to_num(trace[:, 1], nan=np.finfo(float).max)
        if descent.stopped == "diverged":  # It leaves through the top, and flattens no other.
            costs = np.append(costs[:1], 10 * costs[:1])
        on_axis.extend(costs)
    chart = Chart(
        Axis.around("epochs", [0, *(trace[-1, 0] for trace in traces)]),
        Axis.around("cost", on_axis, log=_needs_log_scale(np.array(on_axis))),
        colspan=1 if len(traces) == 1 else 2,
    )
    for colour, trace in enumerate(traces):
        kept = np.unique(np.geomspace(1, len(trace), _MOST_POINTS).round().astype(int)) - 1
        chart.line(trace[kept, 0], trace[kept, 1], f"c{colour}")
        epochs = trace[(trace[:, 0] % 1 == 0) & (trace[:, 0] > 0)]
        marked = epochs if 0 < len(epochs) <= _MOST_DOTS else trace[-1:]
        chart.dots(marked[:, 0], marked[:, 1], f"c{colour}")
    caption = "The training cost with its penalty; within an epoch, on the rows just met."
    if best:
        chart.line(chart.x.ends, [best.cost, best.cost], "guide")
        caption += f" The dashed line is the best known, {number(best.cost)}"
        caption += f", from {best.run}." if best.run else "."
    return figure(chart, "Cost during descent", caption, list(descents) if any(descents) else ())


def sweep_plots(ranking: Ranking, sweeps: list[Sweep]) -> list[Markup]:
    """A plot for each of the best sweeps that have runs in this ranking."""
    ranks = {one.name: rank for rank, one in enumerate(ranking.standings)}
    own = [sweep for sweep in sweeps if len(sweep.values.keys() & ranks) > 1 and ranking.ranked]
    own.sort(key=lambda sweep: min(ranks[name] for name in sweep.values.keys() & ranks))
    return [_sweep(ranking, sweep) for sweep in own[:_MOST_SWEEPS]]


def _sweep(ranking: Ranking, sweep: Sweep) -> Markup:
    name = ranking.figure
    found = [
        (sweep.values[one.name], one.fit.metrics.get(name), one.figures.get(name))
        for one in ranking.standings
        if one.name in sweep.values
    ]
    x, training, tested = np.array(sorted(found, key=lambda point: point[0]), float).T
    series = {"training": training, ranking.basis: tested}
    errors = np.concatenate([*series.values()])
    chart = Chart(
        Axis.around(sweep.setting, x, log=_needs_log_scale(x)),
        Axis.around(label_of(name), errors, log=_needs_log_scale(errors)),
    )
    for colour, values in enumerate(series.values()):
        chart.line(x, values, f"c{colour}")
        chart.dots(x, values, f"c{colour}")
    best = found[0][0]  # The standings are in order of merit.
    chart.line([best, best], chart.y.ends, "guide")
    caption = f"{sweep.title}: the {ranking.basis} {label_of(name)} is lowest at {number(best)}."
    return figure(chart, f"Error against {sweep.setting}", caption, list(series))


def cv_path(path: Path, alpha: float, measure: str) -> Markup:
    alphas, errors, sd = map(np.array, (path.alphas, path.errors, path.std_errors))
    log = _needs_log_scale(errors)
    low = np.maximum(errors - sd, errors / 2) if log else errors - sd
    chart = Chart(
        Axis.around("alpha", alphas, log=True),
        Axis.around(measure, [*low, *errors + sd], log=log),
    )
    chart.band(alphas, low, errors + sd, "c0")
    chart.line(alphas, errors, "c0")
    chart.line([alpha, alpha], chart.y.ends, "guide")
    chart.dots([alpha], [errors.min()], "c1")
    caption = f"With one standard error. The lowest is at {number(alpha, 3)}."
    if errors.argmin() in (0, len(errors) - 1):
        caption += " That is an end of the path."
    return figure(chart, "Cross-validation path", caption)


def error_over_time(live: Live) -> Markup:
    rows, errors = np.array(live.history.rows), np.array(live.history.errors)
    chart = Chart(
        Axis.around("rows learned", [*rows, *live.drifts]),
        Axis.around(label_of(live.history.metric), errors, log=_needs_log_scale(errors)),
        colspan=PAGE_COLUMNS,
    )
    for row in live.drifts:
        chart.line([row, row], chart.y.ends, "thin c1")
    caption = "Each row was predicted before it was learned."
    if (window := len(rows) // _SMOOTH_POINTS) > 1:
        chart.line(rows, errors, "thin c7")
        rows, errors = (sliding_window_view(own, window).mean(axis=1) for own in (rows, errors))
        caption += " The blue line is a moving average of the grey one."
    chart.line(rows, errors, "c0")
    chart.dots(rows[-1:], errors[-1:], "c0")
    caption += " An orange line marks each drift." if live.drifts else " No drift was found."
    return figure(chart, "Error over time", caption)


def _needs_log_scale(values: Array) -> bool:
    """Whether they are positive, and span more than a factor of ten."""
    values = values[np.isfinite(values)]
    return bool(len(values) and 0 < 10 * values.min() < values.max())

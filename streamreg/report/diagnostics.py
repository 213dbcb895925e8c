"""Plots of a fit against a sample of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamreg.features.rows import UNWEIGHTED, Rows
from streamreg.fitted.markup import Markup
from streamreg.fitted.record import Fit
from streamreg.fitted.summary import count_of
from streamreg.kernels.compiler import Array
from streamreg.report.chart import Axis, Chart, figure
from streamreg.sources.base import Kind

_TAIL = 0.002
_GROUPS = 20


@dataclass(frozen=True)
class Diagnostics:
    fit: Fit
    rows: Rows
    score: Array

    def figures(self) -> Iterator[Markup]:
        recipe = self.fit.predictor.recipe
        if len(recipe.numbers) == 1 and not recipe.categories:
            yield self._curve()
        if recipe.classes:
            probability = self.fit.predictor.loss.respond(self.score)
            yield from (self._calibration(probability), self._separation(probability))
            yield self._binned_residuals(probability)
        else:
            residual = self.rows.y - self.score
            yield from (self._agreement(), self._residuals(residual), self._histogram(residual))

    def _agreement(self) -> Markup:
        target, y = self.fit.target, self.rows.y
        span = [*_span(self.score), *_span(y)]
        chart = Chart(
            Axis.around(f"predicted {target}", span), Axis.around(f"actual {target}", span)
        )
        chart.cloud(self.score, y, self.rows.full_weights)
        chart.line([chart.x.low, chart.x.high], [chart.x.low, chart.x.high], "guide")
        caption = "Perfect predictions would lie on the dashed line."
        return figure(chart, "Predicted against actual", caption + _beyond(chart, self.score, y))

    def _residuals(self, residual: Array) -> Markup:
        chart = Chart(
            Axis.around(f"fitted {self.fit.target}", _span(self.score)),
            Axis.around("residual (actual − fitted)", [0, *_span(residual)]),
        )
        chart.cloud(self.score, residual, self.rows.full_weights)
        chart.line([chart.x.low, chart.x.high], [0, 0], "guide")
        caption = "A bend suggests a missing term, and a funnel uneven noise."
        strips = (chart.x.share(self.score).clip(-1, 2) * _GROUPS + _GROUPS).astype(int)
        fitted, mean, sizes = self._means(strips, self.score, residual)
        if np.count_nonzero(steady := sizes >= 20) > 2:
            chart.line(fitted[steady], mean[steady], "c1")
            caption = f"The orange line is the local mean. {caption}"
        caption += _beyond(chart, self.score, residual)
        return figure(chart, "Residuals against fitted", caption)

    def _histogram(self, residual: Array) -> Markup:
        x = Axis.around("residual (actual − fitted)", _span(residual))
        edges = np.linspace(x.low, x.high, int(np.clip(2 * len(residual) ** (1 / 3), 6, 70)) + 1)
        weights = self.rows.full_weights / self.rows.weight
        shares = 100 * np.histogram(residual, len(edges) - 1, (x.low, x.high), weights=weights)[0]
        mean = np.average(residual, weights=weights)
        spread = np.sqrt(np.average((residual - mean) ** 2, weights=weights))
        chart = Chart(x, Axis("% of rows", 0, 1.1 * shares.max() or 1))
        chart.bars(edges, shares, "solid c0")
        caption = f"Mean {mean:.3g}, SD {spread:.3g}."
        if spread > 0:
            grid = np.linspace(x.low, x.high, 150)
            density = np.exp(-0.5 * ((grid - mean) / spread) ** 2) / (spread * np.sqrt(2 * np.pi))
            chart.line(grid, 100 * density * (edges[1] - edges[0]), "guide")
            caption += " The dashed line is the normal curve with those."
        return figure(chart, "Histogram of residuals", caption + _beyond(chart, residual))

    def _curve(self) -> Markup:
        predictor, values, y = self.fit.predictor, self.rows.numbers[0], self.rows.y
        recipe = predictor.recipe
        name = recipe.numbers[0]
        name += " (days since 1970)" * (recipe.kinds[name] is Kind.DATE)
        x = Axis.around(name, _span(values))
        grid = np.linspace(max(x.low, values.min()), min(x.high, values.max()), 200)
        along = Rows.of(np.stack([grid, 0 * grid]), np.empty((0, 200), np.int32), UNWEIGHTED, grid)
        if recipe.classes:
            chart = Chart(x, Axis.around(f"share with {self._positive}", [0, 1]))
            chart.dots(*self._grouped(values, y)[:2], "c0")
            caption = "Each dot is the observed share in a group of rows."
        else:
            chart = Chart(x, Axis.around(recipe.target, _span(y)))
            chart.cloud(values, y, self.rows.full_weights)
            caption = "The model, in orange, over the rows." + _beyond(chart, values, y)
        chart.line(grid, predictor.loss.respond(predictor.score(along, False)), "c1")
        return figure(chart, "Fitted curve", caption)

    def _calibration(self, probability: Array) -> Markup:
        predicted, observed, _ = self._grouped(probability, self.rows.y)
        span = [0, *predicted, *observed]
        chart = Chart(
            Axis.around("predicted probability", span),
            Axis.around(f"share with {self._positive}", span),
        )
        chart.line([0, 1], [0, 1], "guide")
        chart.dots(predicted, observed, "c0")
        caption = "Rows in equal groups by prediction. A calibrated model follows the dashed line."
        return figure(chart, "Predicted against actual", caption)

    def _separation(self, probability: Array) -> Markup:
        edges, shares = np.linspace(0, min(1.0, 1.05 * probability.max()) or 1.0, 31), []
        for own in (self.rows.y == 0, self.rows.y == 1):
            weights = self.rows.full_weights[own]
            mass = np.histogram(probability[own], edges, weights=weights)[0]
            shares.append(100 * mass / (weights.sum() or 1))
        x = Axis("predicted probability", 0, float(edges[-1]))
        chart = Chart(x, Axis("% of the class", 0, 1.1 * float(np.max(shares))))
        for colour, heights in enumerate(shares):
            chart.bars(edges, heights, f"c{colour}")
        recipe = self.fit.predictor.recipe
        legend = [f"{recipe.target} = {label}" for label in recipe.classes]
        caption = "The less they overlap, the better the model tells the classes apart."
        return figure(chart, "Predictions by class", caption, legend)

    def _binned_residuals(self, probability: Array) -> Markup:
        fitted, residual, sizes = self._grouped(probability, self.rows.y - probability)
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

    @property
    def _positive(self) -> str:
        return f"{self.fit.target} = {self.fit.predictor.recipe.classes[1]}"

    def _grouped(self, x: Array, y: Array) -> tuple[Array, Array, Array]:
        """The means of x and y, and the effective number of rows, in equal groups along x."""
        count = int(np.clip(len(x) // 10, 1, _GROUPS))
        # By value and not by position, so that equal values stay together.
        group = np.searchsorted(np.sort(x)[len(x) * np.arange(1, count) // count], x, "right")
        return self._means(group, x, y)

    def _means(self, group: Array, x: Array, y: Array) -> tuple[Array, Array, Array]:
        weights = self.rows.full_weights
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


def _beyond(chart: Chart, *values: Array) -> str:
    pairs = zip((chart.x, chart.y), values, strict=False)
    inside = np.logical_and.reduce([(v >= axis.low) & (v <= axis.high) for axis, v in pairs])
    count = int(np.count_nonzero(~inside))
    return f" Beyond the axes: {count_of(count, 'row')}." if count else ""

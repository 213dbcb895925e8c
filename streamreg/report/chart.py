"""Marks on a pair of axes, drawn as inline SVG. Colours and fonts are in the style sheet."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.markup import Markup, tag
from streamreg.report.axis import Axis
from streamreg.report.binning import bin_count, span

WIDTH, HEIGHT = 380, 290
PAGE_COLUMNS = 3  # Plots in a row of the page.
COLOURS = 8
# Lengths are in pixels.
_CHARACTER = 6.3  # A generous width of a character in a label.
_TOP = 8  # The margin above a plot.
_GAP = 18  # Between plots, as the style sheet has it.
_CELL = 4.5  # The side of a cell in a cloud of many rows.
_SHADES = 7  # The classes shade0, shade1 and so on in the style sheet.
_MOST_DOTS = 2000


class Chart:
    """One plot. Its methods add marks, whose positions are given in the data's units.

    With `names`, the y axis has no scale, but a row for each name, at 0, 1 and so on. The plot
    spans `colspan` columns of the page.
    """

    def __init__(self, x: Axis, y: Axis, names: Sequence[str] = (), colspan: int = 1) -> None:
        self.x, self.y, self._names, self.colspan = x, y, names, colspan
        self.width = colspan * (WIDTH + _GAP) - _GAP
        self._height = 54 + 20 * len(names) if names else HEIGHT
        rows = [(float(at), _shortened(name, 30)) for at, name in enumerate(names)]
        self._y_ticks = rows or y.ticks()
        longest = max((len(text) for _, text in self._y_ticks), default=0)
        self._left = (12 if names else 28) + _CHARACTER * longest
        self._plot_width, self._plot_height = self.width - self._left - 14, self._height - 50.0
        self._marks: list[Markup] = []

    def holds(self, x: Array, y: Array) -> Array:
        inside: Array = self.x.holds(x) & self.y.holds(y)
        return inside

    def line(self, x: Any, y: Any, style: str) -> None:
        points = _each("%.1f,%.1f ", self._points(x, y))
        self._marks.append(tag("polyline", points=points, class_=f"line {style}"))

    def dots(self, x: Any, y: Any, style: str) -> None:
        path = _each("M%.1f %.1fh0", self._points(x, y))
        self._marks.append(tag("path", d=path, class_=f"dots {style}"))

    def band(self, x: Any, low: Any, high: Any, style: str = "") -> None:
        outline = self._points(np.append(x, x[::-1]), np.append(low, high[::-1]))
        points = _each("%.1f,%.1f ", outline)
        self._marks.append(tag("polygon", points=points, class_=f"band {style}"))

    def bars(self, edges: Array, heights: Array, style: str) -> None:
        self.band(np.repeat(edges, 2)[1:-1], np.zeros(2 * len(heights)), heights.repeat(2), style)

    def cloud(self, x: Array, y: Array, weights: Array) -> None:
        """Few rows as dots, and many as cells that darken with the logarithm of their weight."""
        if len(x) <= _MOST_DOTS:
            self.dots(x, y, "rows")
            return
        columns, rows = int(self._plot_width / _CELL), int(self._plot_height / _CELL)
        inside = self.holds(x, y)
        column = (self.x.share(x[inside]) * columns).astype(int).clip(max=columns - 1)
        row = (self.y.share(y[inside]) * rows).astype(int).clip(max=rows - 1)
        mass = np.bincount((rows - 1 - row) * columns + column, weights[inside])
        used = np.flatnonzero(mass)
        if not len(used):
            return
        level = np.log(mass[used] / mass[used].min())
        shades = (level / max(level.max(), 1.0) * (_SHADES - 1e-9)).astype(int)
        corners = np.column_stack([used % columns, used // columns])
        cells = [
            tag("path", d=_each("M%d %dh1v1h-1z", corners[shades == at]), class_=f"shade{at}")
            for at in range(_SHADES)
        ]
        scale = f"scale({self._plot_width / columns:.4f} {self._plot_height / rows:.4f})"
        self._marks.append(tag("g", cells, transform=scale, class_="cells"))

    def svg(self, description: str) -> Markup:
        area = {"x": self._left, "y": _TOP, "width": self._plot_width, "height": self._plot_height}
        return tag(
            "svg",
            self._axes(),
            self._titles(),
            tag("svg", self._marks, **area),  # It clips the marks.
            tag("rect", **area, class_="frame"),
            viewBox=f"0 0 {self.width} {self._height}",
            role="img",
            aria_label=description,
        )

    def _points(self, x: Any, y: Any) -> Array:
        """A row for each point that can be drawn: its distance from the left and from the top."""
        with np.errstate(over="ignore"):
            shares = np.array([self.x.share(np.asarray(x)), 1 - self.y.share(np.asarray(y))]).T
        shares = shares[~np.isnan(shares).any(axis=1)]
        points: Array = shares.clip(-100, 100) * (self._plot_width, self._plot_height)
        return points

    def _axes(self) -> Iterator[Markup]:
        """The ticks' labels, and the grid."""
        left, bottom, grid = self._left, _TOP + self._plot_height, ""
        longest = max((len(text) for _, text in self.x.ticks()), default=0)
        labels_that_fit = int(self._plot_width / (_CHARACTER * longest + 16))
        for value, text in self.x.ticks(min(8, max(2, labels_that_fit))):
            at = left + self.x.share(value) * self._plot_width
            grid += f"M{at:.1f} {_TOP}V{bottom:.1f}"
            at = min(at, self.width - _CHARACTER * len(text) / 2)
            yield tag("text", text, x=at, y=bottom + 15, text_anchor="middle")
        for row, (value, text) in enumerate(self._y_ticks):
            at = bottom - self.y.share(value) * self._plot_height
            grid += f"M{left:.1f} {at:.1f}h{self._plot_width:.1f}"
            whole = tag("title", self._names[row]) if self._names else ""
            yield tag("text", text, whole, x=left - 6, y=at + 4, text_anchor="end")
        yield tag("path", d=grid, class_="grid")

    def _titles(self) -> Iterator[Markup]:
        style = {"text_anchor": "middle", "class_": "axis"}
        below = {"x": self._left + self._plot_width / 2, "y": _TOP + self._plot_height + 34}
        yield tag("text", _shortened(self.x.label, 52), **below, **style)
        turned = f"translate(12 {_TOP + self._plot_height / 2:.0f}) rotate(-90)"
        yield tag("text", _shortened(self.y.label, 38), transform=turned, **style)


def histogram(label: str, values: Array, counted: str) -> Chart:
    """How the values are distributed. `counted` names the things that have them."""
    x = Axis.around(label, span(values))
    counts, edges = np.histogram(values, bin_count(values), (x.low, x.high))
    chart = Chart(x, Axis(counted, 0, 1.1 * counts.max() or 1))
    chart.bars(edges, counts, "solid c0")
    return chart


def intervals(label: str, names: Sequence[str], values: Array, low: Array, high: Array) -> Chart:
    """A row for each name, from the bottom up: a dot and its interval, beside a line at zero."""
    x = Axis.around(label, [0, *values, *low, *high])
    chart = Chart(x, Axis("", -0.7, len(names) - 0.3), names)
    chart.line([0, 0], [-1, len(names)], "guide")
    for row, ends in enumerate(zip(low, high, strict=True)):
        chart.line(ends, [row, row], "c0")
    chart.dots(values, np.arange(len(names)), "c0")
    return chart


def figure(chart: Chart, title: str, caption: str, legend: Sequence[str] = ()) -> Markup:
    """The `legend` names the series that have the styles c0, c1 and so on."""
    keys = (tag("span", name, class_=f"key c{at % COLOURS}") for at, name in enumerate(legend))
    return tag(
        "figure",
        tag("h4", title),
        chart.svg(title),
        tag("p", keys, class_="legend") if legend else "",
        tag("figcaption", caption) if caption else "",
        class_={2: "wide", PAGE_COLUMNS: "full"}.get(chart.colspan),
    )


def _each(pattern: str, points: Array) -> str:
    """`pattern`, filled in for each point."""
    return (pattern * len(points)) % tuple(points.ravel().tolist())


def _shortened(text: str, most: int) -> str:
    """Both ends are kept, as terms often differ only in their last letters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"

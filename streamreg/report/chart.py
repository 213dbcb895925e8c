"""Axes and marks, drawn as inline SVG. Colours and fonts are in the style sheet."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamreg.fitted.markup import Markup, tag
from streamreg.kernels.compiler import Array

WIDTH, HEIGHT = 380, 290
COLOURS = 8
_CHARACTER = 6.3  # A generous width at the labels' font size.
_SHADES = 7
_CELL = 4.5
_MOST_DOTS = 2000


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, label: str, values: Any, log: bool = False) -> Self:
        """An axis that holds the finite values, with a margin."""
        values = np.asarray(values, float)
        values = values[np.isfinite(values) & ((values > 0) | (not log))]
        values = np.log10(values) if log else values
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        margin = max(0.04 * (high - low), 1e-13 * abs(high)) if high > low else 0.1 * abs(high) or 1
        low, high = low - margin, high + margin
        return cls(label, 10**low, 10**high, True) if log else cls(label, low, high)

    def share(self, values: Any) -> Array:
        """How far along the axis the values lie, from 0 to 1."""
        with np.errstate(all="ignore"):
            scaled = [
                np.log(v) if self.log else np.asarray(v) for v in (values, self.low, self.high)
            ]
            share: Array = (scaled[0] - scaled[1]) / (scaled[2] - scaled[1])
        return share

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        if self.log and self.high > 8 * self.low:
            first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
            values = [10.0**e for e in range(first, last + 1, (last - first) // most + 1)]
            if last - first < 2:
                values = [m * 10.0**e for e in range(first - 1, last + 1) for m in (1, 2, 5)]
            return [(v, _label(v, v)) for v in values if self.low <= v <= self.high]
        rough = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(m * unit for m in (1, 2, 5, 10) if m * unit >= rough)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(k * step, _label(k * step, step)) for k in steps]


def _label(value: float, step: float) -> str:
    """With just the digits that tell it from its neighbours."""
    if value == 0:
        return "0"
    last, first = (math.floor(math.log10(abs(v)) + 1e-9) for v in (step, value))
    if last >= -4 and (first < 7 or first - last > 4):
        text = f"{value:,.{max(0, -last)}f}"
    else:
        mantissa, exponent = f"{value:.{max(0, first - last)}e}".split("e")
        text = f"{mantissa}e{int(exponent)}"
    return text.replace("-", "−")


def shortened(text: str, most: int) -> str:
    """Both ends are kept, as terms often differ only in their last letters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


class Chart:
    """Marks are given in the data's units. With `names`, the y axis is a row for each, from 0."""

    def __init__(self, x: Axis, y: Axis, names: Sequence[str] = (), width: int = WIDTH) -> None:
        self.x, self.y, self._names, self.width = x, y, names, width
        self._height = 54 + 20 * len(names) if names else HEIGHT
        self._y_ticks = [(float(at), shortened(name, 30)) for at, name in enumerate(names)]
        self._y_ticks = self._y_ticks or y.ticks()
        longest = max((len(text) for _, text in self._y_ticks), default=0)
        self._left = (12 if names else 28) + _CHARACTER * longest
        self._across, self._down = width - self._left - 14, self._height - 50.0
        self._marks: list[Markup] = []

    def line(self, x: Any, y: Any, style: str) -> None:
        points = (f"{a:.1f},{b:.1f}" for a, b in self._points(x, y))
        self._marks.append(tag("polyline", points=" ".join(points), class_=f"line {style}"))

    def dots(self, x: Any, y: Any, style: str) -> None:
        path = "".join(f"M{a:.1f} {b:.1f}h0" for a, b in self._points(x, y))
        self._marks.append(tag("path", d=path, class_=f"dots {style}"))

    def band(self, x: Any, low: Any, high: Any, style: str = "") -> None:
        outline = self._points(np.append(x, x[::-1]), np.append(low, high[::-1]))
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in outline)
        self._marks.append(tag("polygon", points=points, class_=f"band {style}"))

    def bars(self, edges: Array, heights: Array, style: str) -> None:
        self.band(np.repeat(edges, 2)[1:-1], np.zeros(2 * len(heights)), heights.repeat(2), style)

    def cloud(self, x: Array, y: Array, weights: Array) -> None:
        """Few rows as dots, and many as cells that darken with the logarithm of their weight."""
        if len(x) <= _MOST_DOTS:
            self.dots(x, y, "rows")
            return
        columns, rows = int(self._across / _CELL), int(self._down / _CELL)
        across, up = self.x.share(x), self.y.share(y)
        inside = (across >= 0) & (across < 1) & (up >= 0) & (up < 1)
        cell = (up[inside] * rows).astype(int) * columns + (across[inside] * columns).astype(int)
        mass = np.bincount(cell, weights[inside])
        filled = np.flatnonzero(mass)
        if not len(filled):
            return
        level = np.log(mass[filled] / mass[filled].min())
        shades = (level / max(level.max(), 1.0) * (_SHADES - 1e-9)).astype(int)
        cells = []
        for shade in range(_SHADES):
            row, column = np.divmod(filled[shades == shade], columns)
            corners = zip(column.tolist(), (rows - 1 - row).tolist(), strict=True)
            path = "".join(f"M{a} {b}h1v1h-1z" for a, b in corners)
            cells.append(tag("path", d=path, class_=f"shade{shade}"))
        scale = f"scale({self._across / columns:.4f} {self._down / rows:.4f})"
        self._marks.append(tag("g", cells, transform=scale, class_="cells"))

    def svg(self, description: str) -> Markup:
        area = {"x": self._left, "y": 8, "width": self._across, "height": self._down}
        return tag(
            "svg",
            self._axes(),
            tag("svg", self._marks, **area),  # It clips the marks.
            tag("rect", **area, class_="frame"),
            viewBox=f"0 0 {self.width} {self._height}",
            role="img",
            aria_label=description,
        )

    def _points(self, x: Any, y: Any) -> list[list[float]]:
        points = np.column_stack([self.x.share(x), 1 - self.y.share(y)])
        points = points[np.isfinite(points).all(axis=1)].clip(-100, 100)
        placed: list[list[float]] = (points * [self._across, self._down]).tolist()
        return placed

    def _axes(self) -> Iterator[Markup]:
        left, bottom = self._left, 8 + self._down
        longest = max((len(text) for _, text in self.x.ticks()), default=0)
        room = int(self._across / (_CHARACTER * longest + 16))
        for value, text in self.x.ticks(min(8, max(2, room))):
            at = left + float(self.x.share(value)) * self._across
            yield tag("line", x1=at, x2=at, y1=8, y2=bottom, class_="grid")
            at = min(at, self.width - _CHARACTER * len(text) / 2)
            yield tag("text", text, x=at, y=bottom + 15, text_anchor="middle")
        for row, (value, text) in enumerate(self._y_ticks):
            at = bottom - float(self.y.share(value)) * self._down
            whole = [tag("title", self._names[row])] if self._names else []
            yield tag("line", x1=left, x2=left + self._across, y1=at, y2=at, class_="grid")
            yield tag("text", text, whole, x=left - 6, y=at + 4, text_anchor="end")
        title = {"text_anchor": "middle", "class_": "axis"}
        label = shortened(self.x.label, 52)
        yield tag("text", label, x=left + self._across / 2, y=bottom + 34, **title)
        turned = f"translate(12 {8 + self._down / 2:.0f}) rotate(-90)"
        yield tag("text", shortened(self.y.label, 38), transform=turned, **title)


def figure(chart: Chart, title: str, caption: str, legend: Sequence[str] = ()) -> Markup:
    """The `legend` names the series that have the styles c0, c1 and so on."""
    keys = (tag("span", name, class_=f"key c{at % COLOURS}") for at, name in enumerate(legend))
    return tag(
        "figure",
        tag("h4", title),
        chart.svg(title),
        [tag("p", keys, class_="legend")] if legend else [],
        tag("figcaption", caption),
        class_="wide" if chart.width > WIDTH else None,
    )

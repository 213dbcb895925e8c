"""An axis of a chart: its range, where values lie along it, and its ticks."""

import math
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from streamreg.kernels.compiler import Array

Values = TypeVar("Values", float, Array)


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    log: bool = False
    dates: bool = False  # Its values are days since 1970.

    @classmethod
    def around(cls, label: str, values: Any, log: bool = False, dates: bool = False) -> Self:
        """An axis that holds the finite values, with a margin."""
        values = np.asarray(values, float)
        values = np.log10(values[values > 0]) if log else values
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        margin = 0.1 * abs(high) or 1  # For values that are all the same.
        if high > low:  # The ticks must differ by more than rounding.
            margin = max(0.04 * (high - low), 1e-13 * abs(high))
        low, high = low - margin, high + margin
        if log:
            return cls(f"{label} (log scale)", 10**low, 10**high, log=True)
        return cls(label, low, high, dates=dates)

    @property
    def ends(self) -> list[float]:
        return [self.low, self.high]

    def holds(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def share(self, values: Values) -> Values:
        """How far along the axis the values lie, from 0 to 1."""
        if not self.log:
            return (values - self.low) / (self.high - self.low)
        with np.errstate(divide="ignore", invalid="ignore"):
            share: Values = (np.log(values) - math.log(self.low)) / np.ptp(np.log(self.ends))
        return share

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        """Round values, with their labels."""
        if self.dates and (ticks := self._dates(most)):
            return ticks
        if self.log and self.high > 8 * self.low:
            return [(value, _label(value, value)) for value in self._powers_of_ten(most)]
        rough = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(m * unit for m in (1, 2, 5, 10) if m * unit >= rough)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(k * step, _label(k * step, step)) for k in steps]

    def _dates(self, most: int) -> list[tuple[float, str]]:
        """The starts of years, or else of the longest unit that gives a few."""
        low, high = (np.datetime64(round(end * 86_400), "s") for end in self.ends)
        for unit in "YMDhms":
            starts = np.arange(low.astype(f"M8[{unit}]") + 1, high.astype(f"M8[{unit}]") + 1)
            if len(starts) >= 3:
                starts = starts[:: math.ceil(len(starts) / most)]
                texts = np.datetime_as_string(starts, "m" if unit == "h" else None).tolist()
                days = (starts.astype("M8[s]").astype(np.int64) / 86_400).tolist()
                return [
                    (day, text.replace("T", " ")) for day, text in zip(days, texts, strict=True)
                ]
        return []

    def _powers_of_ten(self, most: int) -> list[float]:
        """Those on the axis. If they are few, then also two and five times each."""
        first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
        if last - first < 2:
            values = [m * 10.0**e for e in range(first - 1, last + 1) for m in (1, 2, 5)]
        else:
            values = [10.0**e for e in range(first, last + 1, (last - first) // most + 1)]
        return [value for value in values if self.low <= value <= self.high]


def _label(value: float, step: float) -> str:
    """A tick's text, with just the digits that tell it from the ticks one `step` away."""
    if value == 0:
        return "0"
    last, first = (math.floor(math.log10(abs(v)) + 1e-9) for v in (step, value))
    if last >= -4 and (first < 7 or first - last > 4):
        text = f"{value:,.{max(0, -last)}f}"
    else:
        mantissa, exponent = f"{value:.{max(0, first - last)}e}".split("e")
        text = f"{mantissa}e{int(exponent)}"
    return text.replace("-", "−")

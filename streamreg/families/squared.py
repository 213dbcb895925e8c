"""Least squares."""

import math

from streamreg.families.base import Family
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(parameter: float, score: float, y: float) -> Triple:
    error = score - y
    return 0.5 * error * error, error, 1.0


class Squared(Family, frozen=True):
    title = "Least squares"
    derivatives = _derivatives

    def log_likelihood(self, cost: float, rows: int, log_weight: float) -> float | None:
        """Of normal errors, whose variance is inversely proportional to the weight."""
        if cost <= 0:
            return None
        variance = 2 * cost / rows
        return 0.5 * (log_weight - rows * (math.log(2 * math.pi * variance) + 1))

"""What the losses for counts and amounts share.

The prediction is μ = exp(score), the variance is in proportion to a power of μ, and the cost is
half the deviance (McCullagh and Nelder, 1989).
"""

from typing import ClassVar

import numpy as np

from streamreg.families.base import Family, FigureArrays
from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.elementary import exp
from streamreg.kernels.formulas import Formula, Triple


@helper
def above_tangent(value: float, scale: float, t: float) -> float:
    """scale·(eᵗ − 1 − t), given that `value` is scale·eᵗ. Every deviance is made of these.

    Near zero the difference would cancel, so a series takes its place.
    """
    series = scale * t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720)))))
    return series if (abs(t) < 0.01) & (scale > 0) else value - scale * (1.0 + t)


@Formula
def _errors(parameter: float, score: float, y: float) -> Triple:
    mean = exp(score)
    return mean, (y - mean) ** 2, abs(y - mean)


class LogLink(Family, frozen=True):
    errors = _errors
    log_link = True
    targets = "at least 0, as a count or an amount must be"
    limits: ClassVar[tuple[float, ...]] = (0.0,)
    score_name = "log of the mean"
    ranked_by = "deviance"
    headline = ("rmse", "deviance", "mae")

    @property
    def power(self) -> float:
        """Of μ, in the variance."""
        return self.parameter

    @property
    def tail_rate(self) -> float:
        return 2.0 - self.power

    def expected_curvature(self, score: Array, weights: Array) -> Array:
        curvature = self.respond((2.0 - self.power) * score)
        return curvature * weights if len(weights) else curvature

    def accepts(self, y: Array) -> Array:
        return y >= 0

    def link(self, prediction: Array) -> Array:
        return np.log(prediction)

    def respond(self, score: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(score)

    def figures(self, means: Array, target_mean: Array, target_variance: Array) -> FigureArrays:
        usual = super().figures(means, target_mean, target_variance)
        return {"deviance": 2 * means[0]} | usual

"""Gamma regression, for positive amounts: the variance grows as the square of the mean."""

import numpy as np
import scipy

from streamreg.families.log_link import LogLink, above_tangent
from streamreg.kernels.compiler import Array
from streamreg.kernels.elementary import exp, log
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(parameter: float, score: float, y: float) -> Triple:
    ratio = y * exp(-score)
    return above_tangent(ratio, 1.0, log(y) - score), 1.0 - ratio, ratio


class Gamma(LogLink, frozen=True):
    title = "Gamma regression"
    derivatives = _derivatives
    has_dispersion = has_saturated = True
    targets = "above 0, as loss: gamma needs; for zeros, use loss: tweedie"
    limits = ()

    @property
    def power(self) -> float:
        return 2.0

    def accepts(self, y: Array) -> Array:
        return y > 0

    def saturated(self, y: Array, weights: Array, dispersion: float) -> Array:
        weight = weights if len(weights) else 1.0
        shape = weight / dispersion
        peak = shape * (np.log(shape) - 1.0) - scipy.special.gammaln(shape)
        values: Array = (peak - np.log(y)) / weight
        return values

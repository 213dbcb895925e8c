"""Poisson regression, for counts and rates: the variance equals the mean."""

import numpy as np
import scipy

from streamreg.families.log_link import LogLink, above_tangent
from streamreg.kernels.compiler import Array
from streamreg.kernels.elementary import exp, log
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(parameter: float, score: float, y: float) -> Triple:
    mean = exp(score)
    return above_tangent(mean, y, score - log(y)), mean - y, mean


class Poisson(LogLink, frozen=True):
    title = "Poisson regression"
    derivatives = _derivatives
    has_saturated = True

    @property
    def power(self) -> float:
        return 1.0

    def saturated(self, y: Array, weights: Array, dispersion: float) -> Array:
        values, counts = np.zeros(len(y)), y[positive := np.flatnonzero(y)]
        values[positive] = counts * (np.log(counts) - 1.0) - scipy.special.gammaln(counts + 1.0)
        return values

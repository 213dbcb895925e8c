"""Poisson regression, for counts and rates: the variance equals the mean."""

from functools import cache

import numpy as np
import scipy

from streamreg.families.log_link import LogLink, above_tangent
from streamreg.kernels.compiler import Array
from streamreg.kernels.elementary import exp, log
from streamreg.kernels.formulas import Formula, Triple

_TABULATED = 1024  # Looking up a small count is ten times as fast as its log-gamma.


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
        whole = y.clip(0, _TABULATED - 1).astype(np.intp)
        values, others = _table().take(whole), np.flatnonzero(whole != y)
        values[others] = _saturated(y[others])
        return values


def _saturated(y: Array) -> Array:
    values: Array = scipy.special.xlogy(y, y) - y - scipy.special.gammaln(y + 1.0)
    return values


@cache
def _table() -> Array:
    return _saturated(np.arange(float(_TABULATED)))

"""Gamma regression, for positive amounts: the variance grows as the square of the mean."""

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
    has_dispersion = True
    targets = "above 0, as loss: gamma needs; for zeros, use loss: tweedie"
    limits = ()

    @property
    def power(self) -> float:
        return 2.0

    def accepts(self, y: Array) -> Array:
        return y > 0

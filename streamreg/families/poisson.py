"""Poisson regression, for counts and rates: the variance equals the mean."""

from streamreg.families.log_link import LogLink, above_tangent
from streamreg.kernels.elementary import exp, log
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(parameter: float, score: float, y: float) -> Triple:
    mean = exp(score)
    return above_tangent(mean, y, score - log(y)), mean - y, mean


class Poisson(LogLink, frozen=True):
    title = "Poisson regression"
    derivatives = _derivatives

    @property
    def power(self) -> float:
        return 1.0

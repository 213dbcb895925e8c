"""Tweedie regression, for amounts that are often zero.

The variance grows as the mean to a power, the parameter, between Poisson's 1 and gamma's 2.
"""

from streamreg.families.log_link import LogLink, above_tangent
from streamreg.kernels.elementary import exp, log
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(power: float, score: float, y: float) -> Triple:
    # The cost is a rising exponential of the score and a falling one, which balance where μ = y.
    up, down, log_y = 2.0 - power, power - 1.0, log(y)
    rising, falling, balance = exp(up * score), y * exp(-down * score), exp(up * log_y)
    falling, balance = (falling, balance) if y > 0 else (0.0, 0.0)
    cost = above_tangent(rising, balance, up * (score - log_y)) * (1.0 / up)
    cost += above_tangent(falling, balance, down * (log_y - score)) * (1.0 / down)
    return cost, rising - falling, up * rising + down * falling


class Tweedie(LogLink, frozen=True):
    title = "Tweedie regression (power {:g})"
    derivatives = _derivatives
    has_dispersion = True

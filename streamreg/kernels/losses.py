"""The losses of the online kernels."""

import numpy as np

from streamreg.kernels.compiler import helper

SQUARED, ABSOLUTE, QUANTILE, HUBER, LOGISTIC = range(5)
HUBER_SDS = 1.345  # The threshold that is 95% as efficient as least squares on normal errors.


@helper
def loss_at(kind: int, parameter: float, score: float, y: float) -> tuple[float, float, float]:
    """The cost of one row, and its first and second derivatives in the score h(x)."""
    error = score - y
    if kind == SQUARED or (kind == HUBER and abs(error) <= parameter):
        return 0.5 * error * error, error, 1.0
    if kind == HUBER:
        return parameter * (abs(error) - 0.5 * parameter), np.sign(error) * parameter, 0.0
    if kind == ABSOLUTE:
        return abs(error), np.sign(error), 0.0
    if kind == QUANTILE:
        slope = 1.0 - parameter if error > 0 else -parameter
        return slope * error, slope, 0.0
    # Written in the margin, so that a confident and right answer keeps its tiny cost and slope.
    sign = 2.0 * y - 1.0
    margin = sign * score
    small = np.exp(-abs(margin))
    likelier = 1.0 / (1.0 + small)
    wrong = small * likelier if margin > 0 else likelier
    return np.log1p(small) + max(-margin, 0.0), -sign * wrong, small * likelier * likelier


@helper
def errors_at(kind: int, score: float, y: float) -> tuple[float, float]:
    """A row's squared and absolute error; or whether it is a true and a predicted positive."""
    if kind == LOGISTIC:
        return y * (score > 0), 1.0 * (score > 0)
    return (score - y) ** 2, abs(score - y)

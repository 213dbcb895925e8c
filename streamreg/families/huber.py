"""Huber's loss (1964): squared for errors up to a threshold, the parameter, and linear beyond."""

import numpy as np

from streamreg.families.base import Family, FigureArrays, StepScale
from streamreg.kernels.compiler import Array
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(threshold: float, score: float, y: float) -> Triple:
    error = score - y
    if abs(error) <= threshold:
        return 0.5 * error * error, error, 1.0
    return threshold * (abs(error) - 0.5 * threshold), np.sign(error) * threshold, 0.0


class Huber(Family, frozen=True):
    title = "Huber regression (threshold {:.4g})"
    derivatives = _derivatives
    ranked_by = "huber_loss"
    parameter_sds = 1.345  # It is then 95% as efficient as least squares on normal errors.

    @property
    def step_scale(self) -> StepScale:
        return StepScale(per_error=1.0 / self.parameter if self.parameter else 0.0)

    def hessian_weights(self, score: Array, y: Array, slope: Array, curvature: Array) -> Array:
        """Rows beyond the threshold have no curvature. A trace of it keeps the matrix regular."""
        secant = np.abs(slope) / np.maximum(np.abs(score - y), self.parameter)
        weights: Array = np.maximum(curvature, 1e-3 * secant)
        return weights

    def figures(self, means: Array, target_mean: Array, target_variance: Array) -> FigureArrays:
        usual = super().figures(means, target_mean, target_variance)
        return usual | {"huber_loss": means[0]}

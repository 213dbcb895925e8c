"""Quantile regression (Koenker and Bassett, 1978). The parameter is the quantile."""

from streamreg.families.base import Family, FigureArrays, StepScale
from streamreg.kernels.compiler import Array
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(quantile: float, score: float, y: float) -> Triple:
    slope = 1.0 - quantile if score > y else -quantile
    return slope * (score - y), slope, 0.0


class Quantile(Family, frozen=True):
    title = "Quantile regression at {:g}"
    derivatives = _derivatives
    has_corner = True
    ranked_by = "quantile_loss"

    @property
    def step_scale(self) -> StepScale:
        below, above = self.parameter, 1.0 - self.parameter
        return StepScale(0.0, per_error=0.75 / (below * above), error_cap=2.0 / min(below, above))

    def figures(self, means: Array, target_mean: Array, target_variance: Array) -> FigureArrays:
        usual = super().figures(means, target_mean, target_variance)
        return usual | {"quantile_loss": means[0]}

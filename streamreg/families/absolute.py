"""Least absolute deviations, which fits the median."""

import numpy as np

from streamreg.families.base import Family, StepScale
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(parameter: float, score: float, y: float) -> Triple:
    return abs(score - y), np.sign(score - y), 0.0


class Absolute(Family, frozen=True):
    title = "Median regression"
    derivatives = _derivatives
    has_corner = True
    ranked_by = "mae"

    @property
    def step_scale(self) -> StepScale:
        return StepScale(least=0.0, per_error=1.5)

"""A gain multiplies a loss's slope, so that its steps are like least squares' in any unit."""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import HUGE, SCALARS, SETUP, SIZES, TINY

WARM_UP = 8  # With a log link, the positive targets that only set the intercept.
_ERROR_RATE = 1 / 64
_MOST_RISE = 4.0  # Of a running mean at one row, so that a wild target is soon outlived.


@helper
def parameter_of(state: Array) -> float:
    """The loss's parameter: as given, or else in proportion to the errors so far."""
    if not state[SETUP, at.PARAMETER_PER_ERROR]:
        return float(state[SETUP, at.PARAMETER])
    return state[SETUP, at.PARAMETER_PER_ERROR] * state[SCALARS, at.TYPICAL] or HUGE


@helper
def gain_by_error(state: Array, error: float) -> float:
    """The gain that the family's `StepScale` asks for. It also updates the typical error."""
    per_error = state[SETUP, at.GAIN_PER_ERROR]
    if not (per_error or state[SETUP, at.PARAMETER_PER_ERROR]):
        return float(state[SETUP, at.LEAST_GAIN])
    typical = state[SCALARS, at.TYPICAL]
    if error > 0:
        rate = max(_ERROR_RATE, 1.0 / state[SCALARS, at.ROWS])
        capped = min(error, state[SETUP, at.ERROR_CAP] * typical)
        typical = typical + rate * (capped - typical) if typical else error
        state[SCALARS, at.TYPICAL] = typical = max(typical, 1e-12 * error)
    return float(max(state[SETUP, at.LEAST_GAIN], per_error * typical))


@helper
def warm_up(state: Array, layout: Array, weight: float, offset: float, y: float) -> None:
    """With a log link: fit the intercept alone, as it may be any number of steps from zero."""
    state[SCALARS, at.POSITIVES] += y > 0
    state[SCALARS, at.TARGET_SUM] += weight * y
    state[SCALARS, at.EXPOSURE] += weight * np.exp(offset)
    state[SCALARS, at.STEPS] = 1.0
    if layout[SIZES, at.INTERCEPT]:
        total = state[SCALARS, at.TARGET_SUM] or 0.5 * weight
        state[at.FAST, 0] = state[at.MAIN, 0] = np.log(total) - np.log(state[SCALARS, at.EXPOSURE])


@helper
def gain_by_noise(state: Array, importance: float, slope: float, curvature: float) -> float:
    """With a log link: 1 / (c + φ/4), from the earlier rows' mean curvature c and dispersion φ.

    Both have the unit of the slope. The first makes Newton's step. The second keeps the steps short
    where a few rows hold most of the target, and gives rare counts the gain of logistic regression.
    """
    typical, noise = state[SCALARS, at.CURVATURE], state[SCALARS, at.NOISE]
    gain = typical / (typical * typical + 0.25 * noise + TINY)
    # At a good fit this is the curvature on average. Far below the targets, it has their size.
    curvature -= 0.5 * slope
    positives = state[SCALARS, at.POSITIVES]
    rate = min(1.0, importance * max(2.0 / state[SCALARS, at.ROWS], state[SETUP, at.SCALE_RATE]))
    new_typical = typical + rate * (curvature - typical)
    new_noise = noise + rate * (slope * slope - noise)
    if positives >= WARM_UP and typical > 0:
        new_typical = min(new_typical, _MOST_RISE * typical)
        new_noise = min(new_noise, _MOST_RISE * (noise + typical * typical))
    state[SCALARS, at.CURVATURE] = new_typical if positives else 0.0
    state[SCALARS, at.NOISE] = new_noise if positives else 0.0
    return float(gain)

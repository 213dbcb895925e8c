"""An epoch over many ids: each level is shrunk toward zero, the less the more rows it has had.

A level keeps a precision, the curvature of its rows so far, and its evidence. Its effect is
evidence / (precision + prior): a Kalman filter with a diagonal covariance, as in the online
learner. The dense terms take the implicit steps of `kernels.descent`.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper, summing_kernel
from streamreg.kernels.descent import FILLED, SEEN, Item, Rule, curvature_ahead
from streamreg.kernels.formulas import call_formula
from streamreg.kernels.intrinsics import larger, prefetch, smaller

EVIDENCE, PRECISION = range(2)  # The columns of `levels`, which has a row for each place.
# The columns of `blocks`: the place after its last level; its prior, and that one's bounds; the
# evidence that a lasso cancels; and the sums that the prior's next step is made of.
END, PRIOR, WEAKEST, STRONGEST, THRESHOLD, SLOPE, SQUARES = range(7)

_PRIOR_ROWS = 64  # Between the priors' steps.
_PRIOR_RATE = 0.5
_AHEAD = 48  # Entries. A level is fetched this early, as it is seldom in the cache.


@helper
def _evidence(levels: Array, place: np.uint32, threshold: float) -> float:
    evidence = levels[place, EVIDENCE]
    return float(evidence - larger(smaller(evidence, threshold), -threshold))


@summing_kernel
def learn(
    rule: Rule,
    flat_curvature: float,
    rows: Item,
    dense_state: Array,
    levels: Array,
    blocks: Array,
    clock: Array,
    trace: Array,
) -> None:
    """Learn from rows in order. `dense_state` holds the coefficients and the batch's gradient.

    A loss whose curvature is all at a corner is given its mean as `flat_curvature`.
    """
    dense, (starts, places, values), y, weights, offsets = rows
    theta, gradient, seen, filled = dense_state[0], dense_state[1], clock[SEEN], clock[FILLED]
    longest = np.diff(starts).max() if len(y) else 0
    effects, variances, owners = np.empty(longest), np.empty(longest), np.empty(longest, np.int64)
    for i in range(len(y)):
        first, count, weight = starts[i], starts[i + 1] - starts[i], weights[i]
        rate = rule.rate / (seen - filled + rule.head_start)
        score = offsets[i] if len(offsets) else 0.0
        reach, block = 0.0, 0  # The reach is the score's variance, over the noise's.
        for j in range(len(theta)):
            score, reach = score + dense[i, j] * theta[j], reach + rate * dense[i, j] ** 2
        for k in range(count):
            prefetch(levels, 2 * places[np.uint64(min(first + k + _AHEAD, len(places) - 1))])
            place, value = np.uint32(places[np.uint64(first + k)]), values[np.uint64(first + k)]
            while place >= blocks[block, END]:
                block += 1
            variance = 1.0 / (levels[place, PRECISION] + blocks[block, PRIOR])
            effect = _evidence(levels, place, blocks[block, THRESHOLD]) * variance
            effects[k], variances[k], owners[k] = effect, variance, block
            score, reach = score + effect * value, reach + variance * value * value
        cost, slope, curvature = call_formula(rule.derivatives, rule.loss_parameter, score, y[i])
        part = seen * trace.shape[1] // rule.epoch_rows
        trace[0, part] += weight * cost
        trace[1, part] += weight
        if rule.log_link:
            curvature = curvature_ahead(cost, slope, curvature)
        curvature = weight * (curvature + flat_curvature)
        slope *= weight / (1.0 + curvature * reach)
        for k in range(count):
            place, value = np.uint32(places[np.uint64(first + k)]), values[np.uint64(first + k)]
            effect, direction, owner = effects[k], value * variances[k], np.uint64(owners[k])
            # A row tells a level the less, the more uncertain the rest of its score is.
            others = larger(reach - direction * value, 0.0)
            gain, step = curvature * value * value / (1.0 + curvature * others), slope * direction
            levels[place, EVIDENCE] += gain * (effect - step) - slope * value
            levels[place, PRECISION] += gain
            blocks[owner, SLOPE] -= step * effect
            blocks[owner, SQUARES] += step * effect * effect * slope * value
        for j in range(len(theta)):
            gradient[j] += slope * dense[i, j]
        seen, filled = seen + 1, filled + 1
        if filled == rule.batch_size or seen == rule.epoch_rows:
            for j in range(len(theta)):
                theta[j], gradient[j] = theta[j] - rate * gradient[j], 0.0
            filled = 0
        if seen % _PRIOR_ROWS == 0:
            _move_priors(blocks, _PRIOR_RATE / np.sqrt(4.0 + seen / _PRIOR_ROWS))
    clock[SEEN], clock[FILLED] = seen, filled


@helper
def _move_priors(blocks: Array, rate: float) -> None:
    """Each step is by the t-value of the progressive cost's slope, so it depends on no unit."""
    for block in blocks:
        if 0 < block[SQUARES] < np.inf:
            t = block[SLOPE] * np.sqrt(block[PRIOR] / block[SQUARES])
            moved = block[PRIOR] * np.exp(-rate * t)
            block[PRIOR] = min(max(moved, block[WEAKEST]), block[STRONGEST])
        block[SLOPE] = block[SQUARES] = 0.0

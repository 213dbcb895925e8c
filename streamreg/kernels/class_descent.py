"""The steps of `kernels.descent` for a model with a score for each class, under the softmax.

The state and the terms' constants have a column for each term and class, a term's classes together.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper, summing_kernel
from streamreg.kernels.descent import (
    ADAGRAD,
    AUTO,
    FILLED,
    GRADIENT,
    MASS,
    PRESENCE,
    SEEN,
    THETA,
    TOUCHED,
    Item,
    Rule,
    move,
    rate_at,
)
from streamreg.kernels.elementary import exp


@summing_kernel
def descend(
    class_rates: Array,
    rule: Rule,
    rows: Item,
    terms: Array,
    state: Array,
    clock: Array,
    touched: Array,
    trace: Array,
) -> None:
    """Learn from rows in order. `class_rates` multiply the rate, for each class."""
    dense, (starts, slots, values), y, weights, _ = rows
    width, classes, slope = dense.shape[1], len(class_rates), np.empty(len(class_rates))
    theta, gradient = state[THETA].reshape(-1, classes), state[GRADIENT].reshape(-1, classes)
    seen, filled, count = clock[SEEN], clock[FILLED], clock[TOUCHED]
    position, parts_per_row = seen % rule.epoch_rows, trace.shape[1] / rule.epoch_rows
    for i in range(len(y)):
        weight, rate, reach = weights[i], rate_at(rule, seen - filled, 1.0), 0.0
        slope[:] = 0.0  # It holds the scores at first.
        for j in range(width):
            reach += rate * dense[i, j] ** 2
            for k in range(classes):
                slope[k] += dense[i, j] * theta[j, k]
        for entry in range(starts[i], starts[i + 1]):
            slot, value = np.uint32(slots[entry]), values[entry]
            if terms[MASS, slot * classes] > 0:
                reach += value * value * rate_at(rule, seen - filled, terms[MASS, slot * classes])
                for k in range(classes):
                    slope[k] += value * theta[slot, k]
        cost = _to_slopes(slope, int(y[i]))
        part = int(position * parts_per_row)
        trace[0, part] += weight * cost
        trace[1, part] += weight
        damped_weight = weight
        if rule.optimizer == AUTO and cost > 0:  # No row's step goes past where its cost would end.
            speed = 0.0
            for k in range(classes):
                speed += class_rates[k] * slope[k] ** 2
            damped_weight /= 1.0 + weight * reach * speed / cost
        for j in range(width):
            for k in range(classes):
                gradient[j, k] += damped_weight * dense[i, j] * slope[k]
        for entry in range(starts[i], starts[i + 1]):
            slot, value = np.uint32(slots[entry]), values[entry]
            if terms[MASS, slot * classes] > 0:
                if state[PRESENCE, slot] == 0:
                    touched[count] = slot
                    count += 1
                state[PRESENCE, slot] += weight * value**2 + 1e-300
                for k in range(classes):
                    gradient[slot, k] += damped_weight * value * slope[k]
        seen, filled, position = seen + 1, filled + 1, position + 1
        if filled < rule.batch_size and position < rule.epoch_rows:
            continue

        for j in range(width):
            if rule.penalized or rule.optimizer == ADAGRAD:
                for k in range(classes):
                    move(rule, state, terms, j * classes + k, rate * class_rates[k], filled, 1.0)
            else:
                step = rate if rule.optimizer == AUTO else rate / filled
                for k in range(classes):
                    theta[j, k] -= step * class_rates[k] * gradient[j, k]
                    gradient[j, k] = 0.0
        for t in range(count):
            level = touched[t]
            mass = terms[MASS, level * classes]
            repeats, own = (
                state[PRESENCE, level] / (filled * mass),
                rate_at(rule, seen - filled, mass),
            )
            for k in range(classes):
                move(rule, state, terms, level * classes + k, own * class_rates[k], filled, repeats)
            state[PRESENCE, level] = 0.0
        filled = count = 0
    clock[SEEN], clock[FILLED], clock[TOUCHED] = seen, filled, count


@helper
def _to_slopes(scores: Array, actual: int) -> float:
    """Replace a row's scores by the cost's slopes in them, and return the cost."""
    highest, own, total = scores.max(), scores[actual], 0.0
    for k in range(len(scores)):
        scores[k] = exp(scores[k] - highest)
    for k in range(len(scores)):
        total += scores[k]
    for k in range(len(scores)):
        scores[k] *= 1.0 / total
    scores[actual] -= 1.0
    return float(highest - own + np.log(total))

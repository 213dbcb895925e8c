"""Gradient steps on mini-batches that run across chunk borders."""

from typing import NamedTuple

import numpy as np

from streamreg.kernels.columns import ADDRESS, STRIDE, View
from streamreg.kernels.compiler import Array, helper, kernel, summing_kernel
from streamreg.kernels.entries import Sparse
from streamreg.kernels.formulas import call_formula
from streamreg.kernels.shuffle import copy_column, prefetch_span
from streamreg.kernels.simd import LANES, fused, get, put, zeros
from streamreg.kernels.solve import soft_threshold
from streamreg.kernels.terms import Basis, expand

_TILE = 36 * LANES  # Rows scaled at a time. At a power of two, terms would share cache sets.

PLAIN, ADAGRAD, AUTO = range(3)
SEEN, FILLED, TOUCHED = range(3)  # The clock: rows so far, rows and levels in the open batch.
THETA, GRADIENT, SQUARES, PRESENCE = range(4)  # The rows of the state, a column for each term.
# The rows of the terms' constants. A term's mass is its mean square, which for a level is its share
# of the rows. A level with no mass stays at zero.
MASS, L1, L2 = range(3)


Item = tuple[Array, Sparse, Array, Array, Array]
"""Rows to learn from: scaled dense terms (rows × terms), levels, targets, weights and offsets.

The weights have mean one. The offsets are empty if there are none.
"""


class Rule(NamedTuple):
    optimizer: int
    rate: float
    decay: float  # PLAIN and ADAGRAD divide the rate by (1 + epochs so far) to this power.
    head_start: float  # AUTO divides it by the rows so far plus this.
    batch_size: int
    epoch_rows: int
    derivatives: int  # The address of the loss's formula, so a rule is never saved.
    loss_parameter: float
    penalized: bool
    log_link: bool


@helper
def rate_at(rule: Rule, seen: int, mass: float) -> float:
    if rule.optimizer == AUTO:  # The 3 keeps a rare level's first rows from overshooting.
        return rule.rate / (mass * (seen + rule.head_start) + 3.0)
    return rule.rate if rule.decay == 0 else rule.rate / (1 + seen / rule.epoch_rows) ** rule.decay


@helper
def curvature_ahead(cost: float, slope: float, curvature: float) -> float:
    """Under a log link, one that keeps a step from passing a target far above its prediction.

    Near the target, where the cost is a parabola, it is the curvature itself.
    """
    return max(curvature, slope * (slope / cost) - curvature) if cost > 0 else curvature


@helper
def move(
    rule: Rule, state: Array, terms: Array, j: int, rate: float, rows: float, repeats: float
) -> None:
    """Step term j by its gradient, summed over `rows` rows, with `repeats` times its penalty."""
    slope = state[GRADIENT, j] / rows + repeats * terms[L2, j] * state[THETA, j]
    if rule.optimizer == AUTO:
        rate = min(rate * rows, 1.0 / (repeats * terms[L2, j]))
    elif rule.optimizer == ADAGRAD:
        state[SQUARES, j] += slope * slope
        rate = rate / np.sqrt(state[SQUARES, j]) if state[SQUARES, j] > 0 else 0.0
    moved = state[THETA, j] - rate * slope
    if terms[L1, j] > 0 and np.isfinite(moved):
        moved = soft_threshold(moved, rate * repeats * terms[L1, j])
    state[THETA, j], state[GRADIENT, j] = moved, 0.0


@kernel
def step_all(rule: Rule, state: Array, terms: Array, seen: int) -> None:
    """One step of every term, by the mean gradient that the state holds."""
    for j in range(state.shape[1]):
        move(rule, state, terms, j, rate_at(rule, seen, 1.0), 1.0, 1.0)


@kernel
def scale_dense(
    numbers: View, basis: Basis, centre: Array, factor: Array, whitening: Array, out: Array
) -> None:
    """Each row's dense terms x, as a row of `out`.

    They become whitening·x, by a lower triangular matrix, or without one (x − centre)·factor.
    """
    tile, (table, positions, _) = np.zeros((len(centre), _TILE)), numbers
    records, size = table[0, ADDRESS], 8 * table[0, STRIDE]
    for start in range(0, len(out), _TILE):
        count = expand(numbers, centre[:0], basis, start, tile)
        if len(whitening):
            _whiten(tile, whitening)
        else:
            for j in range(len(tile)):
                term, middle, unit = tile[j], centre[j], factor[j]
                for i in range(count):
                    term[i] = (term[i] - middle) * unit
        for i in range(count):
            if start + _TILE + i < len(positions):  # Shuffled records are seldom in the cache.
                prefetch_span(records + size * positions[np.uint64(start + _TILE + i)], size)
            copy_column(tile, i, out, start + i)


@helper
def _whiten(tile: Array, whitening: Array) -> None:
    """In place, so from the last term to the first. BLAS takes three times as long on so few."""
    for i in range(0, _TILE, 4 * LANES):
        for j in range(len(tile) - 1, -1, -1):
            a = b = c = d = zeros()
            for m in range(j + 1):
                weight = whitening[j, m]
                a = fused(weight, get(tile, m, i), a)
                b = fused(weight, get(tile, m, i + LANES), b)
                c = fused(weight, get(tile, m, i + 2 * LANES), c)
                d = fused(weight, get(tile, m, i + 3 * LANES), d)
            put(tile, j, i, a)
            put(tile, j, i + LANES, b)
            put(tile, j, i + 2 * LANES, c)
            put(tile, j, i + 3 * LANES, d)


@summing_kernel
def descend(
    rule: Rule,
    rows: Item,
    terms: Array,
    state: Array,
    clock: Array,
    touched: Array,
    trace: Array,
) -> None:
    """Learn from rows in order.

    Each row's cost before its step, and its weight, are added to the column of `trace` for its
    part of the epoch.
    """
    dense, (starts, slots, values), y, weights, offsets = rows
    width, theta, gradient = dense.shape[1], state[THETA], state[GRADIENT]
    seen, filled, count = clock[SEEN], clock[FILLED], clock[TOUCHED]
    position, parts_per_row = seen % rule.epoch_rows, trace.shape[1] / rule.epoch_rows
    for i in range(len(y)):
        row, weight, length = dense[i], weights[i], 0.0
        score = offsets[i] if len(offsets) else 0.0
        for j in range(width):
            score += row[j] * theta[j]
            length += row[j] * row[j]
        rate = rate_at(rule, seen - filled, 1.0)
        reach = rate * length  # How far a step would move this row's score, for a slope of one.
        for k in range(starts[i], starts[i + 1]):
            slot, value = slots[k], values[k]
            if terms[MASS, slot] > 0:
                score += value * theta[slot]
                reach += value * value * rate_at(rule, seen - filled, terms[MASS, slot])
        cost, slope, curvature = call_formula(rule.derivatives, rule.loss_parameter, score, y[i])
        part = int(position * parts_per_row)
        trace[0, part] += weight * cost
        trace[1, part] += weight
        weighted_slope = weight * slope
        if rule.optimizer == AUTO:  # An implicit step: no row, however far out, can overshoot.
            if rule.log_link:
                curvature = curvature_ahead(cost, slope, curvature)
            elif cost > 0 and slope * slope > 2.0 * cost * curvature:
                curvature = slope * slope / (2.0 * cost)
            weighted_slope /= 1.0 + weight * curvature * reach
        for j in range(width):
            gradient[j] += weighted_slope * row[j]
        for k in range(starts[i], starts[i + 1]):
            slot = slots[k]
            if terms[MASS, slot] > 0:
                if state[PRESENCE, slot] == 0:
                    touched[count] = slot
                    count += 1
                state[PRESENCE, slot] += weight * values[k] ** 2 + 1e-300
                gradient[slot] += weighted_slope * values[k]
        seen, filled, position = seen + 1, filled + 1, position + 1
        if filled < rule.batch_size and position < rule.epoch_rows:
            continue

        if rule.penalized or rule.optimizer == ADAGRAD:
            for j in range(width):
                move(rule, state, terms, j, rate, filled, 1.0)
        else:
            step = rate if rule.optimizer == AUTO else rate / filled
            for j in range(width):
                theta[j] -= step * gradient[j]
                gradient[j] = 0.0
        for t in range(count):  # A level takes its penalty when it occurs, scaled up to match.
            slot = touched[t]
            mass = terms[MASS, slot]
            repeats = state[PRESENCE, slot] / (filled * mass)
            move(rule, state, terms, slot, rate_at(rule, seen - filled, mass), filled, repeats)
            state[PRESENCE, slot] = 0.0
        filled = count = 0
    clock[SEEN], clock[FILLED], clock[TOUCHED] = seen, filled, count

"""Sums over the rows inside and outside each model's fold."""

import numpy as np

from streamreg.kernels.compiler import Array, summing_kernel

_WORST_COST = 1e100  # Of a held-out row, whose prediction may have overflowed.


@summing_kernel
def add_held(costs: Array, weights: Array, folds: Array, held_out: Array, sums: Array) -> None:
    """sums[:, m] += Σw, Σwc, Σw², Σw²c and Σw²c² over the rows of fold held_out[m].

    `costs` has a row for each model.
    """
    for m in range(len(costs)):
        cost, fold = costs[m], held_out[m]
        weight = total = squares = cross = total_squares = 0.0
        for i in range(len(cost)):
            w = weights[i] * (folds[i] == fold)
            own = w * (cost[i] if cost[i] < _WORST_COST else _WORST_COST)
            weight, total, squares = weight + w, total + own, squares + w * w
            cross, total_squares = cross + w * own, total_squares + own * own
        sums[:, m] += np.array([weight, total, squares, cross, total_squares])


@summing_kernel
def add_training(
    costs: Array, slopes: Array, weights: Array, folds: Array, held_out: Array, sums: Array
) -> None:
    """sums[:, m] += Σw and Σwc over the rows outside fold held_out[m].

    In slopes[class, m], those rows' slopes are multiplied by their weights, and the others zeroed.
    """
    for m in range(len(costs)):
        cost, fold, weight, total = costs[m], held_out[m], 0.0, 0.0
        for i in range(len(cost)):
            w, own = weights[i], cost[i]
            weight += w if folds[i] != fold else 0.0
            total += w * own if folds[i] != fold else 0.0
        sums[0, m] += weight
        sums[1, m] += total
        for k in range(len(slopes)):
            slope = slopes[k, m]
            for i in range(len(slope)):
                weighted = weights[i] * slope[i]
                slope[i] = weighted if folds[i] != fold else 0.0

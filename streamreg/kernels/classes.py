"""Loops for a model with a score for each class. `terms` explains the common arguments.

Scores and slopes have a row for each class. Coefficients have a row for each term, and a column
for each class. `sparse` lists each row's levels and entries, by their places in the basis.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.elementary import exp, log1p
from streamreg.kernels.entries import Sparse
from streamreg.kernels.levels import UNSEEN


@kernel
def softmax_derivatives(scores: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each row's weighted cost, and its slope and curvature in each score.

    The other classes are summed apart, so that a confident and right answer keeps its tiny slope.
    """
    count = len(y)
    slope, curvature = np.empty(scores.shape), np.empty(scores.shape)
    highest, own, others = scores[0].copy(), np.zeros(count), np.zeros(count)
    for k in range(1, len(scores)):
        for i in range(count):
            highest[i] = scores[k, i] if scores[k, i] > highest[i] else highest[i]
    for k in range(len(scores)):
        for i in range(count):
            slope[k, i] = exp(scores[k, i] - highest[i])
        for i in range(count):
            own[i] += slope[k, i] if y[i] == k else 0.0
            others[i] += 0.0 if y[i] == k else slope[k, i]
    cost, scale = np.empty(count), np.empty(count)
    for i in range(count):
        cost[i] = highest[i] - scores[np.uint32(y[i]), i]
    for i in range(count):
        cost[i] = weights[i] * (cost[i] + log1p(others[i] + (own[i] - 1.0)))
        scale[i] = 1.0 / (own[i] + others[i])
    for k in range(len(scores)):
        for i in range(count):
            probability = slope[k, i] * scale[i]
            rest = others[i] * scale[i] if y[i] == k else 1.0 - probability
            slope[k, i] = weights[i] * (-rest if y[i] == k else probability)
            curvature[k, i] = weights[i] * probability * rest
    return cost, slope, curvature


@kernel
def likeliest(scores: Array) -> Array:
    """Each row's class with the highest score, the first of any that tie."""
    best, highest = np.zeros(scores.shape[1], np.int64), scores[0].copy()
    for k in range(1, len(scores)):
        for i in range(len(best)):
            best[i] = k if scores[k, i] > highest[i] else best[i]
            highest[i] = scores[k, i] if scores[k, i] > highest[i] else highest[i]
    return best


@kernel
def add_level_effects(
    dense: Array, codes: Array, blocks: Array, beta: Array, unseen: Array, by_row: Array
) -> None:
    """by_row[i] += the effects of row i's levels. unseen[b] stands in for a new level."""
    for b in range(len(blocks)):
        levels, term, first = codes[blocks[b, 0]], dense[blocks[b, 1]], blocks[b, 2]
        for i in range(len(by_row)):
            if levels[i] >= 0:
                for k in range(beta.shape[1]):
                    by_row[i, k] += term[i] * beta[np.uint64(first + levels[i]), k]
            else:
                for k in range(beta.shape[1]):
                    by_row[i, k] += term[i] * unseen[b, k] if levels[i] == UNSEEN else np.nan


@kernel
def add_entry_effects(sparse: Sparse, beta: Array, by_row: Array) -> None:
    starts, places, values = sparse
    for i in range(len(by_row)):
        for entry in range(starts[i], starts[i + 1]):
            place, value = np.uint32(places[entry]), values[entry]
            for k in range(beta.shape[1]):
                by_row[i, k] += value * beta[place, k]


@kernel
def add_transposed(sparse: Sparse, by_row: Array, total: Array) -> None:
    """total += Xᵀ·by_row."""
    starts, places, values = sparse
    for i in range(len(by_row)):
        for entry in range(starts[i], starts[i + 1]):
            place, value = np.uint32(places[entry]), values[entry]
            for k in range(total.shape[1]):
                total[place, k] += value * by_row[i, k]


@kernel
def pair_products(matrix: Array, pairs: Array, start: int, out: Array) -> Array:
    """The products of each pair of the matrix's rows, from column `start` on, in `out`'s corner."""
    count = min(out.shape[1], matrix.shape[1] - start)
    for p in range(len(pairs)):
        a, b, product = matrix[pairs[p, 0], start:], matrix[pairs[p, 1], start:], out[p]
        for i in range(count):
            product[i] = a[i] * b[i]
    return out[: len(pairs), :count]


@kernel
def add_sparse_products(
    sparse: Sparse, dense: Array, vectors: Array, pairs: Array, total: Array
) -> None:
    """total[a(a + 1)/2 + b, p] += xₐ·x_b·(the product of a pair p of the row's vector).

    a is a sparse term, and b is any term up to a. `dense` has a row for each dense term.
    """
    starts, places, values = sparse
    crossed = np.empty(len(pairs))
    for i in range(vectors.shape[1]):
        for p in range(len(pairs)):
            crossed[p] = vectors[np.uint32(pairs[p, 0]), i] * vectors[np.uint32(pairs[p, 1]), i]
        for a in range(starts[i], starts[i + 1]):
            first = np.int64(places[a]) * (places[a] + 1) // 2
            for b in range(len(dense)):
                _add_scaled(total, first + b, values[a] * dense[b, i], crossed)
            for b in range(starts[i], starts[i + 1]):
                if places[b] <= places[a]:
                    _add_scaled(total, first + places[b], values[a] * values[b], crossed)


@helper
def _add_scaled(total: Array, row: int, factor: float, values: Array) -> None:
    for p in range(len(values)):
        total[np.uint64(row), p] += factor * values[p]

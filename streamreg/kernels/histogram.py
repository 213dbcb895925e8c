"""Histograms whose bins follow the data. Each is a row of rising values and a row of weights."""

import numpy as np

from streamreg.kernels.compiler import Array, kernel


@kernel
def split_by_class(values: Array, y: Array) -> tuple[Array, Array]:
    """The values of the rows whose y is 0, and those of the rows whose y is 1."""
    both, positives = np.empty((2, len(y))), 0
    for i in range(len(y)):  # Writing to both spares a branch that cannot be predicted.
        both[0, i - positives] = both[1, positives] = values[i]
        positives += y[i] == 1
    return both[0, : len(y) - positives].copy(), both[1, :positives].copy()


@kernel
def interleaved(a: Array, b: Array) -> Array:
    """The bins of both histograms, in order."""
    merged, i = np.empty((2, a.shape[1] + b.shape[1])), 0
    for at in range(merged.shape[1]):
        j = at - i
        if j == b.shape[1] or (i < a.shape[1] and a[0, i] <= b[0, j]):
            merged[0, at], merged[1, at] = a[0, i], a[1, i]
            i += 1
        else:
            merged[0, at], merged[1, at] = b[0, j], b[1, j]
    return merged


@kernel
def pooled(values: Array, weights: Array, heaviest: float, tail_share: float) -> Array:
    """A histogram of rising values. Equal ones share a bin, and so do neighbours, at their mean.

    Those may weigh no more than `heaviest` together, nor more than `tail_share` of all above them.
    """
    bins, count, above = np.empty((2, len(values))), 0, weights.sum()
    first = offsets = weight = own = 0.0  # The open bin: its first value, Σ w·(value − first), Σ w.
    for i in range(len(values)):
        own += weights[i]
        if i + 1 < len(values) and values[i + 1] == values[i]:
            continue
        above -= own
        if weight and weight + own <= min(heaviest, tail_share * above):
            offsets, weight = offsets + own * (values[i] - first), weight + own
        else:
            if weight:
                bins[0, count], bins[1, count] = first + offsets / weight, weight
                count += 1
            first, offsets, weight = values[i], 0.0, own
        own = 0.0
    if weight:
        bins[0, count], bins[1, count] = first + offsets / weight, weight
        count += 1
    return bins[:, :count].copy()

"""Merging histograms whose bins follow the data."""

import numpy as np

from streamreg.kernels.compiler import Array, kernel


@kernel
def merge_bins(a: Array, b: Array, heaviest: float, tail_share: float) -> Array:
    """One histogram from two. Each is a row of rising values and a row of their weights.

    Equal values share a bin. So do neighbours, at their mean, while the bin weighs no more than
    `heaviest`, nor more than `tail_share` of all that lies above it.
    """
    merged = np.empty((2, a.shape[1] + b.shape[1]))
    above = a[1].sum() + b[1].sum()
    i = j = count = 0
    first = offsets = weight = 0.0  # Of the open bin: its first value, Σ w·(value − first), Σ w.
    while i < a.shape[1] or j < b.shape[1]:
        from_a = j == b.shape[1] or (i < a.shape[1] and a[0, i] <= b[0, j])
        value, own = a[0, i] if from_a else b[0, j], 0.0
        while i < a.shape[1] and not a[0, i] > value:
            own, i = own + a[1, i], i + 1
        while j < b.shape[1] and not b[0, j] > value:
            own, j = own + b[1, j], j + 1
        above -= own
        if weight and weight + own <= min(heaviest, tail_share * above):
            offsets, weight = offsets + own * (value - first), weight + own
            continue
        if weight:
            merged[0, count], merged[1, count] = first + offsets / weight, weight
            count += 1
        first, offsets, weight = value, 0.0, own
    if weight:
        merged[0, count], merged[1, count] = first + offsets / weight, weight
        count += 1
    return merged[:, :count].copy()

"""Cumulative sums (Page, 1954) of the evidence that a learner's costs have changed."""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel

# A cost's bin is its exponent and the first two bits after that, so four bins make a doubling.
BIN_SHIFT, BINS = 50, 1 << 13
# The rows of `tests`, which has a column for each of three tests.
SUM, SLOPE, OFFSET = range(3)


@borrowing_kernel
def watch(bits: Array, counts: Array, sizes: Array, tests: Array, threshold: float) -> int:
    """Go through costs, given by their bits, until a sum passes the threshold. Returns how many.

    Each is counted in its bin. A test's evidence is a straight line in the `sizes` of the bins.
    """
    a, b, c, seen = tests[SUM, 0], tests[SUM, 1], tests[SUM, 2], 0
    while seen < len(bits) and a <= threshold and b <= threshold and c <= threshold:
        at = np.uint64(bits[np.uint64(seen)] >> BIN_SHIFT & (BINS - 1))
        counts[at] += 1
        a = max(a + (tests[SLOPE, 0] * sizes[at] - tests[OFFSET, 0]), 0.0)
        b = max(b + (tests[SLOPE, 1] * sizes[at] - tests[OFFSET, 1]), 0.0)
        c = max(c + (tests[SLOPE, 2] * sizes[at] - tests[OFFSET, 2]), 0.0)
        seen += 1
    tests[SUM, 0], tests[SUM, 1], tests[SUM, 2] = a, b, c
    return seen


@borrowing_kernel
def add_up(costs: Array, done: int, stretch: int, totals: Array) -> None:
    """Add the costs to the totals of stretches of rows, of which the first has `done` already.

    They are added in order, so that the sums do not depend on where batches end.
    """
    for k in range(len(totals)):
        total = totals[k]
        for i in range(max(0, k * stretch - done), min(len(costs), (k + 1) * stretch - done)):
            total += costs[np.uint64(i)]
        totals[k] = total

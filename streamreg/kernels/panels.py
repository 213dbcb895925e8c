"""Loops over the rows of a panel and the levels of its absorbed factors.

The rows from starts[g] to starts[g + 1] are a group: they share a level of the factor that is
eliminated. Empty `weights` are all one. `estimators.absorbed.graph` defines D, W and S.
"""

from typing import Any

import numpy as np

from streamreg.kernels import simd
from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.intrinsics import prefetch

Factor = tuple[Array, int]  # The rows' codes, and where its levels start among all the levels.
Factors = tuple[Factor, ...]  # A kernel is compiled for each number of them, to unroll its loops.

_BAND = 256  # Rows that stay in the cache while each column visits them.
_AHEAD = 24  # Rows. In a shuffled file their levels miss the cache, so they are fetched this early.
_PLACES = 256  # In the hash table of `find_cells`.


@helper
def _slot(factor: Factor, i: int) -> Any:
    """Where row i's level of a factor is among all the levels."""
    return np.uint64(factor[0][np.uint64(i)] + factor[1])


@helper
def _weight(weights: Array, i: int) -> float:
    return float(weights[np.uint64(i)]) if len(weights) else 1.0


@kernel
def order_by(keys: Array, size: int) -> tuple[Array, Array]:
    """A stable counting sort of keys below `size`: the rows in order, and where each key starts."""
    starts = np.zeros(size + 1, np.int64)
    for key in keys:
        starts[np.uint64(key + 1)] += 1
    starts = np.cumsum(starts)
    order, cursor = np.empty(len(keys), np.uint32), starts.copy()
    for i in range(len(keys)):
        key = np.uint64(keys[i])
        order[np.uint64(cursor[key])] = i
        cursor[key] += 1
    return order, starts


@borrowing_kernel
def take(source: Array, chosen: Array, out: Array) -> None:
    """out = source[:, chosen], whichever way each of them lies in memory."""
    for start in range(0, len(chosen), _BAND):
        band = chosen[start : start + _BAND]
        for j in range(len(source)):
            for i in range(len(band)):
                out[j, np.uint64(start + i)] = source[j, band[i]]


@borrowing_kernel
def count_levels(factors: Factors, kept: Array, counts: Array) -> None:
    for i in range(len(kept)):
        for factor in factors:
            counts[_slot(factor, i)] += kept[i]


@borrowing_kernel
def keep_marked(factors: Factors, marked: Array, kept: Array) -> None:
    """Clear `kept` for each row that has a level that is not `marked`."""
    for i in range(len(kept)):
        for factor in factors:
            kept[i] &= marked[_slot(factor, i)]


@borrowing_kernel
def add_partners(factors: Factors, kept: Array, marks: Array, partners: Array) -> None:
    """XOR the slots of each row that is `kept`, and then its mark, into each of its levels.

    A level that has one row then holds just that row's.
    """
    for i in range(len(kept)):
        for factor in factors:
            ahead = _slot(factor, min(i + _AHEAD, len(kept) - 1))
            prefetch(partners, partners.shape[1] * np.int64(ahead))
        if kept[i]:
            for factor in factors:
                level = _slot(factor, i)
                for column in range(len(factors)):
                    partners[level, column] ^= np.int32(_slot(factors[column], i))
                partners[level, len(factors)] ^= np.int32(marks[i])


@kernel
def peel(counts: Array, partners: Array) -> int:
    """Take away rows that are alone in a level until none is. Returns how many were marked.

    `partners` has a column for each factor, and a last one for the rows' marks.
    """
    waiting, row, marked = np.empty(len(counts), np.int32), np.empty(partners.shape[1], np.int32), 0
    end = 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[end] = level
            end += 1
    while end:
        end -= 1
        if counts[waiting[end]] == 1:
            for j in range(len(row)):
                row[j] = partners[waiting[end], j]
            marked += row[-1]
            for level in row[:-1]:
                counts[level] -= 1
                for j in range(len(row)):
                    partners[level, j] ^= row[j]
                if counts[level] == 1:
                    waiting[end] = level
                    end += 1
    return marked


@borrowing_kernel
def is_nested(inner: Array, outer: Array, owners: Array) -> bool:
    """Whether each inner level has one outer level. `owners` holds those met so far, or −1."""
    for i in range(len(inner)):
        if owners[inner[i]] >= 0 and owners[inner[i]] != outer[i]:
            return False
        owners[inner[i]] = outer[i]
    return True


@borrowing_kernel
def subtract_effects(values: Array, factors: Factors, effects: Array) -> None:
    """`values` and `effects` have a row for each column."""
    for j in range(len(values)):
        for i in range(values.shape[1]):
            left = values[j, i]
            for factor in factors:
                left -= effects[j, _slot(factor, i)]
            values[j, i] = left


@borrowing_kernel
def subtract_means(values: Array, starts: Array, weights: Array, means: Array) -> None:
    """Centre each column within each group. `means` is left with those of the last column."""
    for j in range(len(values)):
        for g in range(len(starts) - 1):
            total = weight = 0.0
            for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
                total += _weight(weights, i) * values[j, i]
                weight += _weight(weights, i)
            means[g] = mean = total / weight if weight else 0.0
            for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
                values[j, i] -= mean


@borrowing_kernel
def add_by_level(values: Array, weights: Array, factor: Factor, sums: Array) -> None:
    """Add DᵀW·values to `sums`, which has a row for each level."""
    for i in range(values.shape[1]):
        slot, weight = _slot(factor, i), _weight(weights, i)
        for j in range(len(values)):
            sums[slot, j] += weight * values[j, i]


@borrowing_kernel
def add_product(
    factors: Factors, starts: Array, weights: Array, vectors: Array, sums: Array
) -> None:
    """Add S·vectors to `sums`, for four vectors at once. They have a row for each level.

    That is D·vectors, less its mean in each group, summed by level. Rows in no group have no mean.
    """
    groups = len(starts) - 1
    for g in range(max(groups, 1)):
        first, end = (starts[g], starts[g + 1]) if groups else (0, len(factors[0][0]))
        mean, weight = simd.zeros(), 0.0
        if groups and end > first:
            for i in range(first, end):
                own = _weight(weights, i)
                mean, weight = simd.fused(own, _row(factors, i, vectors), mean), weight + own
            mean = mean * (1.0 / weight)
        for i in range(first, end):
            value = (_row(factors, i, vectors) - mean) * _weight(weights, i)
            for f in range(len(factors)):
                slot = _slot(factors[f], i)
                simd.put(sums, slot, 0, simd.get(sums, slot, 0) + value)


@helper
def _row(factors: Factors, i: int, vectors: Array) -> Any:
    """Row i of D·vectors."""
    total = simd.get(vectors, _slot(factors[0], i), 0)
    for f in range(1, len(factors)):
        total = total + simd.get(vectors, _slot(factors[f], i), 0)
    return total


@kernel
def find_cells(factors: Factors, starts: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Join the rows of a group that share all their levels, and drop the groups left with one.

    Returns a row of each cell, the cells' weights, and their `starts`. Only the latest cell at each
    place of a small hash table is remembered, so a few that could be joined are not.
    """
    count, latest = len(factors[0][0]), np.zeros(_PLACES, np.int64)
    rows, sums, new_starts = np.empty(count, np.uint32), np.empty(count), np.zeros_like(starts)
    cells = groups = 0
    for g in range(max(len(starts) - 1, 1)):
        first, end = (starts[g], starts[g + 1]) if len(starts) > 1 else (0, count)
        for i in range(first, end):
            place = np.uint64(0)
            for factor in factors:
                place = (place + _slot(factor, i)) % np.uint64(_PLACES)
            cell = latest[place]
            same = new_starts[groups] <= cell < cells
            for factor in factors:
                same = same and _slot(factor, rows[np.uint64(cell)]) == _slot(factor, i)
            if not same:
                latest[place], rows[cells], sums[cells] = cells, i, 0.0
                cell, cells = cells, cells + 1
            sums[np.uint64(cell)] += _weight(weights, i)
        if len(starts) > 1 and cells > new_starts[groups] + 1:
            groups += 1
            new_starts[groups] = cells
        elif len(starts) > 1:
            cells = new_starts[groups]
    return rows[:cells], sums[:cells], new_starts[: groups + 1].copy()


@borrowing_kernel
def add_scaled(a: Array, scales: Array, b: Array, out: Array) -> None:
    """out = a + scales·b, for four vectors that have a row for each level. `scales` is one row."""
    scale = simd.get(scales, 0, 0)
    for slot in range(len(out)):
        simd.put(out, slot, 0, simd.fused(scale, simd.get(b, slot, 0), simd.get(a, slot, 0)))


@borrowing_kernel
def dots(a: Array, b: Array) -> tuple[float, ...]:
    """The dot product of each of four vectors with its counterpart."""
    total = simd.zeros()
    for slot in range(len(a)):
        total = simd.fused(simd.get(a, slot, 0), simd.get(b, slot, 0), total)
    return simd.split(total)


@borrowing_kernel
def add_diagonal(factor: Factor, starts: Array, weights: Array, sums: Array) -> None:
    """Add the diagonal of S to sums[:, 0]. sums[:, 1] is scratch space, of zeros before and after.

    A level that has all of a group's rows gets exactly nothing from it.
    """
    for g in range(len(starts) - 1):
        weight = 0.0
        for i in range(starts[g], starts[g + 1]):
            sums[_slot(factor, i), 1] += _weight(weights, i)
            weight += _weight(weights, i)
        for i in range(starts[g], starts[g + 1]):
            own = sums[_slot(factor, i), 1]
            if own:
                sums[_slot(factor, i), 0] += own * (weight - own) / weight
                sums[_slot(factor, i), 1] = 0.0


@kernel
def sample_edges(
    levels: Array, starts: Array, weights: Array, size: int, draws: Array
) -> tuple[Array, Array, Array]:
    """Eliminating a group joins all its levels to one another. This gives a random tree instead.

    Its Laplacian has the same expectation (Gao, Kyng and Spielman, 2023). Each level is joined to
    a later one, chosen by weight with the next of the uniform `draws`. The heaviest comes last.
    """
    ends, strengths = np.empty((2, len(levels)), np.int32), np.empty(len(levels))
    own, met, before = np.zeros(size), np.empty(len(levels), np.int32), np.empty(len(levels) + 1)
    edges = 0
    for g in range(len(starts) - 1):
        count = heaviest = 0
        for i in range(starts[g], starts[g + 1]):
            met[count] = levels[i]
            count += int(own[levels[i]] == 0.0)
            own[levels[i]] += _weight(weights, i)
        if not count:
            continue
        for a in range(count):
            heaviest = a if own[met[a]] >= own[met[heaviest]] else heaviest
        met[heaviest], met[count - 1] = met[count - 1], met[heaviest]
        before[0] = 0.0
        for a in range(count):
            before[a + 1] = before[a] + own[met[a]]
        for a in range(count - 1):
            later = before[count] - before[a + 1]
            point, low, high = before[a + 1] + draws[edges] * later, a + 1, count - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if before[middle + 1] <= point else (low, middle)
            ends[0, edges], ends[1, edges] = min(met[a], met[low]), max(met[a], met[low])
            strengths[edges] = own[met[a]] * later / before[count]
            edges += 1
        for a in range(count):
            own[met[a]] = 0.0
    return ends[0, :edges], ends[1, :edges], strengths[:edges]


@borrowing_kernel
def join_components(lower: Array, upper: Array, parents: Array, joins: Array) -> None:
    """Mark each edge whose ends were not yet connected, by union-find on the forest `parents`."""
    for edge in range(len(joins)):
        a, b = _root(parents, lower[edge]), _root(parents, upper[edge])
        parents[max(a, b)], joins[edge] = min(a, b), a != b


@helper
def _root(parents: Array, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level

"""Robust and clustered errors with absorbed effects, with fixest's small-sample corrections."""

from functools import partial

import numpy as np

from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.estimators.absorbed.within import Within, merged
from streamreg.estimators.covariance import Filling, cluster_correction
from streamreg.estimators.task import Task
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.passes.spool import Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.terms.rows import UNWEIGHTED, Rows


def filling_within(task: Task, within: Within, terms: int) -> Filling:
    """The middle of the sandwich, in the estimate's directions. `terms` counts the effects too."""
    panel, rows = within.panel, within.panel.census.rows
    if not (clusters := panel.copy.clusters):
        squares = sum(panel.map(partial(_squares, within)))
        return Filling.robust(task, np.asarray(squares), rows, terms)

    sizes, width = [panel.copy.sizes[row] for row in clusters], within.estimate.root.shape[1]

    def add(block: Block, sums: Array) -> None:
        counted = _gradients(within, block)
        for row, start in zip(clusters, [0, *sizes], strict=False):
            panels.add_by_level(counted, UNWEIGHTED, (block.codes[row], start), sums)

    sums = panel.total(add, sum(sizes), width + 1)
    meat = sums[:, :-1].T @ sums[:, :-1]
    if len(clusters) == 2 and width:
        meat -= _by_both(within)
    counts = [int(np.count_nonzero(own)) for own in np.split(sums[:, -1], sizes[:-1])]
    for factor, levels in zip(panel.copy.absorbed, panel.census.by_level, strict=True):
        if any(_is_nested(panel, factor, cluster) for cluster in clusters):
            terms -= int(np.count_nonzero(levels)) - 1
    fewest, column = min(zip(counts, task.settings.cluster, strict=True))
    return Filling.clustered(task, meat * cluster_correction(column, fewest, rows, terms), counts)


def _gradients(within: Within, block: Block) -> Array:
    """A row for each direction, and then a row of ones, whose sums count the rows."""
    found = within.estimate
    values: Array = np.vstack([found.directions.T, found.residual]) @ within.demeaned(block)
    if len(block.weights):
        values[-1] *= block.weights
    values[:-1] *= values[-1]
    values[-1] = 1.0
    return values


def _squares(within: Within, block: Block) -> Array:
    gradients = _gradients(within, block)[:-1]
    return np.asarray(gradients @ gradients.T)


def _by_both(within: Within) -> Array:
    """Σ s·sᵀ, where s is the sum of the gradients of the rows that share both their clusters.

    Such pairs of clusters can be as many as the rows, so the rows are brought together on disk.
    """
    panel, file = within.panel, SpoolFile()
    first, second = panel.copy.clusters

    def spooled(block: Block) -> Spool:
        codes, spool = block.codes, Spool(file, seed=0)
        pairs = codes[first].astype(np.uint64) << np.uint64(32) | codes[second].astype(np.uint64)
        spool.update(Rows.of(_gradients(within, block)[:-1], codes[:0], UNWEIGHTED, pairs))
        spool.flush()
        return spool

    def squares(buckets: tuple[int, int]) -> Array:
        rows = spool.read_range(buckets, 0)
        starts = np.flatnonzero(np.diff(rows.identity, prepend=~rows.identity[:1]))
        sums = np.add.reduceat(rows.numbers.matrix, starts, axis=1)
        return np.asarray(sums @ sums.T)

    spool = merged(panel.map(spooled))
    return np.asarray(sum(panel.pool.map(squares, spool.ranges())))


def _is_nested(panel: Panel, factor: int, cluster: int) -> bool:
    owners = np.full(panel.copy.sizes[factor], -1, np.int32)
    pairs = panel.map(lambda block: (block.codes[factor], block.codes[cluster]))
    return factor == cluster or all(panels.is_nested(a, b, owners) for a, b in pairs)

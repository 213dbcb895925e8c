"""An approximate inverse of the matrix S of `graph`: its diagonal, or factors of its Laplacians.

One factor's part of S is the Laplacian of a graph, in which two levels are joined by the groups
that they share: two firms, by the workers who moved between them. Two factors give a bipartite
graph likewise. approx-chol factors each (Gao, Kyng and Spielman, 2023), and their inverses are
added up.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.terms.rows import UNWEIGHTED

Edges = tuple[Array, Array, Array]  # The lower end of each, its upper end, and its weight.

FEW_LEVELS = 100  # Such a factor costs few iterations, however it is connected.
# A graph with more edges than both of these is sampled, as factoring takes 200 bytes for each.
LEAST_EDGES, _EDGES_PER_LEVEL = 1 << 19, 6
_BATCH_EDGES = 1 << 17


class Preconditioner:
    def __init__(self, panel: Panel) -> None:
        self.factored = False
        sums = panel.total(_add_diagonal, panel.slots, 3)
        self._ungrouped, diagonal = sums[:, 2].copy(), sums[:, 0] + sums[:, 2]
        self._scales = np.divide(1.0, diagonal, out=np.zeros(panel.slots), where=diagonal > 0)
        self._parts: list[tuple[Any, Array, Array]] = []  # A factorization, its slots and signs.

    def __call__(self, vectors: Array) -> Array:
        result: Array = vectors * self._scales[:, None]
        for factor, slots, signs in self._parts:
            for vector, own in zip(vectors.T, result.T, strict=True):
                if vector.any():
                    own[slots] += signs * factor.solve(signs * vector[slots])
        return result

    def factor(self, panel: Panel) -> None:
        """From the same panel as before, or from its cells."""
        self.factored = True
        spans = {row: np.r_[span] for row, span in panel.spans.items()}
        large = {row: slots for row, slots in spans.items() if len(slots) > FEW_LEVELS}
        for row, slots in large.items():
            edges = partial(_through_groups, row, len(slots))
            factor = _factorize(panel, edges, self._ungrouped[slots])
            self._parts.append((factor, slots, np.ones(len(slots))))
            self._scales[slots] = 0.0
        for (one, its), (other, theirs) in combinations(large.items(), 2):
            signs = np.repeat([1.0, -1.0], [len(its), len(theirs)])
            factor = _factorize(panel, partial(_between, one, other, len(its)), 0 * signs)
            self._parts.append((factor, np.append(its, theirs), signs))


def _add_diagonal(block: Block, sums: Array) -> None:
    """Rows in groups add to sums[:, 0], with scratch space beside it, and others to sums[:, 2]."""
    for factor in block.factors:
        if block.groups:
            panels.add_diagonal(factor, block.starts, block.weights, sums)
        else:
            third = np.outer([0.0, 0.0, 1.0], np.ones(len(block)))
            panels.add_by_level(third, block.weights, factor, sums)


def _through_groups(row: int, size: int, block: Block) -> Edges:
    draws = np.random.default_rng(block.first).random(len(block))
    return panels.sample_edges(block.codes[row], block.starts, block.weights, size, draws)


def _between(one: int, other: int, size: int, block: Block) -> Edges:
    codes, weights = block.codes, block.weights
    return codes[one], codes[other] + size, weights if len(weights) else np.ones(len(block))


def _factorize(panel: Panel, edges_of: Callable[[Block], Edges], diagonal: Array) -> Any:
    """The approximate Cholesky factor of the Laplacian of all the edges, plus a diagonal."""
    import approx_chol  # Most graphs do without it.

    size = len(diagonal)
    most = max(LEAST_EDGES, _EDGES_PER_LEVEL * size)
    if (graph := _summed(panel.map(edges_of), size, most)) is None:
        graph = _summed(_sampled(panel, edges_of, size, most), size, math.inf)
    graph = graph + graph.T
    laplacian = scipy.sparse.diags_array(graph.sum(axis=1) + diagonal, format="csr") - graph
    del graph
    return approx_chol.factorize(laplacian, approx_chol.Config(split=2))


def _summed(parts: Iterable[Edges], size: int, most: float) -> Any:
    """A sparse matrix of the edges' weights; or None, as soon as it has more than `most`."""
    graph = scipy.sparse.csr_array((size, size))
    for lower, upper, weights in _batches(parts, max(size, _BATCH_EDGES)):
        graph += scipy.sparse.csr_array((weights, (lower, upper)), (size, size))
        if graph.nnz > most:
            return None
    return graph


def _batches(parts: Iterable[Edges], least: int) -> Iterator[Iterable[Array]]:
    """Adding to a sparse matrix copies it all, so small parts are joined first."""
    batch = list[Edges]()
    for part in parts:
        if sum(len(weights) for *_, weights in batch) >= least:
            yield map(np.concatenate, zip(*batch, strict=True))
            batch = []
        batch.append(part)
    yield map(np.concatenate, zip(*batch, strict=True))


def _sampled(
    panel: Panel, edges_of: Callable[[Block], Edges], size: int, wanted: int
) -> Iterator[Edges]:
    """A spanning forest, so that all levels stay connected, and about `wanted` other edges.

    An edge's chance grows with its share of its ends' weight, and if kept it stands for the rest.
    """

    def add_degrees(block: Block, sums: Array) -> None:
        *ends, weights = edges_of(block)
        for end in ends:
            panels.add_by_level(weights[None], UNWEIGHTED, (end, 0), sums)

    def with_chances(block: Block) -> tuple[Edges, Array]:
        lower, upper, weights = edges = edges_of(block)
        return edges, np.minimum(1.0, weights * (rates.take(lower) + rates.take(upper)))

    degrees = panel.total(add_degrees, size, 1)[:, 0]
    rates = np.divide(wanted / size, degrees, out=np.zeros(size), where=degrees > 0)
    parents, random = np.arange(size, dtype=np.int32), np.random.default_rng(size)
    for (lower, upper, weights), chances in panel.map(with_chances):
        panels.join_components(lower, upper, parents, joins := np.empty(len(weights), bool))
        chances[joins] = 1.0
        kept = np.flatnonzero(random.random(len(weights)) < chances)
        yield lower[kept], upper[kept], weights[kept] / chances[kept]

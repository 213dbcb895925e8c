"""An approximate inverse of the matrix S of `graph`: its diagonal, or factors of its Laplacians.

One factor's part of S is the Laplacian of a graph, in which two levels are joined by the groups
that they share: two firms, by the workers who moved between them. Two factors give a bipartite
graph likewise. approx-chol factors each (Gao, Kyng and Spielman, 2023), and their inverses are
added up.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array

Edges = tuple[Array, Array, Array]  # The lower end of each, its upper end, and its weight.

FEW_LEVELS = 100  # Such a factor costs few iterations, however it is connected.
LEAST_EDGES, _EDGES_PER_LEVEL = 1 << 20, 4  # A graph with more than both is thinned.


class Preconditioner:
    def __init__(self, panel: Panel, factored: bool) -> None:
        self._panel, self.factored = panel, False
        sums = panel.total(_add_diagonal, panel.slots, 3)
        self._ungrouped, diagonal = sums[:, 2], sums[:, 0] + sums[:, 2]
        self._scales = np.divide(1.0, diagonal, out=np.zeros(panel.slots), where=diagonal > 0)
        self._parts: list[tuple[Any, Array, Array]] = []  # A factorization, its slots and signs.
        if factored:
            self.factor()

    def __call__(self, vectors: Array) -> Array:
        result: Array = vectors * self._scales[:, None]
        for factor, slots, signs in self._parts:
            for vector, own in zip(vectors.T, result.T, strict=True):
                if vector.any():
                    own[slots] += signs * factor.solve(signs * vector[slots])
        return result

    def factor(self) -> None:
        panel, self.factored = self._panel, True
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
    """The first two columns are the kernel's, and the third is for rows in no group."""
    for factor in block.factors:
        if block.groups:
            panels.add_diagonal(factor, block.starts, block.weights, sums)
        else:
            third = np.outer([0.0, 0.0, 1.0], np.ones(len(block.rows)))
            panels.add_by_level(third, block.weights, factor, sums)


def _through_groups(row: int, size: int, block: Block) -> Edges:
    draws = np.random.default_rng(block.first).random(len(block.rows))
    return panels.sample_edges(block.rows.codes[row], block.starts, block.weights, size, draws)


def _between(one: int, other: int, size: int, block: Block) -> Edges:
    codes, weights = block.rows.codes, block.weights
    return codes[one], codes[other] + size, weights if len(weights) else np.ones(len(block.rows))


def _factorize(panel: Panel, edges_of: Callable[[Block], Edges], diagonal: Array) -> Any:
    """Of the Laplacian of all the blocks' edges, plus a diagonal."""
    import approx_chol  # Most graphs do without it.

    size = len(diagonal)
    most = max(LEAST_EDGES, _EDGES_PER_LEVEL * size)

    def graph_of(block: Block) -> Any:
        lower, upper, weights = edges_of(block)
        return scipy.sparse.csr_array((weights, (lower, upper)), (size, size))

    graph = scipy.sparse.csr_array((size, size))
    for part in panel.map(graph_of):
        if (graph := graph + part).nnz > most:
            graph = _thinned(graph, most // 2)
    graph = graph + graph.T
    laplacian = scipy.sparse.diags_array(graph.sum(axis=1) + diagonal, format="csr") - graph
    return approx_chol.factorize(laplacian, approx_chol.Config(split=2))


def _thinned(graph: Any, wanted: int) -> Any:
    """A graph like this one with about `wanted` edges, which keeps all that are connected so.

    An edge's chance grows with its share of its ends' weight, and if kept it stands for the rest.
    """
    degree = graph.sum(axis=0) + graph.sum(axis=1)
    forest = -scipy.sparse.csgraph.minimum_spanning_tree(-graph)
    rest = (graph - forest).tocoo()
    share = rest.data * (1 / degree[rest.row] + 1 / degree[rest.col])
    chance = np.minimum(1.0, share * (wanted / share.sum()))
    kept = np.random.default_rng(rest.nnz).random(rest.nnz) < chance
    edges = rest.data[kept] / chance[kept], (rest.row[kept], rest.col[kept])
    return forest + scipy.sparse.csr_array(edges, graph.shape)

"""Piecewise cubics at many points."""

import numpy as np

from streamreg.kernels.compiler import Array, kernel
from streamreg.kernels.terms import TILE


@kernel
def count_below(edges: Array, x: Array, counts: Array) -> None:
    """How many edges each x has reached. On a few edges, this is far faster than a search."""
    for start in range(0, len(x), TILE):
        some, reached = x[start : start + TILE], counts[start : start + TILE]
        reached[:] = 0
        for edge in edges:
            for i in range(len(some)):
                reached[i] += some[i] >= edge


@kernel
def evaluate(knots: Array, pieces: Array, x: Array, out: Array) -> None:
    """out[j, i] is cubic j at x[i]; `Spline.pieces` has the layout. An infinite x stays so."""
    piece, distance = np.empty(TILE, np.uint32), np.empty(TILE)
    for start in range(0, len(x), TILE):
        some = x[start : start + TILE]
        count_below(knots, some, piece[: len(some)])
        for i in range(len(some)):
            distance[i] = some[i] - knots[max(int(piece[i]) - 1, 0)]
        for j in range(len(out)):
            values = out[j, start:]
            for i in range(len(some)):
                p, t = piece[i], distance[i]
                cubic = pieces[p, 1, j] + t * (pieces[p, 2, j] + t * pieces[p, 3, j])
                values[i] = t if np.isinf(t) else pieces[p, 0, j] + t * cubic

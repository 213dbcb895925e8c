"""XᵀX, Xᵀy and yᵀy in a shifted basis, with categories as counts and per-level sums."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from streamreg.kernels import entries
from streamreg.kernels import gram as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import add_matrix
from streamreg.kernels.terms import Basis, expand, expand_precisely
from streamreg.passes.accumulators.base import Accumulator, grown, renumbered
from streamreg.terms.change_of_basis import ChangeOfBasis, column_sums, difference
from streamreg.terms.design import Block, Design
from streamreg.terms.numbers import Numbers, allocate
from streamreg.terms.rows import UNWEIGHTED, Rows

# The error of an entry, as a share of the product of its two terms' norms. Totals are always
# double-double, so it comes from a tile's short sums and does not grow with the rows.
FAST_ERROR = 2.0**-51
PRECISE_ERROR = 2.0**-93

_BLAS_WIDTH = 100  # From this many dense terms on, BLAS beats our own kernel.
_BLAS_ROWS = 2048
_SHIFT_ROWS = 63


class _Preview(NamedTuple):
    """The dense products of a chunk, from before it was known to have no gaps."""

    numbers: Numbers
    weights: Array
    shift: Array
    products: Array


class Gram(Accumulator):
    """Weighted sums of products of the terms. Every array is double-double.

    dense[a, b] is for two dense terms, sums[k][level, b] for a level of block k and a dense term,
    and cross[i][level, level] for the i-th of the design's pairs of blocks.
    Without a `shift`, it takes one from the first rows that it sees.

    If it is `rough`, the weights of pairs of levels are summed in plain float64, which is three
    times as fast. That leaves too few digits to decide a rank, but enough for a Hessian.
    """

    saved = ("shift", "error", "dense", "sums", "cross")

    def __init__(
        self, design: Design, precise: bool = False, shift: Array | None = None, rough: bool = False
    ) -> None:
        self.design, self._rough = design, rough
        self.error = PRECISE_ERROR if precise else FAST_ERROR
        self.shift = np.empty(0) if shift is None else shift
        self.dense = np.zeros((2, design.width, design.width))
        self.sums = [np.zeros((2, 0, design.width)) for _ in design.blocks]
        self.cross = [np.zeros((2, 0, 0)) for _ in self.design.pairs]
        self._preview: _Preview | None = None

    @property
    def weight(self) -> float:
        return float(self.dense[0, 0, 0])

    def level_weights(self) -> Array:
        """The weight of each level, block after block."""
        return np.concatenate(
            [[], *(self.weights_of(block.factor) for block in self.design.blocks)]
        )

    def weights_of(self, factor: int) -> Array:
        weights: Array = self.sums[self.design.blocks.index(Block(factor, 0))][0, :, 0]
        return weights

    def preview(self, numbers: Numbers, weights: Array) -> None:
        is_tiled = self.error == FAST_ERROR and self.design.width < _BLAS_WIDTH
        if is_tiled and not numbers.is_described(weights):
            shift = self._shift_for(numbers)
            products = numbers.products(weights, self.design.basis(shift))
            self._preview = _Preview(numbers, weights, shift, products)

    def update(self, rows: Rows) -> None:
        preview, self._preview = self._preview, None
        if not len(rows):
            return
        if preview and preview.numbers is rows.numbers and preview.weights is rows.weights:
            self.shift = preview.shift
            add_matrix(self.dense, preview.products, 1.0, 0.0)
        else:
            self.shift = self._shift_for(rows.numbers)
            self._add_dense(rows.numbers, rows.weights)
        if self.design.first_bag:
            self._add_levels(rows)
        if rows.bags:
            self._add_bags(rows)

    def _shift_for(self, numbers: Numbers) -> Array:
        if len(self.shift):
            return self.shift
        return _round_median(numbers.at(np.arange(min(numbers.rows, _SHIFT_ROWS))))

    def _add_dense(self, numbers: Numbers, weights: Array) -> None:
        basis = self.design.basis(self.shift)
        if self.error == PRECISE_ERROR:
            kernels.add_products_precisely(numbers.view, weights, basis, self.dense)
        elif self.design.width < _BLAS_WIDTH:
            add_matrix(self.dense, numbers.products(weights, basis), 1.0, 0.0)
        else:
            self._add_by_blas(numbers, np.sqrt(weights), basis)

    def _add_by_blas(self, numbers: Numbers, lead: Array, basis: Basis) -> None:
        band = math.ceil(numbers.rows / max(1, round(numbers.rows / _BLAS_ROWS)))
        width = self.design.width
        tile, products = allocate(width, band), allocate(width, width)
        for start in range(0, numbers.rows, band):
            terms = tile[:, : expand(numbers.view, lead, basis, start, tile)]
            with np.errstate(over="ignore", invalid="ignore"):  # Reported after the pass.
                kernels.add_sums(self.dense, np.matmul(terms, terms.T, out=products))

    def _add_levels(self, rows: Rows) -> None:
        design, numbers, basis = self.design, rows.numbers.view, self.design.basis(self.shift)
        self.reserve(sizes := (rows.codes.max(axis=1) + 1).tolist() + [0] * len(rows.bags))
        starts = np.subtract(design.offsets(sizes), design.width)
        new = np.zeros((2, starts[-1], design.width))
        blocks = design.block_table(sizes)[: len(design.blocks) - len(rows.bags)]
        if self.error == PRECISE_ERROR:
            kernels.sum_by_level_precisely(numbers, rows.weights, basis, rows.codes, blocks, new)
        else:
            kernels.sum_by_level(numbers, np.sqrt(rows.weights), basis, rows.codes, blocks, new)
        for sums, (start, end) in zip(self.sums, pairwise(starts), strict=True):
            add_matrix(sums, new[:, start:end].copy(), 1.0, 0.0)
        for pair, cross in zip(design.pairs, self.cross, strict=True):
            both = [design.blocks[k] for k in pair]
            if both[1] in design.bag_blocks:
                continue
            columns = np.array(
                [j for block in both for j in design.monomials[block.multiplier]], int
            )
            a, b = (rows.codes[block.factor] for block in both)
            if len(columns) or (len(rows.weights) and not self._rough):
                kernels.add_cross_sums(numbers, rows.weights, self.shift, columns, a, b, cross)
            else:
                kernels.add_cross_weights(rows.weights, a, b, cross[0])

    def _add_bags(self, rows: Rows) -> None:
        design, basis = self.design, self.design.basis(self.shift)
        sizes = design.sizes([range(bag.codes.max(initial=-1) + 1) for bag in rows.bags])
        self.reserve([0] * design.first_bag + sizes)
        for bag, sums in zip(rows.bags, self.sums[-len(rows.bags) :], strict=True):
            entries.add_dense_products(bag.sparse, rows.numbers.view, rows.weights, basis, sums)
        blocks = [self._as_entries(rows, block) for block in design.blocks]
        for (a, b), cross in zip(design.pairs, self.cross, strict=True):
            if design.blocks[b] in design.bag_blocks:
                for part in blocks[a]:
                    entries.add_sparse_products(part, blocks[b][0], rows.full_weights, cross)

    def _as_entries(self, rows: Rows, block: Block) -> list[entries.Sparse]:
        """Sparse rows that add up to a block's terms. An exact shifted multiplier takes two."""
        if block in self.design.bag_blocks:
            return [rows.bags[block.factor - self.design.first_bag].sparse]
        parts = np.ones((1, len(rows)))
        if block.multiplier:
            terms, basis = (
                np.empty((2, self.design.width, len(rows))),
                self.design.basis(self.shift),
            )
            expand_precisely(rows.numbers.view, UNWEIGHTED, basis, 0, terms)
            parts = terms[:, block.multiplier]
        return [(np.arange(len(rows) + 1), rows.codes[block.factor], p.copy()) for p in parts]

    def merge(self, other: Self) -> None:
        if not other.weight:
            return
        self.error = max(self.error, other.error) if self.weight else other.error
        if not self.weight:
            self.shift = other.shift
        other.rebase(self.shift)
        self.sums = [grown(a, b.shape[1]) for a, b in zip(self.sums, other.sums, strict=True)]
        self.cross = [grown(a, *b.shape[1:]) for a, b in zip(self.cross, other.cross, strict=True)]
        for total, part in zip(self.arrays, other.arrays, strict=True):
            add_matrix(total, part, 1.0, 0.0)

    @property
    def arrays(self) -> list[Array]:
        return [self.dense, *self.sums, *self.cross]

    def reserve(self, sizes: Sequence[int]) -> None:
        """Make room for this many levels of each factor."""
        size = [sizes[block.factor] for block in self.design.blocks]
        self.sums = [grown(sums, size[k]) for k, sums in enumerate(self.sums)]
        pairs = zip(self.design.pairs, self.cross, strict=True)
        self.cross = [grown(cross, size[a], size[b]) for (a, b), cross in pairs]

    def recode(self, maps: Sequence[Array]) -> None:
        if not maps:  # Hashed terms keep their slots.
            return
        to = [maps[block.factor] for block in self.design.blocks]
        self.sums = [renumbered(sums, to[k]) for k, sums in enumerate(self.sums)]
        pairs = zip(self.design.pairs, self.cross, strict=True)
        self.cross = [renumbered(renumbered(cross, to[a]), to[b], 2) for (a, b), cross in pairs]

    def rebase(self, shift: Array) -> None:
        """Express the same sums about another shift."""
        if not self.weight or np.array_equal(shift, self.shift):
            self.shift = shift
            return
        shear = ChangeOfBasis.between(self.design.steps(), self.shift, shift)
        shear.convert_products(self.dense)
        for sums in self.sums:
            shear.convert_columns(sums)
        moves = difference(self.shift, shift)
        cross = dict(zip(self.design.pairs, self.cross, strict=True))
        for k, divisor, column in self.design.block_steps:
            move = moves[:, column]  # (x − new)·level = (x − old)·level + (old − new)·level
            add_matrix(self.sums[k], self.sums[divisor], *move)
            for a, b in (pair for pair in self.design.pairs if k in pair):
                add_matrix(cross[a, b], cross[(divisor, b) if a == k else (a, divisor)], *move)
        self.shift = shift

    def matrix(self) -> Array:
        """All the sums as one symmetric matrix, in the order of the basis."""
        blocks, width = self.design.blocks, self.design.width
        starts = np.cumsum([width, *(sums.shape[1] for sums in self.sums)])
        spans = [slice(start, end) for start, end in pairwise(starts)]
        full = np.zeros((2, starts[-1], starts[-1]))
        full[:, :width, :width] = self.dense
        if self.design.first_bag:
            # A reference level's sums are the total less the other levels', so the total is
            # taken from the levels too: their sums are compensated, and the two then agree.
            full[:, 0, :width] = full[:, :width, 0] = column_sums(self.sums[0])
        for k, (span, sums) in enumerate(zip(spans, self.sums, strict=True)):
            full[:, span, :width], full[:, :width, span] = sums, sums.transpose(0, 2, 1)
            level = np.arange(sums.shape[1])
            for other, start in zip(blocks, starts, strict=False):
                if other.factor == blocks[k].factor < self.design.first_bag:
                    full[:, span.start + level, start + level] = sums[:, :, other.multiplier]
        for (a, b), cross in zip(self.design.pairs, self.cross, strict=True):
            full[:, spans[a], spans[b]] = cross
            full[:, spans[b], spans[a]] = cross.transpose(0, 2, 1)
        return full

    @classmethod
    def from_matrix(
        cls, design: Design, sizes: Sequence[int], shift: Array, full: Array, error: float
    ) -> Self:
        gram = cls(design, shift=shift)
        starts = design.offsets(sizes)
        spans = [slice(start, end) for start, end in pairwise(starts)]
        gram.error, gram.dense = error, full[:, : design.width, : design.width].copy()
        gram.sums = [full[:, span, : design.width].copy() for span in spans]
        gram.cross = [full[:, spans[a], spans[b]].copy() for a, b in design.pairs]
        return gram

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.restore(copy.deepcopy(self.state()))
        return twin


def _round_median(numbers: Numbers) -> Array:
    """A round value near each column's median.

    Less it, a constant is exactly zero and whole numbers stay whole. A model file shows it, so it
    is rounded to an eighth or so of the interquartile range, and is no row's own value.
    """
    ordered = np.sort(numbers.matrix)
    low, median, high = (ordered[:, numbers.rows * quarter // 4] for quarter in (1, 2, 3))
    with np.errstate(all="ignore"):
        step = 2.0 ** np.floor(np.log2((high - low) / 8))
        rounded = np.round(median / step) * step
    return np.where(np.isfinite(rounded), rounded, median)

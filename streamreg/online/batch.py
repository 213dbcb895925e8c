"""Encoded rows as the online kernel takes them. Every record stays, as each is owed an answer."""

from typing import Literal

import numpy as np

from streamreg.kernels.columns import gather_rows
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.online.state import State
from streamreg.sources.base import Chunk
from streamreg.terms.encoder import Encoder
from streamreg.terms.numbers import allocate

Purpose = Literal["learn", "predict", "either"]  # "either" learns from records with a target.


class Batch:
    """`records` is as in `kernels.online.layout`. The learner fills in its codes and classes.

    Making one changes nothing in the learner, so it may be done on any thread.
    """

    def __init__(self, encoder: Encoder, chunk: Chunk, purpose: Purpose, state: State) -> None:
        self.encoder, self.marked = encoder, encoder.mark(chunk)
        rows, self.marks = self.marked.rows, self.marked.marks
        self.rows = rows  # Kept alive, as `records` will hold the addresses of their bags.
        recipe, count = encoder.design.recipe, len(rows.numbers)
        self.records = records = allocate(len(rows), state.record_size)
        records[:, 0], records[:, count + 1 : state.inputs] = 1.0, 0.0
        gather_rows(rows.numbers.view, records, 1)
        self.y, self.weights = records[:, count], records[:, state.inputs + at.WEIGHT]
        self.codes = records[:, state.codes]

        gaps = self.marks.gaps
        self.unlabelled = self.marks.lacking([recipe.target])
        self.y[self.unlabelled] = 0.0
        weights = np.full(len(rows), at.PREDICT) if purpose == "predict" else rows.full_weights
        if purpose == "either" and self.unlabelled.any():  # These need no weight either.
            del gaps[recipe.target]
            weights = np.where(self.unlabelled, at.PREDICT, weights)
            if recipe.weights in gaps:
                self.marks.mark_gaps(recipe.weights, gaps.pop(recipe.weights) & ~self.unlabelled)
        if recipe.weights:
            wrong = ((weights < at.LIGHTEST) & (weights != 0)) | (weights > at.HEAVIEST)
            reason = f"is not allowed; a weight is zero, or from {at.LIGHTEST:g} to {at.HEAVIEST:g}"
            self.marks.refuse(recipe.weights, wrong, reason, weights)
        self.weights[:] = np.where(self.marks.lacking(gaps), at.SKIP, weights) if gaps else weights
        self._refuse_out_of_range(state.limit)
        if recipe.fill is not None and not state.rows:
            self._skip_until_complete()

    @property
    def skipped(self) -> Array:
        return np.flatnonzero(self.weights == at.SKIP)

    def skip(self, name: str, missing: Array) -> None:
        self.marks.mark_gaps(name, missing)
        self.weights[missing] = at.SKIP

    def _refuse_out_of_range(self, limit: float) -> None:
        rows, recipe = self.marked.rows, self.encoder.design.recipe
        if not len(rows):
            return
        _, squares, low, high, _ = rows.numbers.describe(rows.weights)
        names, reason = [*recipe.numbers, recipe.target], f"is out of range; the limit is {limit:g}"
        for j in np.flatnonzero(~((np.maximum(-low, high) <= limit) & np.isfinite(squares))):
            values = self.records[:, 1 + j]
            beyond = (np.abs(values) > limit) & (self.weights != at.SKIP)
            self.marks.refuse(names[j], beyond, reason, values)

    def _skip_until_complete(self) -> None:
        """A gap is filled with the mean so far, so there must be a complete record before it."""
        names = self.encoder.design.recipe.numbers
        gaps = np.isnan(self.records[:, 1 : 1 + len(names)])
        complete = np.append(~gaps.any(axis=1) & (self.weights > 0), True)
        gaps[complete.argmax() :] = False
        for name, missing in zip(names, gaps.T, strict=True):
            self.skip(name, missing)

"""Encoded rows as the online kernel takes them. Bad ones stay too, as each line gets an answer."""

from typing import Literal

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.records import fill_records
from streamreg.online.learner.state import State
from streamreg.sources.base import Chunk
from streamreg.terms.encoder import OFFSET, Encoder

Purpose = Literal["learn", "predict", "either"]  # "either" learns from records with a target.


class Batch:
    """`records` is as in `kernels.online.layout`. The learner fills in its codes and classes.

    Making one changes nothing in the learner, so any thread may do it. Before it is run, the caller
    may set the rows' `times`, and give a late label's row the score that was served for it, by
    `recall` or `link`. After the run it has the rows' `scores`, and the `costs` of those learned.

    A multinomial learner's `scores` are a matrix: its probabilities, by the classes' arrival.
    """

    def __init__(self, encoder: Encoder, chunk: Chunk, purpose: Purpose, state: State) -> None:
        self.encoder, self.marked = encoder, encoder.mark(chunk)
        rows, self.marks = self.marked.rows, self.marked.marks
        self.rows = rows  # Kept alive, as `records` will hold the addresses of their bags.
        recipe, count = encoder.design.recipe, len(rows.numbers)
        self.records = records = np.empty((len(rows), state.record_size))
        fill_records(rows.numbers.view, state.blank_record(), records)
        self.y = records[:, count]
        self._fields = fields = records[:, state.inputs :].T
        self.weights, self.times = fields[at.WEIGHT], fields[at.TIME]
        self.served = fields[at.SERVED]
        self.scores, self.costs = fields[at.SCORE], fields[at.ROW_COST]
        self._recalled = np.empty(0, int), np.empty((0, 0))

        gaps = self.marks.gaps
        self.unlabelled = self.marks.lacking([recipe.target])
        self.y[self.unlabelled] = 0.0
        weights = np.full(len(rows), at.PREDICT) if purpose == "predict" else rows.full_weights
        if purpose == "either" and self.unlabelled.any():  # Such rows need no target and no weight.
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
        self._added: Array | float = 0.0  # An offset that the kernel's predictions lack.
        if len(rows.offset):
            self._take_offset(rows.offset, state)
        if recipe.fill is not None and not state.rows:
            self._skip_until_complete()

    @property
    def skipped(self) -> Array:
        return np.flatnonzero(self.weights == at.SKIP)

    @property
    def predictions(self) -> Array:
        predictions: Array = self._fields[at.PREDICTION] + self._added
        return predictions

    def link(self, served_rows: Array, label_rows: Array) -> None:
        """Judge each label's row by the score that an earlier row of this batch will get."""
        self._fields[at.LABEL_ROW, served_rows] = np.subtract(label_rows, served_rows)

    def recall(self, rows: Array, scores: Array) -> None:
        """Judge these rows by `scores` from earlier batches, which has a row for each.

        A multinomial learner's may be padded with NaN.
        """
        self.served[rows], self._recalled = np.nan_to_num(scores[:, 0]), (rows, scores)

    def make_room(self, classes: int) -> None:
        """Make `scores` a matrix, for a multinomial learner with this many classes."""
        self.scores = np.full((len(self.records), classes), np.nan)
        rows, scores = self._recalled
        self.scores[rows, : scores.shape[1]] = scores[:, :classes]

    def skip(self, name: str, missing: Array) -> None:
        self.marks.mark_gaps(name, missing)
        self.weights[missing] = at.SKIP

    def _take_offset(self, offset: Array, state: State) -> None:
        """With the identity link, the kernel learns what the offset leaves of the target."""
        if state.family.score_name is None:
            self.y -= offset
            self._added, limit, sizes = offset, state.limit, np.abs(self.y)
        else:
            self._fields[at.OFFSET] = offset
            limit, sizes = state.array[at.SETUP, at.LARGEST_SCORE], np.abs(offset)
        reason = f"is out of range; the limit is {limit:g}"
        self.marks.refuse(OFFSET, (sizes > limit) & (self.weights != at.SKIP), reason, offset)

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

"""A sample of the rows that all the fits share, with no more of each than the plots show.

A large pass admits several times the rows that it ends with. Whole rows of 21 columns would
cost more than scoring all the data.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison.joint_encoder import JointEncoder, Split
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.terms.rows import Rows

SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 16 << 20


class Points(NamedTuple):
    """What the plots of one fit show.

    Of many classes, they show the likeliest: its probability, and 1 where it is the actual class.
    """

    predicted: Array
    actual: Array
    weights: Array
    features: dict[str, Array]  # The main ones: numbers, or a category's codes.
    time: dict[str, Array]  # The data's first column of dates, if it has one.
    identity: Array  # It rises in the order of the rows.


class PointSample(Sample):
    """Its rows' numbers are each fit's score, then each group's main features, then the target."""

    def __init__(self, encoder: JointEncoder, lottery: Lottery) -> None:
        super().__init__(lottery)
        self._encoder = encoder

    def add(self, split: Split, hopefuls: Array, scores: Mapping[int, Array]) -> None:
        """`scores` are each fit's, on the `hopefuls` only."""
        encoder, rows = self._encoder, split.shared[0].at(hopefuls)
        columns = [scores[at] for at in range(encoder.size)]
        for at in (at for at, score in scores.items() if score.ndim > 1):
            # One number stands for them all: the top probability, negative if its class is wrong.
            top = encoder.predictors[at].loss.respond(scores[at]).max(axis=0)
            columns[at] = np.where(scores[at].argmax(axis=0) == rows.y, top, -top)
        for read in split.features:
            columns += read(hopefuls)
        self.update(
            Rows.of(np.array([*columns, rows.y]), rows.codes[:0], rows.weights, rows.identity)
        )

    def points(self, at: int) -> Points:
        """A fit's, weighted so that a sum over them estimates the sum over all rows."""
        rows, predictor = self._sampled, self._encoder.predictors[at]
        score, columns = rows.numbers[at], self._columns(at)
        if predictor.loss.per_class:
            predicted, actual = np.abs(score), 1.0 * (score > 0)
        else:
            predicted, actual = predictor.loss.respond(score), rows.y
        features = {name: columns[name] for name in predictor.recipe.columns if name in columns}
        time = {name: columns[name] for name in columns if name == self._encoder.time}
        return Points(predicted, actual, rows.full_weights, features, time, rows.identity)

    def _columns(self, at: int) -> dict[str, Array]:
        """Those of a fit's group."""
        encoder = self._encoder
        columns = self._sampled.numbers.matrix[encoder.size : -1]
        owners = [
            (at in group.members, name)
            for group, features in zip(encoder.groups, encoder.features, strict=True)
            for name in features.places
        ]
        return {name: values for (own, name), values in zip(owners, columns, strict=False) if own}

    @cached_property
    def _sampled(self) -> Rows:
        return self.rows()


def lottery_for(encoder: JointEncoder) -> Lottery:
    words = encoder.size + sum(len(features.places) for features in encoder.features) + 4
    return Lottery(min(SAMPLE_ROWS, _SAMPLE_BYTES // (8 * words)), 0)

"""A sample of the rows that all the fits share, with no more of each than the plots show.

A large pass admits several times the rows that it ends with. Whole rows of 21 columns would
cost more than scoring all the data.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison.joint_encoder import JointEncoder
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.terms.rows import Rows

SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 16 << 20


class Points(NamedTuple):
    """What the plots of one fit show."""

    score: Array
    y: Array
    weights: Array
    feature: Array | None  # If the fit has one number and nothing else.


class PointSample(Sample):
    """Its rows' numbers are each fit's score, then the lone features, then the target."""

    def __init__(self, encoder: JointEncoder, lottery: Lottery) -> None:
        super().__init__(lottery)
        self._encoder = encoder

    def add(self, shared: list[Rows], hopefuls: Array, scores: Mapping[int, Array]) -> None:
        """`scores` are each fit's, on the `hopefuls` only."""
        columns = [scores[at] for at in range(self._encoder.size)]
        for group, own in zip(self._encoder.groups, shared, strict=True):
            columns += [own.numbers[at].take(hopefuls) for at in group.lone_features.values()]
        rows = shared[0].at(hopefuls)
        self.update(
            Rows.of(np.array([*columns, rows.y]), rows.codes[:0], rows.weights, rows.identity)
        )

    def points(self, at: int) -> Points:
        """A fit's, weighted so that a sum over them estimates the sum over all rows."""
        rows, lone = self._sampled, _with_lone_features(self._encoder)
        feature = rows.numbers[self._encoder.size + lone.index(at)] if at in lone else None
        return Points(rows.numbers[at], rows.y, rows.full_weights, feature)

    @cached_property
    def _sampled(self) -> Rows:
        return self.rows()


def lottery_for(encoder: JointEncoder) -> Lottery:
    words = encoder.size + len(_with_lone_features(encoder)) + 4
    return Lottery(min(SAMPLE_ROWS, _SAMPLE_BYTES // (8 * words)), 0)


def _with_lone_features(encoder: JointEncoder) -> list[int]:
    return [at for group in encoder.groups for at in group.lone_features]

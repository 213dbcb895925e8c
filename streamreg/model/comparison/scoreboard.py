"""Each fit's metrics on the shared rows and on its own, and a sample of the shared ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

from streamreg.errors import DataError
from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.model.comparison.features import time_column
from streamreg.model.comparison.groups import Candidate
from streamreg.model.comparison.joint_encoder import JointEncoder, Split
from streamreg.model.comparison.points import PointSample, lottery_for
from streamreg.model.scoring import scorer
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.histogram import BINS
from streamreg.passes.accumulators.metrics import Errors, Metrics, target_moments
from streamreg.passes.accumulators.sample import Lottery
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.sources.base import Source
from streamreg.terms.classes import score_count
from streamreg.terms.encoder import Part
from streamreg.terms.rows import Rows

_ALL_BINS, _FEWEST_BINS = 1 << 19, 1 << 13  # In all the fits' histograms of scores, and in one.


class Scoring(NamedTuple):
    loss: Family
    score: Callable[[Rows], Array]


class Scoreboard(Accumulator):
    """Fits are known by their position. What the shared rows have in common is summed once."""

    def __init__(
        self, encoder: JointEncoder, scorings: Sequence[Scoring], lottery: Lottery
    ) -> None:
        self._encoder, self._scorings = encoder, scorings
        bins = min(BINS, max(_FEWEST_BINS, _ALL_BINS // len(scorings)))
        self._errors = [Errors(scoring.loss, bins=bins) for scoring in scorings]
        self._rest: dict[int, Metrics] = {}
        self._tally = Tally()
        # One for each group of fits, as R² is measured on what their offset leaves.
        self._targets = [target_moments(scorings[one.members[0]].loss) for one in encoder.groups]
        self.sample = PointSample(encoder, lottery)

    @property
    def rows(self) -> int:
        """How many rows every fit could score."""
        return self._tally.rows

    @property
    def weighs_alike(self) -> bool:
        return self._encoder.weighs_alike

    def shared(self, at: int) -> Metrics:
        """A fit's metrics on the rows that every fit could score."""
        metrics = Metrics(*self._scorings[at])
        pairs = zip(self._encoder.groups, self._targets, strict=True)
        metrics.tally.merge(self._tally)
        metrics.target.merge(next(target for group, target in pairs if at in group.members))
        metrics.errors.merge(self._errors[at])
        return metrics

    def own(self, at: int) -> Metrics:
        """The metrics that a fit would have got alone."""
        metrics = self.shared(at) if self.weighs_alike else Metrics(*self._scorings[at])
        if at in self._rest:
            metrics.merge(self._rest[at])
        return metrics

    def update(self, split: Split) -> None:  # type: ignore[override]
        for at, rest in split.rest.items():
            self._rest_of(at).update(rest)
        if not len(rows := split.shared[0]):
            return
        self._tally.update(rows)
        for target, own in zip(self._targets, split.shared, strict=True):
            target.update(own)
        y, weights = rows.y, rows.weights
        hopefuls, sampled = self.sample.hopefuls(rows), {}
        for at, score in self._encoder.scores(split.shared):
            loss = self._scorings[at].loss
            # No figure shows a quadratic cost, which is half the squared error.
            cost = 0 if loss.quadratic else loss.cost_sum(score, y, weights)
            self._errors[at].add(score, y, weights, cost)
            sampled[at] = score.take(hopefuls, axis=-1)
        self.sample.add(split, hopefuls, sampled)

    def merge(self, other: Self) -> None:
        for part, others in zip(self._of_shared, other._of_shared, strict=True):
            part.merge(others)
        for at, metrics in other._rest.items():
            self._rest_of(at).merge(metrics)
        self.sample.merge(other.sample)

    def state(self) -> State:
        return {
            "shared": [part.state() for part in self._of_shared],
            "rest": [[at, metrics.state()] for at, metrics in self._rest.items()],
            "sample": self.sample.state(),
        }

    def restore(self, state: State) -> None:
        for part, saved in zip(self._of_shared, state["shared"], strict=True):
            part.restore(saved)
        for at, saved in state["rest"]:
            self._rest_of(at).restore(saved)
        self.sample.restore(state["sample"])

    @property
    def _of_shared(self) -> list[Any]:
        """All that is summed over the shared rows."""
        return [self._tally, *self._targets, *self._errors]

    def _rest_of(self, at: int) -> Metrics:
        if at not in self._rest:
            self._rest[at] = Metrics(*self._scorings[at])
        return self._rest[at]


def compare(source: Source, candidates: Sequence[Candidate], part: Part) -> Plan[Scoreboard]:
    """Score fits of one target. A row is shared only if it is in every fit's `part`."""
    with suppress(DataError):  # Dates that cannot be read must cost no more than their plot.
        if time := time_column(source, [fit for fit, _ in candidates]):
            return (yield from _compare(source, candidates, part, time))
    return (yield from _compare(source, candidates, part, None))


def _compare(
    source: Source, candidates: Sequence[Candidate], part: Part, time: str | None
) -> Plan[Scoreboard]:
    encoder = JointEncoder(source, candidates, part, time)
    scorings = [Scoring(fit.predictor.loss, scorer(fit, settings)) for fit, settings in candidates]
    start = partial(Scoreboard, encoder, scorings, lottery_for(encoder))
    scores = max(score_count(fit.predictor.loss, fit.terms.design) for fit, _ in candidates)
    return (yield from fold(Feed(source, encoder, scores=scores), start, "Scoring"))

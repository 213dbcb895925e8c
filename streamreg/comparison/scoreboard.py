"""Each fit's metrics on the shared rows and on its own, and a sample of the shared ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from streamreg.accumulators.base import Accumulator, Bundle, State
from streamreg.accumulators.metrics import Metrics, target_moments
from streamreg.accumulators.sample import Lottery, Sample
from streamreg.accumulators.statistics import Tally
from streamreg.comparison.panel import Cohort, Entrant, Panel, Split
from streamreg.features.encoder import Part
from streamreg.features.rows import Rows
from streamreg.kernels.compiler import Array
from streamreg.kernels.losses import error_sums
from streamreg.losses import Loss
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.scoring import scorer
from streamreg.sources.base import Source

SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 16 << 20


class Judge(NamedTuple):
    loss: Loss
    score: Callable[[Rows], Array]


class Scoreboard(Accumulator):
    """Fits are known by their position. What the shared rows have in common is summed once."""

    def __init__(self, panel: Panel, judges: Sequence[Judge], lotteries: Sequence[Lottery]) -> None:
        self._panel, self._judges = panel, judges
        self._sums = np.zeros((len(judges), 3))
        self._rest: dict[int, Metrics] = {}
        self._shared = Bundle({"tally": Tally, "target": target_moments})
        self._samples = list(map(Sample, lotteries))

    @property
    def rows(self) -> int:
        """How many rows every fit could score."""
        return int(self._shared["tally"].rows)

    @property
    def weighs_alike(self) -> bool:
        return self._panel.weighs_alike

    def shared(self, at: int) -> Metrics:
        """A fit's metrics on the rows that every fit could score."""
        metrics = Metrics(*self._judges[at])
        metrics.restore(self._shared.state() | {"sums": self._sums[at]})
        return metrics

    def own(self, at: int) -> Metrics:
        """The metrics that a fit would have got alone."""
        metrics = self.shared(at) if self.weighs_alike else Metrics(*self._judges[at])
        if at in self._rest:
            metrics.merge(self._rest[at])
        return metrics

    def sample(self, at: int) -> tuple[Rows, Array]:
        """A sample of the shared rows, with a fit's scores. The pass must have found some."""
        rows = next(
            view.of(wide)
            for cohort, wide in zip(self._panel.cohorts, self._sampled, strict=True)
            for view in cohort.views
            if at in view.members
        )
        return rows, self._judges[at].score(rows)

    @cached_property
    def _sampled(self) -> list[Rows]:
        return [sample.rows() for sample in self._samples]

    def update(self, rows: Rows) -> None:
        assert isinstance(rows, Split)
        for at, rest in rows.rest.items():
            self._rest_of(at).update(rest)
        if not len(rows):
            return
        self._shared.update(rows)
        y, weights, sums = rows.y, rows.weights, {}
        parts = zip(self._panel.cohorts, rows.shared, self._samples, strict=True)
        for cohort, wide, sample in parts:
            sample.update(wide)
            for at, score in self._scores(cohort, wide):
                loss = self._judges[at].loss
                # No figure shows the squared loss's cost, which is half the first of the sums.
                cost = 0 if loss.name == "squared" else loss.evaluate(score, y, weights)[0].sum()
                sums[at] = cost, *error_sums(loss.kind, score, y, weights)
        self._sums[list(sums)] += list(sums.values())

    def _scores(self, cohort: Cohort, wide: Rows) -> Iterator[tuple[int, Array]]:
        yield from cohort.flat.scores(wide)
        done = set(cohort.flat.members)
        for view in cohort.views:
            if waiting := [at for at in view.members if at not in done]:
                own = view.of(wide)
                yield from ((at, self._judges[at].score(own)) for at in waiting)

    def merge(self, other: Self) -> None:
        self._sums += other._sums
        self._shared.merge(other._shared)
        for at, metrics in other._rest.items():
            self._rest_of(at).merge(metrics)
        for ours, theirs in zip(self._samples, other._samples, strict=True):
            ours.merge(theirs)

    def state(self) -> State:
        return {
            "sums": self._sums,
            "shared": self._shared.state(),
            "rest": [[at, metrics.state()] for at, metrics in self._rest.items()],
            "samples": [sample.state() for sample in self._samples],
        }

    def restore(self, state: State) -> None:
        self._sums = state["sums"].copy()
        self._shared.restore(state["shared"])
        for at, saved in state["rest"]:
            self._rest_of(at).restore(saved)
        for sample, saved in zip(self._samples, state["samples"], strict=True):
            sample.restore(saved)

    def _rest_of(self, at: int) -> Metrics:
        if at not in self._rest:
            self._rest[at] = Metrics(*self._judges[at])
        return self._rest[at]


def compare(source: Source, entrants: Sequence[Entrant], part: Part) -> Plan[Scoreboard]:
    """Score fits of one target. A row is shared only if it is in every fit's `part`."""
    panel = Panel(source, entrants, part)
    judges = [Judge(fit.predictor.loss, scorer(fit, settings)) for fit, settings in entrants]
    size = min(SAMPLE_ROWS, _SAMPLE_BYTES // (8 * sum(cohort.width for cohort in panel.cohorts)))
    start = partial(Scoreboard, panel, judges, [Lottery(size, 0) for _ in panel.cohorts])
    return (yield from fold(Feed(source, panel), start, "Scoring"))

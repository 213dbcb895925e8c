"""Which runs can be compared, on which rows, and in what order they come."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from streamreg.errors import StreamregError
from streamreg.estimators.plans import with_metrics
from streamreg.experiments.contenders import on_rows_of
from streamreg.model import scoring
from streamreg.model.comparison import SAMPLE_ROWS, Scoreboard, compare, meaning
from streamreg.model.formatting import listed
from streamreg.model.record import Fit
from streamreg.passes.driver import Driver
from streamreg.passes.plan import Plan
from streamreg.report.diagnostics import Evidence
from streamreg.report.ranking import DETAILED, Basis, Ranking, Standing
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.terms.encoder import Part

Fits = dict[str, Fit]


@dataclass(frozen=True)
class Ranker:
    """The data that runs are ranked on."""

    source: Source
    test: Source | None
    driver: Driver
    saved: Fits  # The contenders, as their files have them.
    scoring: Settings  # What chooses the rows for those.

    def rank(self, trained: Fits) -> tuple[list[Ranking], dict[str, StreamregError]]:
        """The rankings, and the runs that could not be scored, with the reasons."""
        groups: dict[Any, Fits] = {}
        rankings, failures = [], dict[str, StreamregError]()
        # The saved models come first, so that a run must do better to take their place.
        saved = {name: on_rows_of(fit, self.scoring) for name, fit in self.saved.items()}
        for name, fit in (saved | trained).items():
            recipe = fit.predictor.recipe
            try:
                target = meaning(self.source, recipe, recipe.target)
                groups.setdefault((target, recipe.classes, self._basis(fit)), {})[name] = fit
            except StreamregError as error:  # The data lacks a saved model's target.
                failures[name] = error
        outcomes = self.driver.run_together(list(map(self._ranking, groups.values())))
        for group, outcome in zip(groups.values(), outcomes, strict=True):
            if isinstance(outcome, StreamregError):
                failures |= self._at_fault(group) or dict.fromkeys(group, outcome)
                if others := {name: fit for name, fit in group.items() if name not in failures}:
                    rankings.append(self.driver.run(self._ranking(others)))
            else:
                rankings.append(outcome)
        return sorted(rankings, key=lambda ranking: ranking.basis == "training"), failures

    @property
    def _held_out(self) -> tuple[Source, Part]:
        """Where the rows are that training did not use."""
        return (self.test, "all") if self.test else (self.source, "holdout")

    def _basis(self, fit: Fit) -> Basis:
        return "test" if self.test else "holdout" if fit.settings.holds_out else "training"

    def _at_fault(self, fits: Fits) -> dict[str, StreamregError]:
        """After a shared pass has failed: the fits that also fail alone, with their errors."""
        source, part = self._held_out
        plans = [scoring.measure(fit, source, fit.settings, part) for fit in fits.values()]
        outcomes = zip(fits, self.driver.run_together(plans), strict=True)
        return {name: error for name, error in outcomes if isinstance(error, StreamregError)}

    def _ranking(self, fits: Fits) -> Plan[Ranking]:
        basis, figure = self._basis(next(iter(fits.values()))), _figure(list(fits.values()))
        if basis == "training":
            return (yield from self._by_training(fits, figure))
        source, part = self._held_out
        board = yield from compare(source, [(fit, fit.settings) for fit in fits.values()], part)
        standings = []
        for at, (name, fit) in enumerate(fits.items()):
            fit = with_metrics(fit, board.own(at))
            if self.test:
                fit = fit.noting("The holdout figures are those on the test data.")
            figures = board.shared(at).figures() if board.rows else fit.holdout_metrics or {}
            standings.append(Standing(name, self.saved.get(name, fit), figures, name in self.saved))
        ordered = _ordered(standings, figure) if board.rows else standings
        evidence = _evidence(board, list(fits), ordered)
        gaps = tuple(_gaps(board, list(fits)))
        return Ranking(ordered, basis, figure, board.rows, evidence, board.weighs_alike, gaps)

    def _by_training(self, fits: Fits, figure: str) -> Plan[Ranking]:
        """The figures are known already, so only the rows for the report's plots are scored."""
        ordered = _ordered([Standing(name, fit, fit.metrics) for name, fit in fits.items()], figure)
        shown, rows = ordered[:DETAILED], min(fit.rows for fit in fits.values())
        # Taking them as a holdout spares encoding the others. A fifth extra fills the sample.
        share = 1.2 * SAMPLE_ROWS / rows
        thinned = {"holdout": share, "split_by": None, "seed": 0} if share < 1 else {}
        candidates = [(one.fit, one.fit.settings.replace(**thinned)) for one in shown]
        board = yield from compare(self.source, candidates, "holdout" if thinned else "all")
        evidence = _evidence(board, [one.name for one in shown], ordered)
        return Ranking(ordered, "training", figure, rows if thinned else board.rows, evidence)


def _figure(fits: Sequence[Fit]) -> str:
    """What to rank by: the runs' own loss if it is the same, or else a figure they all have."""
    first, *others = dict.fromkeys(fit.predictor.loss for fit in fits)
    return first.headline[0] if others else first.ranked_by


def _gaps(board: Scoreboard, names: list[str]) -> Iterator[str]:
    """How many rows the comparison lost to runs that cannot predict them, and by which columns."""
    tallies = {name: board.own(at).tally for at, name in enumerate(names)}
    widest = max(tallies, key=lambda name: tallies[name].rows)
    most = tallies[widest].rows
    if board.rows == most:
        return
    yield f"That leaves out {most - board.rows:,} of the {most:,} rows that {widest} can predict."
    runs: dict[str, list[str]] = {}
    for name, tally in sorted(tallies.items(), key=lambda item: item[1].rows):
        if why := scoring.why_unscored(tally.missing, tally.unseen):
            runs.setdefault(why, []).append(name)
    for why, alike in list(runs.items())[:3]:
        yield f"{listed(alike, 3)} cannot predict the rows with {why}."


def _ordered(standings: list[Standing], figure: str) -> list[Standing]:
    def error(standing: Standing) -> float:
        value = standing.figures.get(figure)
        # Runs that agree to ten digits keep the file's order, whatever the threads and chunks.
        return math.inf if value is None or math.isnan(value) else float(f"{value:.9e}")

    return sorted(standings, key=error)


def _evidence(board: Scoreboard, names: list[str], ordered: list[Standing]) -> dict[str, Evidence]:
    places = {one.name: names.index(one.name) for one in ordered[:DETAILED] if board.rows}
    return {
        name: Evidence(board.sample.points(at), board.shared(at)) for name, at in places.items()
    }

"""Runs in order of merit, in the words and cells that the terminal and the page both show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamreg.families import Figures
from streamreg.model.formatting import count_of, label_of, listed, number
from streamreg.model.group_fits import FITTED
from streamreg.model.record import Fit
from streamreg.model.summary import coefficients, outcome
from streamreg.report.diagnostics import Evidence

DETAILED = 8  # The runs of a ranking that get a section of their own in the report.

Basis = Literal["holdout", "test", "training"]


class Standing(NamedTuple):
    name: str
    fit: Fit
    figures: Figures
    saved: bool = False  # It was loaded from a model file, and not trained.


class Sweep(NamedTuple):
    """Runs that differ only in one number."""

    title: str
    setting: str
    values: dict[str, float]  # By run.


@dataclass(frozen=True)
class Ranking:
    standings: list[Standing]
    basis: Basis  # The rows that the figures were measured on.
    figure: str  # The metric that the runs are ranked by.
    rows: int  # How many rows all the runs were scored on.
    evidence: dict[str, Evidence]  # From those rows, for each run that has a section.
    weighs_alike: bool = True  # Whether all the runs have the same weights.
    gaps: tuple[str, ...] = ()  # Sentences about rows that only some of the runs could predict.

    @property
    def ranked(self) -> bool:
        return self.rows > 0 or self.basis == "training"

    @property
    def target(self) -> str:
        return outcome(self.standings[0].fit)

    @property
    def noun(self) -> str:
        return "held-out row" if self.basis == "holdout" else f"{self.basis} row"

    def explanation(self) -> Iterator[str]:
        figure, rows = label_of(self.figure), count_of(self.rows, self.noun)
        if self.basis == "training":
            yield f"Ranked by {figure} on each run's own training rows."
            yield "Nothing was held out, so this favours runs that overfit. Set holdout or test."
        elif self.ranked:
            yield f"Ranked by {figure} on the {rows} that every run can predict."
        else:
            yield f"Not ranked: there is no {self.noun} that every run can predict."
            yield "Each run's figures are on its own rows, so they cannot be compared."
        yield from self.gaps
        if saved := [one.name for one in self.standings if one.saved]:
            yield f"A saved model ({listed(saved)}) is flattered if it was trained on these rows."
        if self.ranked and not self.weighs_alike:
            yield "The runs have different weights, so these figures are unweighted."

    def cells(self) -> list[list[str]]:
        """A table with its header. The last column has notes, and is blank if no run has any."""
        names, fits, figures, _ = zip(*self.standings, strict=True)
        ranks = [str(rank) if self.ranked else "–" for rank in range(1, len(names) + 1)]
        columns = {"run": list(names), "rank": ranks}
        losses = dict.fromkeys(fit.predictor.loss for fit in fits)
        for name in (self.figure, *fits[0].predictor.loss.headline):
            # Each loss has a deviance of its own, so those of different ones cannot be compared.
            if any(name in own for own in figures) and (name != "deviance" or len(losses) == 1):
                columns[label_of(name)] = [number(own.get(name)) for own in figures]
        if self.basis != "training":
            trained = [number(fit.metrics.get(self.figure)) for fit in fits]
            columns[f"training {label_of(self.figure)}"] = trained
        sparse = any(terms_used(fit) < len(coefficients(fit)) for fit in fits)
        columns["nonzero terms" if sparse else "terms"] = [f"{terms_used(fit):,}" for fit in fits]
        columns["rows"] = [f"{fit.rows:,}" for fit in fits]
        notes = [", ".join(_cautions(one)) for one in self.standings]
        columns["notes" if any(notes) else ""] = notes
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def terms_used(fit: Fit) -> int:
    """How many terms a fit has, without those that a lasso has set to zero."""
    values = coefficients(fit)
    return int((values != 0).sum()) if fit.settings.penalized else len(values)


def _cautions(standing: Standing) -> Iterator[str]:
    fit = standing.fit
    if standing.saved:
        yield "saved model"
    if not fit.converged:
        yield "not converged"
    if by := fit.predictor.by:
        if unfitted := int((by.reasons != FITTED).sum()):
            yield f"{count_of(unfitted, 'group')} without a model"
    elif (dropped := len(fit.values) - len(fit.kept)) and not fit.settings.hash_bits:
        yield f"{count_of(dropped, 'term')} dropped"
    if fit.rows_skipped:
        yield f"{count_of(fit.rows_skipped, 'row')} skipped"

"""Runs in order of merit, in the words and cells that the terminal and the page both show."""

from collections.abc import Iterator
from dataclasses import dataclass

from streamreg.accumulators.metrics import Figures
from streamreg.features.rows import Rows
from streamreg.fitted.record import Fit
from streamreg.fitted.summary import count_of, label_of, number
from streamreg.kernels.compiler import Array

DETAILED = 8  # The runs of a ranking that get a section of their own in the report.
ROWS = {"holdout": "held-out", "test": "test", "training": "training"}


@dataclass(frozen=True)
class Standing:
    name: str
    fit: Fit
    figures: Figures


@dataclass(frozen=True)
class Ranking:
    standings: list[Standing]
    basis: str  # A key of ROWS.
    figure: str
    rows: int  # How many rows all the runs were scored on.
    samples: dict[str, tuple[Rows, Array]]  # Of those rows, with a run's scores.
    weighs_alike: bool = True

    @property
    def ranked(self) -> bool:
        return self.rows > 0 or self.basis == "training"

    @property
    def target(self) -> str:
        recipe = self.standings[0].fit.predictor.recipe
        return f"{recipe.target} = {recipe.classes[1]}" if recipe.classes else recipe.target

    def explanation(self) -> Iterator[str]:
        figure, rows = label_of(self.figure), count_of(self.rows, f"{ROWS[self.basis]} row")
        if self.basis == "training":
            yield f"Ranked by {figure} on each run's own training rows."
            yield "Nothing was held out, so this favours runs that overfit. Set holdout or test."
        elif self.ranked:
            yield f"Ranked by {figure} on the {rows} that every run can predict."
        else:
            yield f"Not ranked: there is no {ROWS[self.basis]} row that every run can predict."
            yield "Each run's figures are on its own rows, so they cannot be compared."
        if self.ranked and not self.weighs_alike:
            yield "The runs have different weights, so these figures are unweighted."

    def cells(self) -> list[list[str]]:
        """A table with its header."""
        logistic = self.figure == "log_loss"
        also = ["accuracy", "f1"] if logistic else ["rmse", "mae", "r2"]
        names = [
            name
            for name in dict.fromkeys([self.figure, *also])
            if any(name in one.figures for one in self.standings)
        ]
        trained = [] if self.basis == "training" else ["log_loss" if logistic else "rmse"]
        fits = [one.fit for one in self.standings]
        terms = "terms" if all(terms_used(f) == len(f.coef) for f in fits) else "nonzero terms"
        noted = any(any(_cautions(fit)) for fit in fits)
        header = ["run", "rank", *map(label_of, names)]
        header += [
            *(f"training {label_of(name)}" for name in trained),
            terms,
            "rows",
            "notes" * noted,
        ]
        return [header] + [
            [
                one.name,
                str(rank) if self.ranked else "–",
                *(number(one.figures.get(name)) for name in names),
                *(number(one.fit.metrics.get(name)) for name in trained),
                f"{terms_used(one.fit):,}",
                f"{one.fit.rows:,}",
                ", ".join(_cautions(one.fit)),
            ]
            for rank, one in enumerate(self.standings, 1)
        ]


def terms_used(fit: Fit) -> int:
    """Those that a lasso has set to zero do not count."""
    return sum(value != 0 or not fit.settings.penalized for value in fit.coef.values())


def _cautions(fit: Fit) -> Iterator[str]:
    if not fit.converged:
        yield "not converged"
    if fit.dropped:
        yield f"{count_of(len(fit.dropped), 'term')} dropped"
    if fit.rows_skipped:
        yield f"{count_of(fit.rows_skipped, 'row')} skipped"

"""What running an experiment file gives."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamreg.api import Model, model_of
from streamreg.errors import UsageError, printable
from streamreg.experiments.config import Config
from streamreg.model.formatting import aligned, count_of
from streamreg.model.outputs import csv_lines
from streamreg.report.ranking import Ranking, terms_used
from streamreg.settings import FIELDS, RUNNING, Settings
from streamreg.storage import join, redact

_FIRST = ("run", "rank", "status", "target", "ranked_on", "ranked_by")
_MAY_BE_EMPTY = {"rank": pl.Int64, "alpha": pl.Float64, "error": pl.String}


@dataclass(frozen=True, repr=False)
class Results:
    config: Config
    rankings: list[Ranking]
    failures: dict[str, str]  # Why each failed run failed.
    passes: int

    def __repr__(self) -> str:
        runs = count_of(len(self.config.names), "run")
        return f"<streamreg results: {runs}, {len(self.failures)} failed>"

    @property
    def output(self) -> str:
        return self.config.output

    @property
    def models(self) -> dict[str, Model]:
        """The runs that finished, by name, in the order of the table."""
        return {one.name: model_of(one.fit) for group in self.rankings for one in group.standings}

    @property
    def winner(self) -> str | None:
        """The best run's name, if they are all ranked together."""
        first, *others = self.rankings
        return first.standings[0].name if first.ranked and not others else None

    @property
    def best(self) -> Model:
        if self.winner is None:
            raise UsageError("These runs are not all ranked together. Choose one from models.")
        return model_of(self.rankings[0].standings[0].fit)

    @property
    def report(self) -> str:
        return redact(join(self.output, "report.html"))

    def table(self) -> pl.DataFrame:
        """A row for each run, as in results.csv."""
        return pl.DataFrame(self._columns(), schema_overrides=_MAY_BE_EMPTY, strict=False)

    def csv(self) -> bytes:
        """The content of results.csv."""
        columns = self._columns()
        return csv_lines([columns, *zip(*columns.values(), strict=True)])

    def result(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "best": self.winner,
            "best_model": self.winner and redact(join(self.output, "best.json")),
            "ranking": self.table().to_dicts(),
            "failures": self.failures,
            "passes": self.passes,
            "report": self.report,
        }

    def summary(self) -> str:
        lines = []
        for ranking in self.rankings:
            cells = ranking.cells()
            table = zip(aligned([row[:-1] for row in cells]), cells, strict=True)
            lines += [f"Target {ranking.target}. {' '.join(ranking.explanation())}", ""]
            lines += [*(f"{line}  {row[-1]}".rstrip() for line, row in table), ""]
        lines += [f"{name} failed: {reason}" for name, reason in self.failures.items()]
        if self.winner is None:
            lines.append("The runs are not all ranked together, so none is the best.")
        runs = count_of(len(self.config.names), "run")
        size = f"{runs} in {count_of(self.passes, 'pass', 'passes')}"
        return "\n".join(map(printable, [*lines, f"{size}. Report: {self.report}"]))

    def _columns(self) -> dict[str, list[Any]]:
        rows = [*self._finished()]
        rows += [{"run": name, "status": "failed"} for name in self.failures]
        standings = [one for ranking in self.rankings for one in ranking.standings]
        figures = [name for one in standings for name in one.figures]
        names = dict.fromkeys([*_FIRST, *figures, *(name for row in rows for name in row)])
        columns = {name: [row.get(name) for row in rows] for name in names}
        settings = {run.name: run.settings for run in self.config.runs}
        settings |= {one.name: one.fit.settings for one in standings if one.saved}
        for name in ("target", *varied_settings(settings.values())):
            if name != "alpha":  # Its column has the strength that was used, in place of "cv".
                column = f"{name}_setting" if name in figures else name
                values = {run: spelled(getattr(own, name)) for run, own in settings.items()}
                columns[column] = [values.get(row["run"]) for row in rows]
        columns["error"] = [self.failures.get(row["run"]) for row in rows]
        return columns

    def _finished(self) -> Iterator[dict[str, Any]]:
        for ranking in self.rankings:
            trained = ranking.basis == "training"
            for rank, (run, fit, figures, _) in enumerate(ranking.standings, 1):
                yield {
                    "run": run,
                    "rank": rank if ranking.ranked else None,
                    "status": "ok",
                    "ranked_on": ranking.basis if ranking.ranked else None,
                    "ranked_by": ranking.figure if ranking.ranked else None,
                    **figures,
                    "scored_rows": fit.rows if trained else ranking.rows or fit.holdout_rows,
                    **{f"training_{name}": value for name, value in fit.metrics.items()},
                    "rows": fit.rows,
                    "rows_skipped": fit.rows_skipped,
                    "terms": terms_used(fit),
                    "dropped": len(fit.dropped),
                    "converged": fit.converged,
                    "passes": fit.passes,
                    "alpha": fit.alpha,
                }


def varied_settings(runs: Collection[Settings]) -> list[str]:
    """The settings in which the runs differ."""
    values = {name: [getattr(run, name) for run in runs] for name in FIELDS if name not in RUNNING}
    return [name for name, own in values.items() if any(value != own[0] for value in own)]


def spelled(value: Any) -> Any:
    """A setting's value for one cell of a table."""
    if isinstance(value, dict):
        return "; ".join(f"{key}={spelled(entry)}" for key, entry in value.items())
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else value

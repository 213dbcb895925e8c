"""Using a fit on data: predictions and metrics."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from streamreg.errors import DataError, UsageError
from streamreg.kernels.classes import likeliest
from streamreg.kernels.compiler import Array
from streamreg.model.formatting import by_column
from streamreg.model.record import Covariance, Fit
from streamreg.model.tables import critical_value
from streamreg.passes.accumulators.metrics import Metrics, is_unscored
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.plan import Feed, Plan, drain, fold
from streamreg.passes.sink import Sink
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.terms.classes import score_count
from streamreg.terms.encoder import Encoder, Part
from streamreg.terms.numbers import Numbers, readable
from streamreg.terms.rows import UNWEIGHTED, LeftOut, Rows


def feed_for(
    fit: Fit, source: Source, settings: Settings, part: Part, keep: Sequence[str] = ()
) -> Feed:
    """A part of the rows of `source`, encoded as the fit's training rows were."""
    predictor = fit.predictor
    encoder = Encoder(source, predictor.space.design, settings, part, predictor.levels, keep)
    return Feed(source, encoder, scores=score_count(predictor.loss, encoder.design))


def scorer(fit: Fit, settings: Settings) -> Callable[[Rows], Array]:
    return partial(fit.predictor.score, average_unseen=settings.unseen == "average")


def measure(fit: Fit, source: Source, settings: Settings, part: Part = "all") -> Plan[Metrics]:
    start = partial(Metrics, fit.predictor.loss, scorer(fit, settings))
    return (yield from fold(feed_for(fit, source, settings, part), start, "Evaluating"))


def evaluate(fit: Fit, source: Source, settings: Settings) -> Plan[Metrics]:
    return require_rows((yield from measure(fit, source, settings)), source)


def require_rows(metrics: Metrics, source: Source) -> Metrics:
    refuse_no_rows(metrics.tally, source)
    return metrics


def refuse_no_rows(tally: Tally, source: Source) -> None:
    if not tally.rows:
        causes = why_unscored(tally.missing, tally.unseen)
        raise DataError(f"{source.name} has no rows to evaluate on{causes and ': ' + causes}.")


def why_unscored(missing: dict[str, int], unseen: dict[str, int]) -> str:
    causes = {"missing values": missing, "levels unseen in training": unseen}
    return "; ".join(f"{cause} ({by_column(counts)})" for cause, counts in causes.items() if counts)


class Interval:
    """Prediction intervals for a new row of weight one: its noise, and the coefficients' own."""

    def __init__(self, fit: Fit, covariance: Covariance | None, level: float) -> None:
        noise = fit.statistics.get("residual_sd")
        if covariance is None or noise is None or fit.inference is None:
            raise UsageError(
                "A prediction interval needs a least-squares model with standard errors: "
                "solver: exact and no penalty."
            )
        self._predictor, self._noise = fit.predictor, noise
        self._parts = list(zip(covariance.root.T.copy(), covariance.signs, strict=True))
        self._reach = critical_value(level, fit.inference.df)

    def margin(self, rows: Rows) -> Array:
        variance = np.full(len(rows), self._noise**2)
        for direction, sign in self._parts:
            variance += sign * self._predictor.times(rows, direction, True) ** 2
        margin: Array = self._reach * np.sqrt(variance)
        return margin


class Delivery(Sink[tuple[Any, Array, LeftOut]]):
    """Hands predictions to `write` in row order, and counts the rows that got none."""

    def __init__(self, write: Callable[[Any], object]) -> None:
        self._write = write
        self.rows = self.unscored = 0
        self.missing, self.unseen = Counter[str](), Counter[str]()

    def consume(self, item: tuple[Any, Array, LeftOut]) -> None:
        output, unscored, left_out = item
        self._write(output)
        self.rows += len(unscored)
        self.unscored += int(np.count_nonzero(unscored))
        self.missing.update(left_out.missing)
        self.unseen.update(left_out.unseen)


def predict(
    fit: Fit,
    source: Source,
    settings: Settings,
    write: Callable[[Any], object],
    render: Callable[[pl.DataFrame], Any],
    keep: Sequence[str] = (),
    interval: Interval | None = None,
) -> Plan[Delivery]:
    """Workers `render` each chunk's table of predictions; `write` gets the results in order."""
    score, names = scorer(fit, settings), prediction_columns(interval, fit)

    def prepare(rows: Rows) -> Any:
        scores = score(rows)
        table = _table(fit, scores, interval.margin(rows) if interval else None)
        table.columns = names
        output = render(table if rows.kept is None else rows.kept.hstack(table))
        return output, is_unscored(scores), rows.left_out

    feed = feed_for(fit, source, settings, "unlabelled", keep)
    # Predictions are narrower than their inputs, so later pieces can run far ahead in little room.
    backlog = 2 + 3 * len(fit.predictor.recipe.columns) // (len(names) + len(keep))
    return (yield from drain(feed, partial(Delivery, write), "Predicting", prepare, backlog))


def _table(fit: Fit, score: Array, margin: Array | None) -> pl.DataFrame:
    """The `prediction_columns`, still without their names."""
    loss = fit.predictor.loss
    prediction = loss.respond(score)
    if loss.per_class:
        codes = pl.Series(likeliest(score)).set(pl.Series(is_unscored(score)), None)
        columns = [pl.Series(fit.predictor.recipe.classes).gather(codes), *prediction]
    elif margin is None:
        columns = [prediction]
    else:
        columns = [prediction, prediction - margin, prediction + margin]
    return pl.DataFrame({str(at): column for at, column in enumerate(columns)}, nan_to_null=True)


def as_array(fit: Fit, table: pl.DataFrame) -> Array:
    """The numbers in a table of predictions, which leaves out a likeliest class."""
    return table[:, int(fit.predictor.loss.per_class) :].to_numpy()


def all_scores(fit: Fit, source: Source, settings: Settings) -> Plan[Array]:
    """The scores of data that is small enough to be in memory. Every row must have one."""
    score, parts = scorer(fit, settings), list[Array]()

    def prepare(rows: Rows) -> Any:
        return (scores := score(rows)), is_unscored(scores), rows.left_out

    feed = feed_for(fit, source, settings, "unlabelled")
    delivery = yield from drain(feed, partial(Delivery, parts.append), "Predicting", prepare)
    if delivery.unscored or not delivery.rows:
        causes = why_unscored(delivery.missing, delivery.unseen) or "no rows"
        raise DataError(f"{source.name} cannot be scored, as it has {causes}.")
    return np.hstack(parts)


def predict_matrix(fit: Fit, matrix: Array) -> Array:
    """Without a pass or any check, for a fit on nothing but the columns of this matrix."""
    count = len(matrix)
    numbers = Numbers.of_columns([*map(readable, matrix.T), np.zeros(count)], count)
    rows = Rows(numbers, np.empty((0, count), np.int32), UNWEIGHTED, np.empty(count, np.uint64))
    return fit.predictor.score(rows, average_unseen=False)


def prediction_columns(interval: Interval | None, fit: Fit) -> list[str]:
    if fit.predictor.loss.per_class:
        return ["prediction", *(f"probability_{label}" for label in fit.predictor.recipe.classes)]
    return ["prediction", "lower", "upper"] if interval else ["prediction"]

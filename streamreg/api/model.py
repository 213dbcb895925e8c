"""`Model`: a fit, and what can be done with it."""

import logging
import sys
from collections.abc import Collection
from contextlib import ExitStack
from copy import copy
from functools import cached_property, partial
from typing import Any, Generic, Literal, TypeVar, Unpack, cast, overload

import numpy as np
import polars as pl

from streamreg.api.data import later_data, opened
from streamreg.errors import UsageError
from streamreg.estimators.least_squares import combine
from streamreg.estimators.least_squares.fit import covariance_of
from streamreg.estimators.least_squares.ledger import Ledger, pass_over_known
from streamreg.kernels.compiler import Array
from streamreg.model import file, scoring
from streamreg.model.breakdown import evaluate_by
from streamreg.model.effects import effect_table
from streamreg.model.formatting import aligned, count_of, label_of, number
from streamreg.model.markup import notebook_html
from streamreg.model.outputs import PREDICTIONS, table_writer
from streamreg.model.overwrite import check_output
from streamreg.model.record import Covariance, Descent, Fit, Path
from streamreg.model.summary import summary
from streamreg.model.tables import coefficient_table
from streamreg.passes.accumulators.metrics import Figures
from streamreg.passes.driver import Driver
from streamreg.passes.plan import Plan
from streamreg.settings import LATER_DATA, Settings
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import LaterDataKeywords
from streamreg.sources.targets import with_y
from streamreg.storage import AnyPath, atomic_output, redact, refuse_overwrite

Columns = str | Collection[str]
Value = TypeVar("Value")
_log = logging.getLogger("streamreg")


class _Field(Generic[Value]):
    """A read-only attribute that gives a copy of the fit's field of the same name."""

    def __init__(self, about: str) -> None:
        self.__doc__ = about

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: "Model | None", owner: type) -> Value:
        return cast(Value, self if model is None else copy(getattr(model.record, self._name)))

    def __set__(self, model: "Model", value: Value) -> None:
        raise AttributeError("A Model cannot be changed.")


class Evaluation(dict[str, Any]):
    """Metrics by name. `rows` says how many rows they cover, and `rows_skipped` how many not."""

    def __init__(self, metrics: Figures, rows: int, rows_skipped: int) -> None:
        super().__init__(metrics)
        self.metrics, self.rows, self.rows_skipped = metrics, rows, rows_skipped

    def __missing__(self, name: str) -> Any:
        return vars(self)[name]

    def summary(self) -> str:
        rows = [(label_of(name), number(value)) for name, value in self.items()]
        return "\n".join(aligned([("rows", f"{self.rows:,}"), *rows]))


class Model:
    """A fitted linear model. It is immutable: `update` returns a new one.

    Its methods take any `data` that `fit` takes.

    >>> import streamreg
    >>> model = streamreg.fit({"area": [50, 80, 120]}, [170, 260, 380])
    >>> model.predict([{"area": 100}]).round()
    array([320.])
    >>> round(model.evaluate({"area": [60, 70]}, [202, 228])["rmse"])
    2
    >>> model.update({"area": [60, 70]}, [202, 228]).rows
    5
    """

    target = _Field[str]("The column that it predicts.")
    rows = _Field[int]("The number of rows that it was fitted on.")
    rows_skipped = _Field[int]("The number of rows that were left out, as for a missing value.")
    missing = _Field[dict[str, int]]("For each column, how many of the skipped rows lacked it.")
    passes = _Field[int]("How many times the fit read the rows.")
    coef = _Field[dict[str, float]]("Each term's coefficient, in the units of the data.")
    std_error = _Field[dict[str, float | None] | None]("Each coefficient's standard error, if any.")
    dropped = _Field[list[str]]("The terms that were left out, as the others determine them.")
    converged = _Field[bool]("Whether the solver reached the minimum. If not, `notes` says why.")
    metrics = _Field[Figures]("The errors on the training rows, such as rmse and r2.")
    holdout_metrics = _Field[Figures | None]("The errors on the held-out rows, if there were any.")
    holdout_rows = _Field[int]("The number of held-out rows that were scored.")
    statistics = _Field[Figures]("Other measures of the fit, such as aic, dispersion or within_r2.")
    alpha = _Field[float | None]("The strength of the penalty, as given or as cross-validated.")
    path = _Field[Path | None]("The strengths that cross-validation tried, and their errors.")
    descent = _Field[Descent | None]("The history of a fit by gradient descent.")
    notes = _Field[list[str]]("Remarks and warnings about the fit, which also end its summary.")
    settings = _Field[Settings]("The settings that it was fitted with.")

    def __init__(self, record: Fit) -> None:
        self.record = record

    def __repr__(self) -> str:
        size = f"{count_of(len(self.record.kept), 'term')}, {count_of(self.rows, 'row')}"
        return f"<streamreg.Model of {self.target!r}: {size}>"

    def _repr_html_(self) -> str:
        return notebook_html(self.record)

    def summary(self, terms: str | Collection[str] = ()) -> str:
        """The fit in words and a table. A long table folds each category's levels into a line.

        `terms` chooses its rows instead: by their names, their columns, or patterns such as "*".
        """
        return summary(self.record, [terms] if isinstance(terms, str) else terms)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """A row for each term: coefficient, standard error, t, p and an interval of this level."""
        return coefficient_table(self.record, level)

    def effects(self) -> pl.DataFrame:
        """A row for each level of each absorbed effect: effect, level, value and rows.

        A row's score is its terms times `coef`, plus the values of its levels.
        """
        predictor = self.record.predictor
        if not predictor.effects:
            raise UsageError("This model has no absorbed effects. Fit it with absorb.")
        constant = float(predictor.space.raw(predictor.beta)[0])
        return effect_table(predictor.recipe, predictor.levels, predictor.effects, constant)

    @property
    def classes(self) -> list[str] | None:
        """A classifier's labels, as text. A logistic model predicts the probability of the last."""
        return list(self.record.predictor.recipe.classes) or None

    @property
    def covariance(self) -> Array | None:
        """The coefficients' covariance matrix, in the order of `coef`."""
        if self._covariance is None:
            return None
        root = self.record.predictor.space.raw(self._covariance.root)[self.record.places]
        covariance: Array = (root * self._covariance.signs) @ root.T
        return covariance

    @cached_property
    def _covariance(self) -> Covariance | None:
        return covariance_of(self.record)

    def save(self, path: AnyPath) -> None:
        """Write the model file, which can be shared, and its private state beside it.

        They replace only another model's files, or empty ones.
        """
        file.save(self.record, path)

    @listing(LATER_DATA)
    def predict(
        self, data: Any, *, interval: float | None = None, **settings: Unpack[LaterDataKeywords]
    ) -> Array:
        """A value for each row, NaN where none can be given.

        With `interval`, such as 0.95, three columns: the prediction and its lower and upper bound.
        A multinomial model gives a column of probabilities for each of its `classes`.
        """
        parts: list[Array] = []
        bounds = self._interval(interval)
        with later_data(self.record, "predict", data, settings) as (source, chosen, driver):
            render = partial(scoring.as_array, self.record)
            self._deliver(
                driver,
                scoring.predict(self.record, source, chosen, parts.append, render, (), bounds),
            )
        per_class = self.record.predictor.loss.per_class
        width = len(self.record.predictor.recipe.classes) if per_class else 3 if bounds else 1
        values = np.concatenate([np.empty((0, width)), *parts])
        return values if bounds or per_class else values.reshape(-1)

    @listing(LATER_DATA)
    def predict_to(
        self,
        data: Any,
        output: AnyPath | None,
        *,
        keep: str | Collection[str] = (),
        interval: float | None = None,
        **settings: Unpack[LaterDataKeywords],
    ) -> int:
        """Stream predictions, beside the `keep` columns, to a file; with None, to standard output.

        The file's name chooses CSV, Parquet, NDJSON or Arrow. Returns the number of rows.
        """
        bounds, keep = self._interval(interval), [keep] if isinstance(keep, str) else [*keep]
        predicted = scoring.prediction_columns(bounds, self.record)
        columns = [*dict.fromkeys(keep), *predicted]
        for name in {*keep} & {*predicted}:
            raise UsageError(f"The output has its own column {name!r}, so that one cannot be kept.")
        if output is not None:
            check_output(output, PREDICTIONS)
        with ExitStack() as stack:
            source, chosen, driver = stack.enter_context(
                later_data(self.record, "predict", data, settings)
            )
            if output is not None:  # Earlier predictions may be this command's data.
                refuse_overwrite(output, [*source.paths, "/dev/stdin"])
            out = (
                sys.stdout.buffer if output is None else stack.enter_context(atomic_output(output))
            )
            render, write = stack.enter_context(table_writer(out, redact(output or ""), columns))
            return self._deliver(
                driver, scoring.predict(self.record, source, chosen, write, render, keep, bounds)
            )

    @overload
    def evaluate(
        self, data: Any, y: Any = None, *, by: None = None, **settings: Unpack[LaterDataKeywords]
    ) -> Evaluation: ...

    @overload
    def evaluate(
        self, data: Any, y: Any = None, *, by: Columns, **settings: Unpack[LaterDataKeywords]
    ) -> pl.DataFrame: ...

    @listing(LATER_DATA)
    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        by: Columns | None = None,
        **settings: Unpack[LaterDataKeywords],
    ) -> Evaluation | pl.DataFrame:
        """The metrics on `data`, over the rows that have a target and can be predicted.

        With `by`, columns or SQL such as "extract(month from day)", a table with a row for each
        group: the `by` columns, `rows` and the metrics.
        """
        fit, data, result = self.record, self._labelled(data, y), None
        groups = [by] if isinstance(by, str) else list(by or ())
        with later_data(fit, "evaluate", data, settings, groups) as (source, chosen, driver):
            if groups:
                result, tally = driver.run(evaluate_by(fit, source, chosen, groups))
            else:
                metrics = driver.run(scoring.evaluate(fit, source, chosen))
                tally = metrics.tally
        _note_unscored("Skipped", tally.skipped, tally.missing, tally.unseen)
        return (
            Evaluation(metrics.figures(), tally.rows, tally.skipped) if result is None else result
        )

    @listing(LATER_DATA)
    def update(
        self,
        data: Any,
        y: Any = None,
        *,
        output: AnyPath | None = None,
        **settings: Unpack[LaterDataKeywords],
    ) -> "Model":
        """The exact fit on this model's rows and those of `data`; saved to `output`, if given.

        Files that the model already has are passed over, and one that has changed is an error.
        A model that was fitted with `where` needs one here too; "true" takes every row.
        """
        old, data = self.record, self._labelled(data, y)
        chosen = old.settings.for_later_data(settings)
        combine.check_update(old, chosen)
        if output is not None:
            file.check_output(output)
        with opened(data, chosen, settings, old) as source:
            files = pass_over_known(Ledger.of(old), source, chosen.where)
            if files is not None:
                with Driver([source], chosen, ["update", old.digest]) as driver:
                    if fitted := driver.run(combine.update(old, source, chosen, files)):
                        return saved(fitted.replace(passes=driver.passes), output)
        _log.info("There is nothing new, so the model is unchanged.")
        return saved(old, output)

    def to_sql(
        self,
        dialect: str,
        *,
        unseen: Literal["skip", "average"] | None = None,
        probability_of: str | float | None = None,
    ) -> str:
        """One SQL expression over the raw columns that gives what `predict` gives.

        `dialect` is "duckdb", "postgres", "sqlite", or a warehouse such as "bigquery". A
        multinomial model gives the likeliest class, unless `probability_of` names one.
        """
        from streamreg.model.sql import to_sql  # It needs the sql extra.

        return to_sql(self.record, dialect, unseen, probability_of)

    def _labelled(self, data: Any, y: Any) -> Any:
        return with_y(data, y, self.record.settings.replace(target=self.target))[0]

    def _interval(self, level: float | None) -> scoring.Interval | None:
        if level is None:
            return None
        if self.record.predictor.effects:
            raise UsageError("Absorbed effects have no standard errors, and so give no interval.")
        return scoring.Interval(self.record, self._covariance, level)

    def _deliver(self, driver: Driver, plan: Plan[scoring.Delivery]) -> int:
        delivery = driver.run(plan)
        _note_unscored("No prediction for", delivery.unscored, delivery.missing, delivery.unseen)
        return delivery.rows


def saved(record: Fit, output: AnyPath | None) -> Model:
    """The model of this fit, which is first saved if there is an `output`."""
    model = Model(record)
    if output is not None:
        model.save(output)
    return model


def _note_unscored(what: str, count: int, missing: dict[str, int], unseen: dict[str, int]) -> None:
    if count:
        _log.info("%s %s: %s.", what, count_of(count, "row"), scoring.why_unscored(missing, unseen))

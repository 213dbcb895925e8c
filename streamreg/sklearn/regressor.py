"""The estimator for a target that is a number."""

from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from streamreg import api
from streamreg.errors import UsageError
from streamreg.families import family_named
from streamreg.kernels.compiler import Array
from streamreg.settings import LOSSES
from streamreg.sklearn.base import (
    StreamEstimator,
    checked_weights,
    labelled,
    refuse_weightless,
    unused_name,
)


def _can_add_rows(estimator: "StreamRegressor") -> bool:
    searches = estimator.penalty not in (None, "none") and estimator.alpha == "cv"
    loss = LOSSES.get(estimator.loss)
    if searches or not (estimator.solver == "exact" and loss and loss.quadratic):
        raise AttributeError(
            "partial_fit needs solver='exact', loss='squared' and, with a penalty, a number for "
            "alpha. Nothing else can equal fit without the earlier rows."
        )
    return True


class StreamRegressor(RegressorMixin, StreamEstimator):  # type: ignore[misc]
    """Linear regression that reads X where it lies, without a copy.

    The parameters are streamreg's settings, except that `alpha` without a `penalty` means ridge.
    Once fitted, `model_` is the `Model`, whose columns are x0, x1 and so on. `coef_` has an entry
    for each name in `terms_`, zero for a term that was dropped.

    In a data frame with text, the columns keep their names, and text and categoricals are
    categories. A level that training did not have gets the average effect.

    A sparse X is one column of bags, `features`, whose terms a penalty does not standardize.
    `coef_` then has an entry for each column of X, zero for a column that had no values.

    >>> from streamreg.sklearn import StreamRegressor
    >>> StreamRegressor(loss="poisson").fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(3)
    array([8.])
    """

    def __init__(
        self,
        *,
        intercept: bool = True,
        degree: int = 1,
        loss: str = "squared",
        quantile: float = 0.5,
        huber_delta: float | None = None,
        tweedie_power: float = 1.5,
        penalty: str | None = None,
        alpha: float | str = "cv",
        l1_ratio: float = 0.5,
        folds: int = 5,
        solver: str = "exact",
        precision: str = "auto",
        optimizer: str = "auto",
        learning_rate: float | None = None,
        schedule: str = "constant",
        batch_size: int = 256,
        epochs: int | None = None,
        tol: float | None = None,
        scale: str = "standard",
        shuffle: bool = True,
        seed: int = 0,
        threads: int | None = None,
        chunk_rows: int | None = None,
    ) -> None:
        self.intercept, self.degree, self.loss = intercept, degree, loss
        self.quantile, self.huber_delta, self.tweedie_power = quantile, huber_delta, tweedie_power
        self.penalty, self.alpha, self.l1_ratio, self.folds = penalty, alpha, l1_ratio, folds
        self.solver, self.precision, self.optimizer = solver, precision, optimizer
        self.learning_rate, self.schedule, self.batch_size = learning_rate, schedule, batch_size
        self.epochs, self.tol, self.scale, self.shuffle = epochs, tol, scale, shuffle
        self.seed, self.threads, self.chunk_rows = seed, threads, chunk_rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES and family_named(self.loss).log_link
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.loss in LOSSES and family_named(self.loss).classifies:
            raise UsageError("StreamRegressor is no classifier: use StreamClassifier.", "loss")
        columns, y = self._read(X, y, reset=True, y_numeric=True)
        refuse_weightless(weights := checked_weights(sample_weight, len(y)))
        return self._keep(self._fit(columns, y, weights))

    @available_if(_can_add_rows)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far."""
        if not hasattr(self, "model_"):
            return self.fit(X, y, sample_weight)
        columns, y = self._read(X, y, reset=False, y_numeric=True)
        model, weights = self.model_, checked_weights(sample_weight, len(y))
        if weights is None:
            weights = np.ones(len(y)) if model.settings.weights else None
        elif weights.any():
            model = _weighted(model, unused_name("weight", columns))
        else:
            return self
        with self._refusing_nan(columns):
            return self._keep(model.update(labelled(columns, y, weights), **self._running))

    def predict(self, X: Any) -> Array:
        (score,) = self._scores(X)
        return self.model_.record.predictor.loss.respond(score)

    def _keep(self, model: api.Model) -> Self:
        self.model_ = model
        intercepts, (self.coef_,) = self._coefficients()
        self.intercept_ = float(intercepts[0])
        return self


def _weighted(model: api.Model, column: str) -> api.Model:
    """The same model, ready for rows with weights: its own rows weighed one each."""
    fit, old = model.record, model.record.predictor
    predictor = msgspec.structs.replace(old, recipe=old.recipe.replace(weights=column))
    return api.Model(
        fit.replace(predictor=predictor, settings=fit.settings.replace(weights=column))
    )

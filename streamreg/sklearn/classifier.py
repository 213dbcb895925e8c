"""The estimator for a target that is a class."""

import warnings
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets

from streamreg import api
from streamreg.errors import DataError, FitError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.sklearn.base import Columns, StreamEstimator, checked_weights, refuse_weightless
from streamreg.sources.values import as_labels

_SEPARATED_ALPHA = 1e-4


class StreamClassifier(ClassifierMixin, StreamEstimator):  # type: ignore[misc]
    """Logistic regression, or for more than two classes multinomial. X is as for the regressor.

    The parameters are streamreg's settings, except that `alpha` without a `penalty` means ridge.
    With neither, the fit is the plain maximum of the likelihood. If the features separate the
    classes there is none, so it warns and uses a weak ridge; `penalty="none"` raises instead.

    `coef_` has a row for each of `classes_`, or one row for two classes, and an entry in it for
    each name in `terms_`. `model_` is the `Model`.

    >>> from streamreg.sklearn import StreamClassifier
    >>> hours, passed = [[1], [2], [3], [4], [5]], ["no", "no", "yes", "no", "yes"]
    >>> StreamClassifier().fit(hours, passed).predict([[0], [6]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        *,
        intercept: bool = True,
        degree: int = 1,
        loss: str = "auto",
        penalty: str | None = None,
        alpha: float | str = "cv",
        l1_ratio: float = 0.5,
        folds: int = 5,
        solver: str = "exact",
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
        self.penalty, self.alpha, self.l1_ratio, self.folds = penalty, alpha, l1_ratio, folds
        self.solver, self.optimizer = solver, optimizer
        self.learning_rate, self.schedule, self.batch_size = learning_rate, schedule, batch_size
        self.epochs, self.tol, self.scale, self.shuffle = epochs, tol, scale, shuffle
        self.seed, self.threads, self.chunk_rows = seed, threads, chunk_rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.loss not in ("auto", "logistic", "multinomial"):
            raise UsageError(f"loss is auto, logistic or multinomial, not {self.loss!r}.", "loss")
        columns, y = self._read(X, y, reset=True, y_numeric=False)
        check_classification_targets(y)
        refuse_weightless(weights := checked_weights(sample_weight, len(y)))
        self.classes_ = np.unique(y if weights is None else y[weights != 0])
        if len(self.classes_) < 2:
            raise DataError("A classifier needs two classes or more, but y has one class.")
        labels = _labels(self.classes_)
        # A row of weight zero may have another class, and any label will do for it.
        target = labels.gather(np.searchsorted(self.classes_[:-1], y))
        loss = {"auto": "logistic" if len(labels) == 2 else "multinomial"}.get(self.loss, self.loss)
        self.model_ = self._fit_bounded(columns, target, weights, loss)
        if not self.model_.converged:
            warnings.warn(" ".join(self.model_.notes), ConvergenceWarning, stacklevel=2)
        self._order = list(map(self.model_.record.predictor.recipe.classes.index, labels))
        self.intercept_, self.coef_ = map(self._decisions, self._coefficients())
        return self

    def decision_function(self, X: Any) -> Array:
        """A score for each class; or for two classes, the log-odds of the second."""
        scores = self._decisions(self._scores(X))
        decisions: Array = scores[0] if len(scores) == 1 else scores.T
        return decisions

    def predict(self, X: Any) -> Array:
        likeliest = self._by_class(self._scores(X)).argmax(axis=0)
        predicted: Array = self.classes_[likeliest]
        return predicted

    def predict_proba(self, X: Any) -> Array:
        probabilities: Array = special.softmax(self._by_class(self._scores(X)), axis=0).T
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        logarithms: Array = special.log_softmax(self._by_class(self._scores(X)), axis=0).T
        return logarithms

    def _fit_bounded(
        self, columns: Columns, target: pl.Series, weights: Array | None, loss: str
    ) -> api.Model:
        try:
            return self._fit(columns, target, weights, loss=loss)
        except FitError as error:
            if self.penalty is not None or self.alpha != "cv":
                raise
            message = f"{error} Fitting with that penalty instead."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
        ridge = {"penalty": "ridge", "alpha": _SEPARATED_ALPHA}
        return self._fit(columns, target, weights, loss=loss, **ridge)

    def _by_class(self, by_score: Array) -> Array:
        """From a row for each of the model's scores to a row for each of `classes_`."""
        if len(by_score) == 1:  # A logistic model's first class has a score of zero.
            by_score = np.concatenate([np.zeros_like(by_score), by_score])
        return by_score[self._order]

    def _decisions(self, by_score: Array) -> Array:
        by_class = self._by_class(by_score)
        return np.diff(by_class, axis=0) if len(by_class) == 2 else by_class


def _labels(classes: Array) -> pl.Series:
    """The model's names for the classes. Those that it could not tell apart are numbered."""
    labels = as_labels(pl.Series(classes.tolist(), strict=False))
    if labels.drop_nulls().n_unique() < len(classes):
        labels = pl.Series(range(len(classes))).cast(pl.String)
    return labels.cast(pl.Enum(labels))

"""streamreg as a scikit-learn estimator. It needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, assert_all_finite, check_array, gen_batches
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from streamreg import api
from streamreg.errors import DataError, UsageError
from streamreg.families import family_named
from streamreg.kernels.compiler import Array
from streamreg.model import scoring
from streamreg.settings import FIELDS, LOSSES, RUNNING
from streamreg.sources.bags import FEATURES
from streamreg.sources.targets import named_columns

_DENSE_VALUES = 2**20  # How many are held at a time, when a sparse X must be made dense.


def _can_add_rows(estimator: "StreamRegressor") -> bool:
    searches = estimator.penalty not in (None, "none") and estimator.alpha == "cv"
    loss = LOSSES.get(estimator.loss)
    if searches or not (estimator.solver == "exact" and loss and loss.quadratic):
        raise AttributeError(
            "partial_fit needs solver='exact', loss='squared' and, with a penalty, a number for "
            "alpha. Nothing else can equal fit without the earlier rows."
        )
    return True


class StreamRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression that reads X where it lies, without a copy.

    The parameters are streamreg's settings, except that `alpha` without a `penalty` means ridge.
    Once fitted, `model_` is the `Model`, whose columns are x0, x1 and so on. `coef_` has an entry
    for each name in `terms_`, zero for a term that was dropped.

    A sparse X is one column of bags, `features`, whose terms a penalty does not standardize.
    `coef_` then has an entry for each column of X, zero for a column that had no values.
    """

    def __init__(
        self,
        *,
        intercept: bool = True,
        degree: int = 1,
        loss: str = "squared",
        quantile: float = 0.5,
        huber_delta: float | None = None,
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
        self.intercept, self.degree = intercept, degree
        self.loss, self.quantile, self.huber_delta = loss, quantile, huber_delta
        self.penalty, self.alpha, self.l1_ratio, self.folds = penalty, alpha, l1_ratio, folds
        self.solver, self.precision, self.optimizer = solver, precision, optimizer
        self.learning_rate, self.schedule, self.batch_size = learning_rate, schedule, batch_size
        self.epochs, self.tol, self.scale, self.shuffle = epochs, tol, scale, shuffle
        self.seed, self.threads, self.chunk_rows = seed, threads, chunk_rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.degree == 1
        return tags

    @property
    def terms_(self) -> list[str]:
        if self._is_sparse:
            return [f"{FEATURES}={at}" for at in range(self.n_features_in_)]
        return self.model_.record.terms.names[self.model_.settings.intercept :]

    @property
    def _is_sparse(self) -> bool:
        return bool(self.model_.record.predictor.recipe.bags)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, sample_weight, None)

    @available_if(_can_add_rows)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far."""
        return self._learn(X, y, sample_weight, getattr(self, "model_", None))

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_checks(finite=self._is_sparse))
        record = self.model_.record
        if self._is_sparse:
            predictions: Array = X @ self.coef_ + self.intercept_
        elif issparse(X):
            batches = gen_batches(X.shape[0], _DENSE_VALUES // X.shape[1] + 1)
            parts = [scoring.predict_matrix(record, X[rows].toarray()) for rows in batches]
            predictions = np.concatenate(parts)
        else:
            predictions = scoring.predict_matrix(record, np.asarray(X))
        if not np.isfinite(predictions).all():  # As any value that is not finite makes them.
            assert_all_finite(X, input_name="X")
        return predictions

    def _learn(self, X: Any, y: Any, weights: Any, earlier: api.Model | None) -> Self:
        if self.loss in LOSSES and family_named(self.loss).classifies:
            raise UsageError("StreamRegressor is no classifier: use streamreg.fit.", "loss")
        as_bags = self._is_sparse if earlier else issparse(X)
        if as_bags and self.degree != 1:
            raise UsageError("degree needs a dense X; a sparse one has no products.", "degree")
        X, y = validate_data(
            self, X, y, reset=not earlier, y_numeric=True, **_checks(finite=as_bags)
        )
        if as_bags != issparse(X):  # Later rows take the form of the first.
            X = csr_array(X) if as_bags else X.toarray()
        data = named_columns(X if as_bags else np.asarray(X)) | {"y": y}
        if weights is not None or (earlier and earlier.settings.weights):
            data["weight"] = _weights(weights, len(y))
        try:
            if earlier is None:
                self.model_ = api.fit(data, **self._settings(weighted="weight" in data))
            elif "weight" in data and not data["weight"].any():
                return self
            else:
                earlier = _weighted(earlier) if "weight" in data else earlier
                self.model_ = earlier.update(data, **self._running())
        except DataError:
            assert_all_finite(X, input_name="X")  # In the words that scikit-learn's users know.
            if "weight" in data and not data["weight"].any():
                raise DataError("Every sample_weight is zero.") from None
            raise
        self.intercept_, self.coef_ = self._coefficients()
        return self

    def _coefficients(self) -> tuple[float, Array]:
        record = self.model_.record
        values = np.where(np.isnan(record.values), 0.0, record.values)
        intercept, slopes = (values[0], values[1:]) if record.settings.intercept else (0.0, values)
        if not self._is_sparse:
            return float(intercept), slopes
        coef = np.zeros(self.n_features_in_)
        coef[record.predictor.levels[0].labels.cast(int).to_numpy()] = slopes
        return float(intercept), coef

    def _settings(self, weighted: bool) -> dict[str, Any]:
        """Only what differs from its default, as a setting without effect is an error."""
        given = {k: v for k, v in vars(self).items() if k in FIELDS and v != FIELDS[k].default}
        if self.penalty is None and "alpha" in given:
            given["penalty"] = "ridge"
        weights = "weight" if weighted else None
        return given | {"target": "y", "missing": "error", "weights": weights}

    def _running(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in RUNNING}


def _checks(finite: bool) -> dict[str, Any]:
    """A pass over a dense X finds values that are not finite, which saves reading it for that.

    A bag would take NaN for a missing value, so `finite` asks for the check all the same.
    """
    return {"accept_sparse": "csr", "ensure_all_finite": finite}


def _weights(weights: Any, rows: int) -> Array:
    if weights is None or np.isscalar(weights):
        return np.full(rows, 1.0 if weights is None else weights, float)
    checked: Array = check_array(weights, ensure_2d=False, input_name="sample_weight")
    if checked.shape != (rows,):
        raise DataError(f"sample_weight has the shape {checked.shape}, but X has {rows:,} rows.")
    return checked.astype(float, copy=False)


def _weighted(model: api.Model) -> api.Model:
    """The same model, ready for rows with weights: its own rows weighed one each."""
    fit, old = model.record, model.record.predictor
    recipe = old.recipe.replace(weights="weight")
    predictor = type(old)(recipe, old.loss, old.levels, old.shift, old.beta, old.shares)
    return api.Model(
        fit.replace(predictor=predictor, settings=fit.settings.replace(weights="weight"))
    )

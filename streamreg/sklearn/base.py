"""What the regressor and the classifier share: X as named columns, and a fit's coefficients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, assert_all_finite, check_array, column_or_1d, gen_batches
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from streamreg import api
from streamreg.errors import DataError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.model import scoring
from streamreg.settings import FIELDS, RUNNING
from streamreg.sklearn.frames import columns_of, has_text
from streamreg.sources.bags import FEATURES
from streamreg.sources.base import find_column
from streamreg.sources.targets import named_columns
from streamreg.terms.classes import ClassTerms

_DENSE_VALUES = 2**20  # How many are held at a time, when a sparse X must be made dense.

Columns = dict[str, Any]


class StreamEstimator(BaseEstimator):  # type: ignore[misc]
    """X is a matrix, a sparse matrix, or a data frame with text: the same kind as in `fit`."""

    model_: api.Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.degree == 1
        return tags

    @property
    def terms_(self) -> list[str]:
        """The name of each entry of `coef_`."""
        if self._form == "sparse":
            return [f"{FEATURES}={at}" for at in range(self.n_features_in_)]
        terms = self.model_.record.terms
        each = terms.each if isinstance(terms, ClassTerms) else terms
        return each.names[self.model_.settings.intercept :]

    def _read(self, X: Any, y: Any, reset: bool, y_numeric: bool) -> tuple[Columns, Array]:
        """X as columns, and y, once scikit-learn has checked them."""
        if reset:
            self._form = "sparse" if issparse(X) else "frame" if has_text(X) else "matrix"
        if self._form == "frame":
            y = column_or_1d(y, dtype=float if y_numeric else None, warn=True)
            assert_all_finite(y, input_name="y")
            check_consistent_length(X, y)
            return self._frame_columns(X, reset), y
        as_bags = self._form == "sparse"
        if as_bags and self.degree != 1:
            raise UsageError("degree needs a dense X; a sparse one has no products.", "degree")
        X, y = validate_data(self, X, y, reset=reset, y_numeric=y_numeric, **self._matrix_checks)
        if as_bags != issparse(X):
            X = csr_array(X) if as_bags else X.toarray()
        return named_columns(X if as_bags else np.asarray(X)), y

    def _frame_columns(self, X: Any, reset: bool) -> Columns:
        validate_data(self, X, reset=reset, skip_check_array=True)
        numbered = [f"x{at}" for at in range(self.n_features_in_)]
        return dict(zip(getattr(self, "feature_names_in_", numbered), columns_of(X), strict=True))

    @property
    def _matrix_checks(self) -> dict[str, Any]:
        """A dense X is not searched for NaN here, as the fit's own pass finds any.

        A sparse X must be, because a bag would silently take NaN for an absent entry.
        """
        return {"accept_sparse": "csr", "ensure_all_finite": self._form == "sparse"}

    def _fit(self, columns: Columns, y: Any, weights: Array | None, **settings: Any) -> api.Model:
        """Parameters at their defaults are left out, as `fit` refuses one that has no effect."""
        parameters = self.get_params().items()
        given = {name: value for name, value in parameters if value != FIELDS[name].default}
        if self.penalty is None and "alpha" in given:
            given["penalty"] = "ridge"
        given |= {"target": unused_name("y", columns), "missing": "error"}
        if weights is not None:
            given["weights"] = unused_name("weight", columns)
        if self._form == "frame":  # A training fold may lack a level, yet its rows need scores.
            given |= {"features": list(columns), "unseen": "average"}
        with self._refusing_nan(columns):
            return api.fit(labelled(columns, y, weights), by=None, **given | settings)

    @contextmanager
    def _refusing_nan(self, columns: Columns) -> Iterator[None]:
        """If a pass fails on a matrix that is not finite, raise scikit-learn's error for that."""
        try:
            yield
        except DataError:
            for column in columns.values() if self._form == "matrix" else ():
                assert_all_finite(column, input_name="X")
            raise

    @property
    def _running(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if name in RUNNING}

    def _coefficients(self) -> tuple[Array, Array]:
        """The intercept of each of the model's scores, and a row of slopes for each."""
        record = self.model_.record
        space, terms = record.predictor.space, record.terms
        each = terms.each if isinstance(terms, ClassTerms) else terms
        raw = np.zeros(space.size)
        raw[record.places] = record.values[record.kept]
        by_score = raw.reshape(each.size, -1).T
        slopes = by_score[:, each.places[record.settings.intercept :]]
        if self._form != "sparse":
            return by_score[:, 0], slopes
        coef = np.zeros((len(slopes), self.n_features_in_))
        coef[:, record.predictor.levels[0].labels.cast(int).to_numpy()] = slopes
        return by_score[:, 0], coef

    def _scores(self, X: Any) -> Array:
        """A row for each of the model's scores."""
        check_is_fitted(self, "model_")
        record = self.model_.record
        if self._form == "frame":
            columns = self._frame_columns(X, reset=False)
            reading = api.later_data(record, "predict", columns, self._running)
            with reading as (source, settings, driver):
                return np.atleast_2d(driver.run(scoring.all_scores(record, source, settings)))
        X = validate_data(self, X, reset=False, **self._matrix_checks)
        if self._form == "sparse":
            intercepts, coef = self._coefficients()
            scores: Array = (X @ coef.T + intercepts).T
        elif issparse(X):
            batches = gen_batches(X.shape[0], _DENSE_VALUES // X.shape[1] + 1)
            scores = np.hstack([scoring.predict_matrix(record, X[at].toarray()) for at in batches])
        else:
            scores = scoring.predict_matrix(record, np.asarray(X))
        if not np.isfinite(scores).all():  # Only then can X have a value that is not finite.
            assert_all_finite(X, input_name="X")
        return np.atleast_2d(scores)


def unused_name(name: str, columns: Columns) -> str:
    return unused_name(f"{name}_", columns) if find_column(name, columns) else name


def labelled(columns: Columns, y: Any, weights: Array | None) -> Columns:
    data = columns | {unused_name("y", columns): y}
    return data if weights is None else data | {unused_name("weight", columns): weights}


def checked_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    if np.isscalar(weights):
        return np.full(rows, weights, float)
    checked: Array = check_array(weights, ensure_2d=False, input_name="sample_weight")
    if checked.shape != (rows,):
        raise DataError(f"sample_weight has the shape {checked.shape}, but X has {rows:,} rows.")
    return checked.astype(float, copy=False)


def refuse_weightless(weights: Array | None) -> None:
    if weights is not None and not weights.any():
        raise DataError("Every sample_weight is zero.")

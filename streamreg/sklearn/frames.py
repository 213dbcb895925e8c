"""Data frames of pandas, polars or Arrow, which may have columns of text."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError


def has_text(X: Any) -> bool:
    """Whether X is a data frame that a matrix of numbers could not stand for."""
    if isinstance(X, pa.Table):
        X = pl.DataFrame(X.slice(0, 0))
    if isinstance(X, pl.DataFrame):
        return not all(kind.is_numeric() or kind == pl.Boolean for kind in X.dtypes)
    if not hasattr(X, "infer_objects"):
        return False
    return any(kind.kind not in "biuf" for kind in X.infer_objects().dtypes)


def columns_of(X: Any) -> list[Any]:
    if isinstance(X, pa.Table):
        return list(X.columns)
    if isinstance(X, pl.DataFrame):
        return X.get_columns()
    if hasattr(X, "infer_objects"):
        return [column for _, column in X.items()]
    raise DataError(
        f"The model was fitted on a data frame with text, so X must be one too, "
        f"not {type(X).__name__} of the shape {np.shape(X)}."
    )

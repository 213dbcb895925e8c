"""Test statistics, p-values and intervals, from a fit's coefficients and standard errors."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import scipy

from streamreg.errors import UsageError
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit, JointTest


class Estimates(NamedTuple):
    """For each term of a fit's `coef`. What the fit does not give is NaN."""

    coef: Array
    std_error: Array
    t: Array
    p: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, coef: Array, error: Array, df: Any, level: float, exact: Any = False) -> Self:
        """`df` and `exact` may be arrays too. An exact fit's tests would mean nothing."""
        with np.errstate(divide="ignore", invalid="ignore"):
            t = coef / np.where(exact, np.nan, error)
        distinct, which = np.unique(df, return_inverse=True)  # The inverse of t is slow.
        margin = np.array([critical_value(level, own) for own in distinct])[which] * error
        return cls(
            coef, error, t, 2 * scipy.special.stdtr(df, -np.abs(t)), coef - margin, coef + margin
        )


def critical_value(level: float, df: int | None) -> float:
    """How many standard errors to each side give an interval of this level."""
    if not 0 < level < 1:
        raise UsageError(f"An interval's level lies between 0 and 1, such as 0.95; not {level}.")
    return float(scipy.special.stdtrit(np.inf if df is None else df, 0.5 + level / 2))


def joint_p(test: JointTest, df: int | None) -> float:
    if df is None:
        return float(scipy.special.chdtrc(test.terms, test.f * test.terms))
    return float(scipy.special.fdtrc(test.terms, df, test.f))


def estimates(fit: Fit, level: float = 0.95) -> Estimates:
    coef = fit.values[fit.kept]
    error = np.array([*fit.std_error.values()], float) if fit.std_error else coef * np.nan
    df, exact = (fit.inference.df, fit.inference.exact) if fit.inference else (None, False)
    return Estimates.of(coef, error, np.inf if df is None else df, level, exact)


def coefficient_table(fit: Fit, level: float = 0.95) -> pl.DataFrame:
    """A row for each term, with nulls for what the fit does not give."""
    terms = {"term": pl.Series(list(fit.coef), dtype=pl.String)}
    return pl.DataFrame(terms | estimates(fit, level)._asdict(), nan_to_null=True)

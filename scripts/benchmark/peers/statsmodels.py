"""statsmodels."""

import pandas as pd
import statsmodels.api as sm

from ..job import Facts, Job


def whole_script(job: Job) -> Facts:
    """What a pandas user would write for a small file."""
    frame = pd.read_csv(job.path)
    result = sm.OLS(frame[job.target], sm.add_constant(frame[job.numbers])).fit()
    print(result.summary())
    return job.slopes(result.params[job.numbers])


def least_squares(job: Job) -> Facts:
    return _facts(sm.OLS(*_design(job)).fit(method="qr"))


def logistic(job: Job) -> Facts:
    return _facts(sm.Logit(*_design(job)).fit(tol=1e-12))


def median(job: Job) -> Facts:
    return job.slopes(sm.QuantReg(*_design(job)).fit(q=0.5).params[job.numbers])


def _design(job: Job) -> tuple[pd.Series, pd.DataFrame]:
    frame = pd.read_parquet(job.path, columns=job.columns).dropna()
    X = pd.get_dummies(frame[job.features], prefix_sep="=", drop_first=True, dtype=float)
    return frame[job.target].astype(float), X.assign(**{"(intercept)": 1.0})


def _facts(result) -> Facts:
    return {"coef": result.params.to_dict(), "std_error": result.bse.to_dict()}

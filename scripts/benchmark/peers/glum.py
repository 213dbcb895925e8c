"""glum, which keeps categories as codes."""

from dataclasses import replace
from typing import Any

import numpy as np
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV

from ..job import Facts, Job
from . import loading


def fit(job: Job, family: str = "normal", **options: float) -> Facts:
    frame, features = loading.pandas_table(job), job.features
    if "interact" in job.settings:
        # Two categories and their product span the same terms as one category of the pairs.
        first, second = (frame[name].cat for name in job.categories)
        pairs = first.codes.astype(int) * len(second.categories) + second.codes
        frame["pair"], features = pairs.astype("category"), [*job.numbers, "pair"]
    model = GeneralizedLinearRegressor(
        family=family, alpha=0, solver="irls-ls", drop_first=True, **options
    )
    return job.slopes(model.fit(frame[features], frame[job.target]).coef_)


def fit_with_errors(job: Job, family: str) -> Facts:
    model = GeneralizedLinearRegressor(
        family=family,
        alpha=0,
        solver="irls-ls",
        drop_first=True,
        robust=False,
        expected_information=True,
    )
    model.fit(**_with_exposure(job), store_covariance_matrix=True)
    errors = np.sqrt(model.covariance_matrix_.diagonal()[1:])
    return job.slopes(model.coef_) | {"std_error": job.slopes(errors)["coef"]}


def lasso_cv(job: Job, family: str) -> Facts:
    """On streamreg's grid, which is a fifth as long as glum's default."""
    model = GeneralizedLinearRegressorCV(
        family=family, l1_ratio=1, cv=5, n_alphas=21, min_alpha_ratio=1e-5, scale_predictors=True
    )
    return job.slopes(model.fit(**_with_exposure(job)).coef_)


def _with_exposure(job: Job) -> dict[str, Any]:
    frame = loading.pandas_table(replace(job, numbers=[*job.numbers, "exposure"]))
    offset = np.log(frame["exposure"].to_numpy())
    return {"X": frame[job.features], "y": frame[job.target].to_numpy(), "offset": offset}

"""glum with a formula, whose natural cubic spline is called `cr`."""

import re

from glum import GeneralizedLinearRegressor

from ..job import Job
from . import loading


def fit(job: Job, formula: str) -> None:
    formula = re.sub(r"ns\((\w+), (\d+)\)", r"cr(\1, df=\2, constraints='center')", formula)
    model = GeneralizedLinearRegressor(alpha=0, solver="irls-ls", drop_first=True, formula=formula)
    model.fit(loading.pandas_table(job))

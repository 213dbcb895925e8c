"""statsmodels, which is the quickest on a few rows."""

import statsmodels.api as sm
import statsmodels.formula.api as smf

from ...job import Job
from .. import loading

_FAMILIES = {"poisson": sm.families.Poisson(), "tweedie": sm.families.Tweedie(var_power=1.5)}


def fit(job: Job) -> None:
    table = loading.table(job)
    X = table.select(job.features).to_dummies(job.categories, drop_first=True).to_numpy()
    family = _FAMILIES[job.settings["loss"]]
    sm.GLM(table[job.target].to_numpy(), sm.add_constant(X), family).fit()


def formula(job: Job) -> None:
    smf.ols(job.settings["formula"].replace("^", "**"), loading.pandas_table(job)).fit()


def show(job: Job) -> None:
    """Of a fit on few rows, as they are saved with it. Its figures are worked out beforehand."""
    X, y = loading.arrays(job, loading.table(job).head(2 * len(job.numbers) + 100))
    result = sm.OLS(y, sm.add_constant(X)).fit()
    result.summary()
    result.save(path := job.output("model.pickle"))
    with job.timed():
        print(sm.load(path).summary())

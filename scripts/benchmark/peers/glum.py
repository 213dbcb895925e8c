"""glum, which keeps categories as codes."""

from glum import GeneralizedLinearRegressor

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

"""The log-likelihood of a fit with the log link: that of the saturated model, less the cost.

The saturated model predicts every target exactly, so its part depends on no coefficient.
"""

from collections.abc import Callable
from functools import partial

from streamreg.estimators.covariance import likelihood_figures
from streamreg.families import Family, Figures
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import Moments
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import Rows


def saturated_sums(loss: Family, dispersion: float = 1.0) -> Callable[[], Moments]:
    return partial(Moments, 1, partial(_per_weight, loss, dispersion))


def likelihood_from(
    saturated: Moments, metrics: Metrics, terms: int, dispersion: float = 1.0
) -> Figures:
    """The log-likelihood, AIC and BIC. As in statsmodels, the dispersion counts as no term."""
    mean = float(saturated.mean[0]) - metrics.cost / dispersion
    return likelihood_figures(mean * saturated.weight, metrics.rows, terms)


def _per_weight(loss: Family, dispersion: float, rows: Rows) -> Numbers:
    return Numbers.of(loss.saturated(rows.y, rows.weights, dispersion)[None])

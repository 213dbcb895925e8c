"""The log-likelihood of a fit with the log link: that of the saturated model, less the cost.

The saturated model predicts every target exactly, so its part depends on no coefficient.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamreg.estimators.covariance import likelihood_figures
from streamreg.families import Family, Figures
from streamreg.model.record import Fit
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import Moments
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import UNWEIGHTED, Rows


def saturated_sums(loss: Family, dispersion: float = 1.0) -> Callable[[], Moments]:
    return partial(Moments, 1, partial(_per_weight, loss, dispersion))


def likelihood_from(
    saturated: Moments, metrics: Metrics, terms: int, dispersion: float = 1.0, shift: float = 0.0
) -> Figures:
    """The log-likelihood, AIC and BIC. As in statsmodels, the dispersion counts as no term.

    `shift` is added to each row's part of the `saturated` sums.
    """
    mean = float(saturated.mean[0]) + shift - metrics.cost / dispersion
    return likelihood_figures(mean * saturated.weight, metrics.rows, terms)


def with_likelihood(fit: Fit, metrics: Metrics, at_one: Moments, rows: Feed | Rows) -> Plan[Fit]:
    """`at_one` has the saturated sums for a dispersion of one, from the first pass.

    Another dispersion changes every row's part alike, unless they have weights. That takes a pass.
    """
    loss, dispersion = fit.predictor.loss, fit.statistics["dispersion"] or 1.0
    if loss.has_dispersion and fit.settings.weights:
        sums, shift = (yield from fold(rows, saturated_sums(loss, dispersion), "Likelihood")), 0.0
    else:
        part = partial(loss.saturated, np.ones(1), UNWEIGHTED)
        sums, shift = at_one, (part(dispersion) - part(1.0)).item()
    figures = likelihood_from(sums, metrics, len(fit.kept), dispersion, shift)
    return fit.replace(statistics=fit.statistics | figures)


def _per_weight(loss: Family, dispersion: float, rows: Rows) -> Numbers:
    return Numbers.of(loss.saturated(rows.y, rows.weights, dispersion)[None])

"""A penalty on the products of columns that lie far from zero, such as a year or a timestamp.

The penalty is on the raw products, and those are nearly collinear: x explains all but a share of
about (sd/mean)² of the variance of x². A solver must resolve that share, if the penalty is too weak
to hold it at zero. One that does not centre the terms loses another factor of (sd/mean)².
"""

import numpy as np

from streamreg.model.formatting import listed
from streamreg.model.record import Fit
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.terms.design import Design

_WEAKEST_TRIED = 1e-7  # About the least alpha that cross-validation tries.
_LEAST_SHARE = 1e-11  # That float64 resolves, of a centred term's variance,
_LEAST_UNCENTRED_SHARE = 1e-14  # and of any term's mean square.
_NEGLIGIBLE = 1e-4  # A ridge that leaves this little of an effect holds it at zero.


def unresolved_columns(
    design: Design, moments: Moments, settings: Settings, centred: bool
) -> list[str]:
    """The columns whose products are too alike for a float64 solver, under this penalty."""
    alpha = _WEAKEST_TRIED if settings.alpha == "cv" else settings.alpha
    lasso, ridge = alpha * settings.lasso_share, alpha * (1 - settings.lasso_share)
    sd = np.sqrt(moments.variance)
    # Of each column's mean square, the share that is its variance.
    shares = np.divide(sd, moments.root_mean_square, out=np.ones_like(sd), where=sd > 0) ** 2
    products = [(monomial, False) for monomial in design.wanted_monomials if len(monomial) > 1]
    products += [(design.monomials[m], True) for _, m in design.wanted_blocks if m]
    found = set[int]()
    for monomial, by_level in products:
        own = shares[list(monomial)]
        # Of the product's variance, about the share that the terms of lower degree leave.
        share = own.prod() / (1.0 if by_level else own.max())
        if ridge * _NEGLIGIBLE > share or lasso > share**0.5 * sd[-1]:
            share = 1.0  # The penalty holds that part at zero, so it need not be resolved.
        if share < _LEAST_SHARE or (not centred and share * own.min() < _LEAST_UNCENTRED_SHARE):
            found.add(monomial[own.argmin()])
    return [design.recipe.column_of[design.recipe.numbers[j]] for j in sorted(found)]


def check_resolution(fit: Fit) -> Fit:
    """A fit that could not resolve its products is not known to have converged."""
    settings = fit.settings
    in_double_double = settings.closed_form and not (settings.lasso_share or settings.by)
    if not settings.penalized or in_double_double:
        return fit
    (moments := Moments(0)).restore(fit.state["moments"])
    settings, centred = settings.replace(alpha=fit.alpha), settings.solver == "exact"
    if not (columns := unresolved_columns(fit.terms.design, moments, settings, centred)):
        return fit
    return fit.replace(converged=False).noting(
        "These columns are so far from zero that this fit may not have told their products apart: "
        f"{listed(columns)}. Subtract a typical value from each with derive."
    )

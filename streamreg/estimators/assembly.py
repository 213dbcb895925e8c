"""From any solver's coefficients to the record of a fit."""

import numpy as np

from streamreg.errors import FitError
from streamreg.families import Family, Figures
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit, Predictor
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.names import Terms
from streamreg.terms.space import Space


def assemble(
    terms: Terms,
    kept: Array,
    space: Space,
    beta: Array,
    loss: Family,
    tally: Tally,
    moments: Moments,
    level_weights: Array,
    metrics: Figures,
    raw: Array | None = None,
) -> Fit:
    """A fit from coefficients in a space's basis. `kept` says which of the terms were fitted."""
    raw = space.raw(beta) if raw is None else raw
    if not np.isfinite(raw).all():
        raise FitError("The coefficients overflow. Rescale the largest columns with derive.")
    recipe, settings = terms.design.recipe, terms.settings
    names = np.array(terms.names, object)
    shares = level_weights / moments.weight
    return Fit(
        target=recipe.target,
        rows=tally.rows,
        rows_skipped=tally.skipped,
        missing=tally.missing,
        coef=dict(zip(names[kept], (raw[terms.places[kept]] + 0.0).tolist(), strict=True)),
        dropped=names[~kept].tolist(),
        metrics=metrics,
        alpha=None if settings.alpha == "cv" else settings.alpha,
        notes=list(tally.notes),
        settings=settings.stored(),
        predictor=Predictor(recipe, loss, list(map(list, terms.levels)), space.shift, beta, shares),
        state={"moments": moments.state()},
    )

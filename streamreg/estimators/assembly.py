"""From any solver's coefficients to the record of a fit."""

import numpy as np

from streamreg.errors import FitError
from streamreg.estimators.notes import label_notes
from streamreg.families import Family, Figures
from streamreg.kernels.compiler import Array
from streamreg.model.curves import curves_of
from streamreg.model.formatting import count_of
from streamreg.model.record import Fit, Predictor
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.classes import identified, terms_for
from streamreg.terms.names import Terms
from streamreg.terms.space import Space

_MOST_LABELS_CHECKED = 20_000  # More than this are identifiers, in which case matters.


def spans_constant(terms: Terms, moments: Moments) -> bool:
    """Whether the terms can fit a constant. If not, the training R² is measured from zero."""
    steady = (moments.low == moments.high) & (moments.low != 0)
    return (
        terms.settings.intercept
        or any(column + 1 in terms.places for column in np.flatnonzero(steady[:-1]))
        or any(not b.multiplier for b in terms.design.wanted_blocks - {*terms.design.bag_blocks})
    )


def training_figures(metrics: Metrics, terms: Terms, moments: Moments) -> Figures:
    """Most losses have no bias at their minimum, so one within a solver's tolerance is zero."""
    figures = metrics.figures(centred=spans_constant(terms, moments))
    if "bias" in figures and abs(figures["bias"] or 0.0) <= 1e-6 * moments.variance[-1] ** 0.5:
        figures["bias"] = 0.0
    return figures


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
    places = terms_for(loss, terms).places
    if loss.per_class:
        beta, raw = identified(terms, beta, raw)
        kept = np.resize(kept, len(places))
    if not np.isfinite(raw).all():
        raise FitError("The coefficients overflow. Rescale the largest columns with derive.")
    recipe, settings = terms.design.recipe, terms.settings
    shares = level_weights / moments.weight
    notes = list(tally.notes)
    if tally.weightless:
        notes.append(f"Left out {count_of(tally.weightless, 'row')} of weight zero.")
    for column, levels in zip(recipe.categories, terms.levels, strict=False):
        if len(levels) <= _MOST_LABELS_CHECKED:
            notes += label_notes(column, levels.labels)
    fit = Fit(
        target=recipe.target,
        rows=tally.rows,
        rows_skipped=tally.skipped,
        missing=tally.missing,
        values=np.where(kept, raw[places] + 0.0, np.nan),
        sd=np.sqrt(moments.variance),
        metrics=metrics,
        alpha=None if settings.alpha == "cv" else settings.alpha,
        notes=notes,
        settings=settings.stored(),
        predictor=Predictor(recipe, loss, list(terms.levels), space.shift, beta, shares),
        state={"moments": moments.state()},
    )
    return fit.replace(curves=curves_of(fit))

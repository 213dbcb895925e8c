"""Exact fits on more rows, without the old ones: `update` and `merge`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from streamreg.errors import DataError, UsageError
from streamreg.estimators.checks import check_data
from streamreg.estimators.covariance import needs_sandwich
from streamreg.estimators.least_squares.fit import (
    first_pass,
    least_squares_fit,
    needs_second_pass,
    second_pass,
)
from streamreg.estimators.least_squares.ledger import (
    Entry,
    Ledger,
    is_retry,
    merged,
    rows_digest,
    selects,
)
from streamreg.estimators.least_squares.solution import Solution, solve
from streamreg.estimators.least_squares.sums import Sums
from streamreg.estimators.raw_products import check_resolution
from streamreg.estimators.task import Task
from streamreg.model.record import Fit
from streamreg.passes.plan import Plan
from streamreg.passes.spool_file import SpoolFile
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Source
from streamreg.terms.factors import Bins, Cut, Spline, short

# What cannot be combined exactly, and why.
_OBSTACLES: tuple[tuple[Callable[[Fit], object], str], ...] = (
    (lambda fit: fit.settings.by, "has a model for each group"),
    (lambda fit: fit.settings.absorb, "has absorbed effects, which all the rows decide together"),
    (lambda fit: fit.settings.endogenous, "has instruments, whose sums it does not keep"),
    (
        lambda fit: not fit.settings.closed_form or "gram" not in fit.private_state,
        "is not an exact least-squares fit, and only those can be summed",
    ),
    (
        lambda fit: needs_sandwich(fit.settings) or (fit.statistics and not fit.inference),
        "has robust or clustered errors, which need every row's residual from the new fit",
    ),
    (
        lambda fit: fit.predictor.recipe.fill is not None,
        "filled its gaps with its own rows' means (missing: mean), which more rows would change",
    ),
    (
        lambda fit: fit.settings.cross_validated,
        "has alpha: cv, and does not keep its folds; give alpha a number",
    ),
    (lambda fit: fit.settings.half_life, "has a half_life, so it has partly forgotten its rows"),
)


def check_update(fit: Fit, settings: Settings) -> None:
    """Refuse, before any data is opened, an update with these settings that cannot be right."""
    _refuse_obstacles(fit, "This model")
    if settings.where is None and selects(fit.settings.where):
        raise UsageError(
            f"The model was fitted on the rows where {fit.settings.where}. Give where for the new "
            'rows too: that condition, another, or "true" for every row.',
            "where",
        )


def update(fit: Fit, source: Source, settings: Settings, files: list[Entry]) -> Plan[Fit | None]:
    """Add the rows of `source`, which has `files`; or give None, if it has nothing new.

    `settings` are the fit's and this command's.
    """
    old, settings = Sums.of_fit(fit), _without_holdout(settings)
    ledger = _ledger_of(fit, old)
    task = Task(source, settings, old.design, SpoolFile)
    new, survey = yield from first_pass(task, {})
    if not (new.tally.rows or new.tally.skipped or new.tally.weightless):
        return None
    # A small addition may well be mostly gaps; the summary counts them.
    lenient = replace(task, settings=settings.replace(missing="drop"))
    check_data(lenient, new.tally, new.moments, [])
    sums = old.joined(new)
    solution = _solve(sums, settings)
    trusted = solution.accurate and solution.sure_of_rank and settings.precision != "high"
    if needs_second_pass(new, trusted):
        sums = old.joined((yield from second_pass(task, survey, new)))
        solution = _solve(sums, settings)
    if is_retry(ledger, part := rows_digest(new, settings, files), settings):
        return None
    ledger = Ledger([*ledger.files, *files], [*ledger.parts, part])
    return ledger.kept_in(_combined(sums, solution, [fit]))


def merge(fits: Sequence[Fit], names: Sequence[str]) -> Fit:
    """The fit on all the rows of `fits`, which messages call by `names`."""
    if not fits:
        raise UsageError("There are no models to merge.")
    first, ledgers, parts = fits[0], [], []
    for fit, name in zip(fits, names, strict=True):
        _refuse_obstacles(fit, name)
        _refuse_other_cuts(first, fit, names[0], name)
        theirs = _outline(fit)
        for aspect, value in _outline(first).items():
            if theirs[aspect] != value:
                raise DataError(
                    f"The models differ in {aspect}: {names[0]} has {value!r}, "
                    f"and {name} has {theirs[aspect]!r}."
                )
        sums = Sums.of_fit(fit)
        ledgers.append(_ledger_of(fit, sums))
        parts.append(sums.restricted(first.predictor.space.design))
    ledger, sums = merged(ledgers, names), reduce(Sums.joined, parts)
    # If any part left rows out, an update of the whole must say which rows it wants.
    where = next(filter(selects, (fit.settings.where for fit in fits)), None)
    solution = _solve(sums, _without_holdout(first.settings).replace(where=where))
    passes = max(fit.passes for fit in fits)
    return ledger.kept_in(_combined(sums, solution, fits)).replace(passes=passes)


def _refuse_obstacles(fit: Fit, name: str) -> None:
    for applies, reason in _OBSTACLES:
        if applies(fit):
            raise DataError(f"{name} cannot be combined with other rows: it {reason}.")


def _refuse_other_cuts(first: Fit, other: Fit, first_name: str, other_name: str) -> None:
    theirs = {factor.column: factor for factor in other.predictor.recipe.factors}
    for ours in first.predictor.recipe.factors:
        if ours.column not in theirs or ours == theirs[ours.column]:
            continue
        if isinstance(ours, Cut):
            setting, noun = ("spline", "knots") if isinstance(ours, Spline) else ("bins", "edges")
            cuts = ",".join(map(short, getattr(ours, noun)))
            raise DataError(
                f"{first_name} and {other_name} differ in the {noun} of {ours.column!r}. Fit every "
                f"part with the same ones, as these: --{setting} '{ours.column}=[{cuts}]'"
                f", or in Python {setting}={{{ours.column!r}: [{cuts}]}}."
            )


def _ledger_of(fit: Fit, sums: Sums) -> Ledger:
    """A fit that was never combined is its own only part."""
    ledger = Ledger.of(fit)
    return Ledger(ledger.files, ledger.parts or [rows_digest(sums, fit.settings, ledger.files)])


def _outline(fit: Fit) -> dict[str, object]:
    """What must be the same for two fits' sums to mean the same."""
    recipe, settings = fit.predictor.recipe, fit.settings
    return {
        "target": recipe.target,
        "features": sorted(recipe.features),
        "which columns are categories": sorted(recipe.inputs("labels")),
        "which columns have bins": sorted(f.column for f in recipe.factors if isinstance(f, Bins)),
        "which columns are bags": sorted(recipe.inputs("entries")),
        "hash_bits": recipe.hash_bits,
        "which columns are dates": sorted(n for n, k in recipe.kinds.items() if k is Kind.DATE),
        "degree and interact": sorted("*".join(sorted(p)) for p in recipe.products() if len(p) > 1),
        "derive": {name: sql for name, sql in recipe.derive.items() if name in recipe.kinds},
        **{
            name: getattr(settings, name)
            for name in ("weights", "offset", "intercept", "reference", "penalty", "l1_ratio")
        },
        "alpha": fit.alpha,
    }


def _solve(sums: Sums, settings: Settings) -> Solution:
    sums.design.check_size(sums.design.sizes(sums.levels), settings)
    return solve(sums, settings)


def _without_holdout(settings: Settings) -> Settings:
    return settings.replace(holdout=0.0, holdout_where=None, split_by=None)


def _combined(sums: Sums, solution: Solution, parts: Sequence[Fit]) -> Fit:
    fit = check_resolution(least_squares_fit(sums, solution))
    if any(part.settings.holds_out for part in parts):
        fit = fit.noting(
            "The holdout's figures were of the earlier fit, and are dropped. Its rows stay out of "
            "the model, and no more are held out; use evaluate to measure it."
        )
    if needs_second_pass(sums, solution.accurate):
        fit = fit.noting("Some digits may be lost: fit the parts with precision: high.")
    return fit

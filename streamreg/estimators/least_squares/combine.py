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
from streamreg.estimators.least_squares.solution import Solution, solve
from streamreg.estimators.least_squares.sums import Sums
from streamreg.estimators.task import Task
from streamreg.model.record import Fit
from streamreg.passes.plan import Plan
from streamreg.passes.spool_file import SpoolFile
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Source

# What cannot be combined exactly, and why.
_OBSTACLES: tuple[tuple[Callable[[Fit], object], str], ...] = (
    (
        lambda fit: "gram" not in fit.state,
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
    (lambda fit: fit.settings.holds_out, "has a holdout, whose rows it does not keep"),
    (
        lambda fit: fit.settings.cross_validated,
        "has alpha: cv, and does not keep its folds; give alpha a number",
    ),
    (lambda fit: fit.settings.half_life, "has a half_life, so it has partly forgotten its rows"),
)


def update(fit: Fit, source: Source, settings: Settings) -> Plan[Fit]:
    """Add the rows of `source`. `settings` are the fit's, with those of this command."""
    old = _sums_of(fit, "This model")
    task = Task(source, settings, old.design, SpoolFile)
    new, survey = yield from first_pass(task, {})
    # A small addition may well be mostly gaps; the summary counts them.
    lenient = replace(task, settings=settings.replace(missing="drop"))
    check_data(lenient, new.tally, new.moments, [])
    sums = old.joined(new)
    solution = _solve(sums, settings)
    trusted = solution.accurate and solution.sure_of_rank and settings.precision != "high"
    if needs_second_pass(new, trusted):
        sums = old.joined((yield from second_pass(task, survey, new)))
        solution = _solve(sums, settings)
    return _combined(sums, solution)


def merge(fits: Sequence[Fit], names: Sequence[str]) -> Fit:
    """The fit on all the rows of `fits`, which messages call by `names`."""
    if not fits:
        raise UsageError("There are no models to merge.")
    first, owners, parts = fits[0], dict[str, str](), []
    for fit, name in zip(fits, names, strict=True):
        sums = _sums_of(fit, name)
        theirs = _outline(fit)
        for aspect, value in _outline(first).items():
            if theirs[aspect] != value:
                raise DataError(
                    f"The models differ in {aspect}: {names[0]} has {value!r}, "
                    f"and {name} has {theirs[aspect]!r}."
                )
        for digest in owners.keys() & sums.digests:
            raise DataError(
                f"{owners[digest]} and {name} hold the same rows, which would count twice."
            )
        owners |= dict.fromkeys(sums.digests, name)
        parts.append(sums.restricted(first.predictor.space.design))
    sums = reduce(Sums.joined, parts)
    solution = _solve(sums, first.settings)
    return _combined(sums, solution).replace(passes=max(fit.passes for fit in fits))


def _sums_of(fit: Fit, name: str) -> Sums:
    for applies, reason in _OBSTACLES:
        if applies(fit):
            raise DataError(f"{name} cannot be combined with other rows: it {reason}.")
    sums = Sums.of_fit(fit)
    return replace(sums, parts=sums.digests)


def _outline(fit: Fit) -> dict[str, object]:
    """What must be the same for two fits' sums to mean the same."""
    recipe, settings = fit.predictor.recipe, fit.settings
    return {
        "target": recipe.target,
        "features": sorted(recipe.features),
        "which columns are categories": sorted(recipe.categories),
        "which columns are dates": sorted(n for n, k in recipe.kinds.items() if k is Kind.DATE),
        "degree": recipe.degree,
        "interact": sorted("*".join(sorted(pair)) for pair in recipe.pairs),
        "derive": {name: sql for name, sql in recipe.derive.items() if name in recipe.kinds},
        **{
            name: getattr(settings, name)
            for name in ("weights", "intercept", "reference", "penalty", "l1_ratio")
        },
        "alpha": fit.alpha,
    }


def _solve(sums: Sums, settings: Settings) -> Solution:
    sums.design.check_size([len(labels) for labels in sums.levels], settings)
    return solve(sums, settings)


def _combined(sums: Sums, solution: Solution) -> Fit:
    fit = least_squares_fit(sums, solution)
    if needs_second_pass(sums, solution.accurate):
        fit = fit.noting("Some digits may be lost: fit the parts with precision: high.")
    return fit

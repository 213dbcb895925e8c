"""Exact fits on more rows, without the old ones: `update` and `merge`."""

from collections.abc import Sequence
from functools import reduce

from streamreg.errors import DataError, UsageError
from streamreg.fitted.record import Fit
from streamreg.passes.plan import Plan
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.sources.spool import SpoolFile
from streamreg.training.exact import first_pass, least_squares_fit, needs_second_pass, second_pass
from streamreg.training.inference import needs_sandwich
from streamreg.training.least_squares import Solution, solve
from streamreg.training.sums import Sums
from streamreg.training.task import Task

_NEEDS_OLD_ROWS = ("holdout", "holdout_where", "split_by", "se", "cluster")


def update(fit: Fit, source: Source, settings: Settings) -> Plan[Fit]:
    """Add the rows of `source`. `settings` are the fit's, with those of this command."""
    old, settings = _sums_of(fit, "This model"), _carried_over(fit, settings)
    task = Task(source, settings, old.design, SpoolFile)
    new, survey = yield from first_pass(task, {})
    task.check(new.tally, new.moments, [])
    sums = old.joined(new)
    solution = _solve(sums, settings)
    trusted = solution.accurate and solution.sure_of_rank and settings.precision != "high"
    if needs_second_pass(new, trusted):
        sums = old.joined((yield from second_pass(task, survey, new)))
        solution = _solve(sums, settings)
    return _combined([fit], sums, solution)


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
    solution = _solve(sums, _carried_over(first, first.settings))
    return _combined(fits, sums, solution).replace(passes=max(fit.passes for fit in fits))


def _sums_of(fit: Fit, name: str) -> Sums:
    if "gram" not in fit.state:
        raise DataError(f"{name} is not an exact least-squares fit, so it cannot be combined.")
    if fit.predictor.recipe.fill is not None:
        raise DataError(
            f"{name} filled its gaps with its own rows' means, which more rows would change. "
            "Fit again on all the data, or fill with a fixed value in derive: coalesce(x, 0)."
        )
    return Sums.of_fit(fit)


def _outline(fit: Fit) -> dict[str, object]:
    """What must be the same for two fits' sums to mean the same."""
    recipe, settings = fit.predictor.recipe, fit.settings
    return {
        "target": recipe.target,
        "features": sorted(recipe.features),
        "which columns are categories": sorted(recipe.categories),
        "degree": recipe.degree,
        "interact": sorted("*".join(sorted(pair)) for pair in recipe.pairs),
        "derive": {name: sql for name, sql in recipe.derive.items() if name in recipe.kinds},
        **{
            name: getattr(settings, name)
            for name in ("weights", "intercept", "reference", "penalty", "l1_ratio", "half_life")
        },
        "alpha": fit.alpha,
    }


def _carried_over(fit: Fit, settings: Settings) -> Settings:
    defaults = {name: getattr(Settings(), name) for name in _NEEDS_OLD_ROWS}
    return settings.replace(**defaults, alpha="cv" if fit.alpha is None else fit.alpha)


def _solve(sums: Sums, settings: Settings) -> Solution:
    sums.design.check_size([len(labels) for labels in sums.levels], settings)
    return solve(sums, settings)


def _combined(fits: Sequence[Fit], sums: Sums, solution: Solution) -> Fit:
    fit = least_squares_fit(sums, solution)
    lacked = any(old.inference is None and old.statistics for old in fits)
    if lacked or any(needs_sandwich(old.settings) for old in fits):
        fit = fit.replace(std_error=None, inference=None)
        fit = fit.noting("Robust and clustered errors need all the rows, so there are none.")
    if any(old.path for old in fits):
        fit = fit.noting("alpha stays as it was cross-validated on the earlier rows.")
    if any(old.settings.holds_out for old in fits):
        fit = fit.noting("Rows that were held out earlier are still left out; no others are.")
    if needs_second_pass(sums, solution.accurate):
        fit = fit.noting("Some digits may be lost: fit the parts with precision: high.")
    return fit

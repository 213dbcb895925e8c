"""The results of a fit with `by`, as tables and as a digest."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from streamreg.model.formatting import aligned, count_of, listed, number
from streamreg.model.group_fits import FITTED, REASONS, GroupFits
from streamreg.model.record import Fit
from streamreg.model.selection import select
from streamreg.model.summary import FOLDED
from streamreg.model.tables import Estimates
from streamreg.terms.groups import group_table
from streamreg.terms.levels import JOIN

COLUMNS = ("rows", "term", *Estimates._fields)  # Of the table, after those of `by`.

_AT_ONCE = 1 << 18  # The rows of a table that are made at a time.
_QUANTILES = {"5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95}


def fits_of(fit: Fit) -> GroupFits:
    assert fit.predictor.by
    return fit.predictor.by


def keys_of(fit: Fit) -> pl.DataFrame:
    kinds = {name: fit.predictor.recipe.kinds[name] for name in fit.predictor.recipe.by}
    return group_table(fit.predictor.levels[-1].labels, kinds)


def overview(fit: Fit) -> pl.DataFrame:
    """A row for each group."""
    own = fits_of(fit)
    reason = pl.Series(REASONS).gather(own.reasons.astype(np.int64))
    columns = {"rows": own.rows.astype(np.int64), "rmse": np.sqrt(own.mse), "r2": own.r2}
    return keys_of(fit).hstack(pl.DataFrame(columns | {"reason": reason}, nan_to_null=True))


def coefficient_tables(fit: Fit, level: float = 0.95) -> Iterator[pl.DataFrame]:
    """The parts of a table that has a row for each term of each group."""
    own, names = fits_of(fit), pl.Series(fit.terms.names, dtype=pl.String)
    groups, step = overview(fit).drop("rmse", "r2", "reason"), _AT_ONCE // len(names) + 1
    for start in range(0, len(groups), step):
        some = slice(start, start + step)
        values, errors = own.values[some], own.std_errors[some]
        df = own.rows[some, None] - np.isfinite(values).sum(axis=1, keepdims=True)
        exact = own.mse[some, None] == 0  # A test would mean nothing.
        columns = Estimates.of(values, errors, df, level, exact)._asdict()
        group, term = np.indices(values.shape).reshape(2, -1)
        table = {"term": names.gather(term)} | {name: own.ravel() for name, own in columns.items()}
        yield groups[some][group].hstack(pl.DataFrame(table, nan_to_null=True))


def digest(fit: Fit, terms: Collection[str]) -> list[str]:
    """How each coefficient is spread over the groups, and which groups have no model."""
    own, by = fits_of(fit), " and ".join(fit.predictor.recipe.by)
    sizes = f"{own.rows.min():,.0f} to {own.rows.max():,.0f} rows"
    cells = [["term", "groups", *_QUANTILES]]
    (selection,) = select([fit.replace(values=np.zeros(len(fit.values)))], terms)
    shown = [(fit.terms.names[at], own.values[:, at]) for at in selection.shown.tolist()]
    for name, values in [*shown, ("R²", own.r2)]:
        values = values[~np.isnan(values)]
        spread = np.quantile(values if len(values) else [np.nan], [*_QUANTILES.values()])
        cells.append([name, f"{len(values):,}", *(number(value, 4) for value in spread.tolist())])
    lines = [f"{count_of(len(own.rows), 'group')} of {by}, with {sizes}", "", *aligned(cells)]
    if selection.folded or selection.omitted:
        lines.append(FOLDED)
    for reason in np.setdiff1d(own.reasons, [FITTED]).astype(int).tolist():
        failed = np.flatnonzero(own.reasons == reason)
        labels = fit.predictor.levels[-1].labels_at(failed[:5]).str.replace_all(JOIN, "/")
        examples = listed(labels.to_list(), 5, len(failed))
        lines.append(
            f"No model for {count_of(len(failed), 'group')} ({REASONS[reason]}): {examples}."
        )
    return lines

"""A fit's metrics for each group of rows."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from streamreg.errors import UsageError
from streamreg.model.formatting import aligned_columns, label_of, number
from streamreg.model.record import Fit
from streamreg.model.scoring import refuse_no_rows, scorer
from streamreg.passes.accumulators.grouped import GroupMetrics
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.budget import Need
from streamreg.passes.plan import Feed, Plan, Request
from streamreg.settings import Settings
from streamreg.sources.base import Source, find_column
from streamreg.sources.values import as_labels
from streamreg.terms.columns import Catalog
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.groups import Grouping, group_table
from streamreg.terms.levels import BLANK

_SQL = re.compile("[(<>=]")  # Without any of these, an unknown name is taken for a misspelling.
_GROUP_BYTES = 1000  # Most of it for the rows of the result, as they are made.


def evaluate_by(
    fit: Fit, source: Source, settings: Settings, by: Sequence[str]
) -> Plan[tuple[pl.DataFrame, Tally]]:
    """The `by` columns, `rows` and the metrics. An entry of `by` may be an SQL expression."""
    recipe, by = fit.predictor.recipe, tuple(dict.fromkeys(by))
    known = [*source.columns, *recipe.derive]
    computed = {sql: sql for sql in by if _SQL.search(sql) and find_column(sql, known) is None}
    recipe = recipe.replace(derive=recipe.derive | computed)
    catalog = Catalog(source, recipe.derive, recipe.kinds)
    kinds = {name: catalog.scalar_kind(name) for name in by}
    levels, grouping = fit.predictor.levels, Grouping((by,), keeps_gaps=True)
    encoder = Encoder(source, Design(recipe), settings, "all", levels, grouping=grouping)

    def need() -> Need:
        groups, size = len(encoder.levels[-1]), _GROUP_BYTES + 100 * len(recipe.classes)
        return Need(size * groups, f"Evaluating {groups:,} groups", ", or use fewer")

    start = partial(GroupMetrics, fit.predictor.loss, scorer(fit, settings))
    metrics: GroupMetrics = yield Request(Feed(source, encoder), start, "Evaluating", need)
    refuse_no_rows(metrics.tally, source)
    scored = np.flatnonzero(metrics.rows)
    columns = {"rows": metrics.rows[scored]} | metrics.figures(scored)
    figures = pl.DataFrame(columns, nan_to_null=True)
    for name in kinds.keys() & figures.columns:
        raise UsageError(f"The result has its own column {name!r}. Write by as ({name}).", "by")
    return group_table(encoder.levels[-1].labels_at(scored), kinds).hstack(figures), metrics.tally


def as_text(table: pl.DataFrame) -> str:
    keys = table.columns[: table.columns.index("rows")]
    columns = [[name, *as_labels(table[name]).fill_null(BLANK).to_list()] for name in keys]
    columns.append(["rows", *(f"{count:,}" for count in table["rows"].to_list())])
    for figure in table.drop(*keys, "rows"):
        columns.append([label_of(figure.name), *map(number, figure.to_list())])
    return "\n".join(aligned_columns(columns))

"""A fit in words and a table, as plain text."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamreg.errors import printable
from streamreg.families import Figures
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit, JointTest
from streamreg.model.tables import estimates, joint_p

_LABELS = {
    "r2": "R²",
    "adjusted_r2": "adjusted R²",
    "pseudo_r2": "McFadden's R²",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "f1": "F1",
    "residual_sd": "residual SD",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}
_MOST_TERMS = 600  # A longer table shows only the first levels of each category.
_MOST_LEVELS = 20
_STOPS = {
    "tol": "the cost was within tol",
    "epochs": "it reached the limit on epochs",
    "stalled": "its steps no longer lowered the cost",
}


def number(value: float | None, digits: int = 6) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def count_of(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def label_of(figure: str) -> str:
    return _LABELS.get(figure, figure.replace("_", " "))


def figures_line(figures: Figures) -> str:
    return ", ".join(f"{label_of(name)} {number(value)}" for name, value in figures.items())


def by_column(counts: Mapping[str, int]) -> str:
    """Counts by column, the largest first."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return listed([f"{name} {count:,}" for name, count in ranked])


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines: the first column to the left, the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]


def outcome(fit: Fit) -> str:
    """What a fit predicts: its target, or the target's positive class."""
    classes = fit.predictor.recipe.classes
    return f"{fit.target} = {classes[1]}" if classes else fit.target


def title(fit: Fit) -> str:
    loss, settings = fit.predictor.loss, fit.settings
    parts = [f"{loss.title.format(loss.parameter)} of {outcome(fit)}"]
    if settings.weights:
        parts.append(f"weighted by {settings.weights}")
    if settings.penalized:
        chosen = f", chosen by {settings.folds}-fold cross-validation" if fit.path else ""
        parts.append(f"{settings.penalty} penalty (alpha {number(fit.alpha, 4)}{chosen})")
    if settings.solver != "exact":
        parts.append(f"solver {settings.solver} ({settings.optimizer})")
    return ", ".join(parts)


def size_line(fit: Fit) -> str:
    size = f"{count_of(fit.rows, 'row')}, {count_of(len(fit.kept), 'term')}"
    return f"{size}, {count_of(fit.passes, 'pass', 'passes')}" if fit.passes else size


def summary(fit: Fit) -> str:
    cells = coefficient_cells(fit, _abridged(fit) if len(fit.kept) > _MOST_TERMS else slice(None))
    table = aligned(cells)
    if hidden := len(fit.kept) + 1 - len(cells):
        table.append(f"… and {count_of(hidden, 'more term')}: see --json, or Model.table().")
    lines = [title(fit), size_line(fit), "", *table, "", *figure_lines(fit), *remarks(fit)]
    return "\n".join(map(printable, lines))


def _abridged(fit: Fit) -> Array:
    """The first dense terms, and the first levels of each block."""
    dense, levels = list[int](), list[int]()
    for group, span in fit.terms.grouped(fit.kept):
        (levels if group.block else dense).extend(range(span.start, span.stop)[:_MOST_LEVELS])
    return np.sort(dense[:_MOST_TERMS] + levels)


def remarks(fit: Fit) -> Iterator[str]:
    """What a reader should know beyond the numbers."""
    if fit.descent:
        epochs = count_of(len(fit.descent.costs), "epoch")
        yield f"Descent stopped after {epochs}: {_STOPS[fit.descent.stopped]}."
    if not fit.converged:
        yield "NOT CONVERGED: some coefficients may be far from the best ones."
    if fit.terms.references_used:
        yield f"Reference levels: {listed(fit.terms.references_used)}."
    dropped = np.flatnonzero(np.isnan(fit.values))
    if len(dropped) and not fit.settings.hash_bits:  # Most of a hash table may be empty.
        more = f" and {len(dropped) - 20:,} more" * (len(dropped) > 20)
        names = listed(fit.terms.names_at(dropped[:20]))
        yield f"Dropped, as constant or dependent on earlier terms: {names}{more}."
    if fit.rows_skipped:
        causes = f"; missing values: {by_column(fit.missing)}" if fit.missing else ""
        yield f"Skipped {count_of(fit.rows_skipped, 'row')}{causes}."
    yield from fit.notes


def coefficient_cells(fit: Fit, shown: slice | Array) -> list[Sequence[str]]:
    """A header, and a row for each of the coefficients that are `shown`."""
    names = fit.terms.names_at(fit.kept[shown])
    if fit.inference is None:
        values = map(number, fit.values[fit.kept[shown]].tolist())
        return [("term", "coef"), *zip(names, values, strict=True)]
    header = ("term", "coef", "std error", "t" if fit.inference.df else "z", "p", "2.5%", "97.5%")
    table = np.column_stack(estimates(fit))[shown].tolist()
    rows = [
        (term, number(coef), number(error, 4), number(t, 4), _p(p), number(lower), number(upper))
        for term, (coef, error, t, p, lower, upper) in zip(names, table, strict=True)
    ]
    return [header, *rows]


def figure_lines(fit: Fit) -> Iterator[str]:
    yield f"{'Progressive' if fit.progressive else 'Training'}: {figures_line(fit.metrics)}"
    if fit.holdout_metrics:
        yield f"Holdout ({count_of(fit.holdout_rows, 'row')}): {figures_line(fit.holdout_metrics)}"
    if fit.statistics:
        yield f"Fit: {figures_line(fit.statistics)}"
    if inference := fit.inference:
        yield f"Standard errors: {inference.method}"
        tests = {"All terms": inference.overall} if inference.overall else {}
        tests |= {f"Levels of {name}": test for name, test in inference.categories.items()}
        for name, test in tests.items():
            yield f"{name}: {_joint(test, inference.df)}"


def _joint(test: JointTest, df: int | None) -> str:
    if df is None:
        statistic = f"χ²({test.terms}) = {number(test.f * test.terms)}"
    else:
        statistic = f"F({test.terms}, {df}) = {number(test.f)}"
    return f"{statistic}, p {_p(joint_p(test, df))}"


def _p(p: float) -> str:
    return "<1e-16" if p < 1e-16 else number(p, 3)

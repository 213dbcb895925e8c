"""A fit in words and a table, as plain text."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from streamreg.errors import printable
from streamreg.families import Figures
from streamreg.kernels.compiler import Array
from streamreg.model.effects import effect_names
from streamreg.model.formatting import (
    aligned,
    by_column,
    count_of,
    figures_line,
    listed,
    number,
)
from streamreg.model.record import Fit, JointTest, Live
from streamreg.model.selection import Selection, select
from streamreg.model.tables import estimates, joint_p
from streamreg.terms.factors import Spline
from streamreg.terms.spelling import formula_of

FOLDED = "Not every term is listed. Choose them by column with --terms, or all with --terms '*'."
_LATEST_DRIFTS = 3
_LONGEST_FORMULA = 1000
_STOPS = {
    "tol": "the cost was within tol",
    "epochs": "it reached the limit on epochs",
    "stalled": "its steps no longer lowered the cost",
}


def outcome(fit: Fit) -> str:
    """What a fit predicts: its target, or the target's positive class."""
    classes = fit.predictor.recipe.classes
    binary = classes and not fit.predictor.loss.per_class
    return f"{fit.target} = {classes[1]}" if binary else fit.target


def title(fit: Fit) -> str:
    loss, settings = fit.predictor.loss, fit.settings
    method = "Two-stage least squares" if settings.endogenous else loss.title.format(loss.parameter)
    parts = [f"{method} of {outcome(fit)}"]
    if settings.by:
        parts.append(f"for each {' and '.join(settings.by)}")
    if settings.weights:
        parts.append(f"weighted by {settings.weights}")
    if settings.penalized:
        chosen = f", chosen by {settings.folds}-fold cross-validation" if fit.path else ""
        parts.append(f"{settings.penalty} penalty (alpha {number(fit.alpha, 4)}{chosen})")
    if settings.solver != "exact":
        parts.append(f"solver {settings.solver} ({settings.optimizer})")
    return ", ".join(parts)


def formula(fit: Fit) -> str:
    text = formula_of(fit.predictor.recipe, fit.settings)
    if len(text) <= _LONGEST_FORMULA:
        return text
    return text[:_LONGEST_FORMULA].rpartition(" + ")[0] + " + …"


def coefficients(fit: Fit) -> Array:
    """All that a fit has: with `by`, those of every group."""
    values = fit.predictor.by.values if fit.predictor.by else fit.values
    found: Array = values[~np.isnan(values)]
    return found


def size_line(fit: Fit) -> str:
    size = f"{count_of(fit.rows, 'row')}, {count_of(len(coefficients(fit)), 'term')}"
    return f"{size}, {count_of(fit.passes, 'pass', 'passes')}" if fit.passes else size


def summary(fit: Fit, terms: Collection[str] = ()) -> str:
    """`terms` chooses the table's rows, by their names, their columns or patterns."""
    (selection,) = select([fit], terms)
    table = aligned(coefficient_cells(fit, selection))
    if selection.folded or selection.omitted:
        table.append(FOLDED)
    head = [title(fit), f"Formula: {formula(fit)}", size_line(fit)]
    lines = [*head, "", *table, "", *figure_lines(fit), *remarks(fit)]
    return "\n".join(map(printable, lines))


def remarks(fit: Fit) -> Iterator[str]:
    """What a reader should know beyond the numbers."""
    classes = fit.predictor.recipe.classes
    if fit.predictor.loss.per_class:
        against = "" if fit.settings.penalized else " Coefficients compare each with the first."
        yield f"Classes: {listed(classes) or 'none yet'}.{against}"
    elif len(classes) == 2:
        yield f"The positive class is {classes[1]!r}, and the other is {classes[0]!r}."
    if effects := fit.predictor.effects:
        named = zip(effect_names(fit.predictor.recipe), effects, strict=True)
        sizes = [f"{name} ({count_of(len(effect.values), 'level')})" for name, effect in named]
        yield f"Absorbed: {listed(sizes)}."
    if fit.live:
        yield from _watching(fit.live, bool(fit.settings.id))
    if fit.descent:
        epochs = count_of(len(fit.descent.costs), "epoch")
        yield f"Descent stopped after {epochs}: {_STOPS[fit.descent.stopped]}."
    if not fit.converged:
        yield "NOT CONVERGED: some coefficients may be far from the best ones."
    if fit.terms.references_used:
        yield f"Reference levels: {listed(fit.terms.references_used)}."
    for spline in (one for one in fit.predictor.recipe.factors if isinstance(one, Spline)):
        knots = listed(spline.shown_knots(fit.predictor.recipe.kinds.get(spline.column)))
        yield f"Knots of {spline.column}: {knots}. Its terms compare each with the first."
    dropped = np.flatnonzero(np.isnan(fit.values))
    # Most of a hash table may be empty, and each group has coefficients of its own.
    if len(dropped) and not (fit.settings.hash_bits or fit.predictor.by):
        names = listed(fit.terms.names_at(dropped[:20]), 20, len(dropped))
        yield f"Dropped, as constant or dependent on earlier terms: {names}."
    if fit.rows_skipped:
        causes = f"; missing values: {by_column(fit.missing)}" if fit.missing else ""
        yield f"Skipped {count_of(fit.rows_skipped, 'row')}{causes}."
    yield from fit.notes


def _watching(live: Live, late_labels: bool) -> Iterator[str]:
    if drifts := live.drifts:
        latest = ", row ".join(f"{row:,}" for row in drifts[-_LATEST_DRIFTS:])
        times = "" if len(drifts) == 1 else f" {len(drifts):,} times, most recently"
        yield f"Drift: the errors rose{times} at row {latest}."
    if late_labels:
        counts = f"{live.held:,} held, {live.expired:,} expired, {live.unmatched:,} unmatched"
        yield f"Late labels: {counts}{f', {live.repeated:,} repeated' if live.repeated else ''}."


def coefficient_cells(fit: Fit, selection: Selection) -> list[Sequence[str]]:
    """A header, and a row for each coefficient that is shown and each category that is folded."""
    columns, found = _columns(fit, selection.shown), fit.values[fit.kept]
    rows = dict(zip(selection.shown.tolist(), zip(*columns.values(), strict=True), strict=True))
    for name, spans in selection.folded.items():
        levels = np.concatenate([found[span] for span in spans])
        reach = f"{number(levels.min(), 3)} to {number(levels.max(), 3)}"
        rows[spans[0].start] = f"{name}=… ({count_of(len(levels), 'term')})", reach
    if selection.omitted:
        rows[len(found)] = (f"… and {count_of(selection.omitted, 'more term')}",)
    padded = ((*rows[at], *[""] * (len(columns) - len(rows[at]))) for at in sorted(rows))
    return [list(columns), *padded]


def _columns(fit: Fit, shown: Array) -> dict[str, list[str]]:
    coef, error, t, p, lower, upper = (values[shown] for values in estimates(fit))

    def spelled(values: Array, digits: int = 6) -> list[str]:
        return [number(value, digits) for value in values.tolist()]

    columns = {"term": fit.terms.names_at(fit.kept[shown]), "coef": spelled(coef)}
    ratios = {"exp(coef)": coef}
    if fit.inference:
        columns["std error"] = spelled(error, 4)
        columns["t" if fit.inference.df else "z"] = spelled(t, 4)
        columns |= {"p": [*map(_p, p)], "2.5%": spelled(lower), "97.5%": spelled(upper)}
        ratios |= {"exp(2.5%)": lower, "exp(97.5%)": upper}
    if fit.predictor.loss.score_name:  # The score is a logarithm: of the mean, or of the odds.
        with np.errstate(over="ignore"):
            columns |= {name: spelled(np.exp(values), 5) for name, values in ratios.items()}
    return columns


def figure_sets(fit: Fit) -> dict[str, Figures]:
    """A fit's metrics, by the rows that they were measured on."""
    sets = {"progressive" if fit.progressive else "training": fit.metrics}
    others = {"recent": fit.live and fit.live.recent, "holdout": fit.holdout_metrics}
    return sets | {basis: figures for basis, figures in others.items() if figures}


def figure_lines(fit: Fit) -> Iterator[str]:
    for basis, figures in figure_sets(fit).items():
        rows = f" ({count_of(fit.holdout_rows, 'row')})" if basis == "holdout" else ""
        yield f"{basis.capitalize()}{rows}: {figures_line(figures)}"
    if fit.statistics:
        yield f"Fit: {figures_line(fit.statistics)}"
    if inference := fit.inference:
        yield f"Standard errors: {inference.method}"
        tests = {"All terms": inference.overall} if inference.overall else {}
        tests |= {f"Levels of {name}": test for name, test in inference.categories.items()}
        tests |= {f"Spline {name}": test for name, test in inference.splines.items()}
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

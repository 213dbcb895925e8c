"""Several fits in one table, with two columns for each: as text, as Markdown or as CSV."""

import re
from collections.abc import Collection, Mapping
from typing import IO

import numpy as np

from streamreg.errors import printable
from streamreg.model import group_tables
from streamreg.model.effects import effect_names
from streamreg.model.formatting import aligned, count_of, label_of, number
from streamreg.model.outputs import csv_lines, table_writer
from streamreg.model.record import Fit
from streamreg.model.selection import Selection, select
from streamreg.model.summary import FOLDED, coefficients, figure_sets, outcome
from streamreg.model.tables import estimates

Value = str | int | float | None
Column = dict[str, tuple[Value, Value]]  # By the row's name: a value, and any standard error.

_SECTIONS = ("about", "absorbed", "training", "progressive", "recent", "holdout", "statistics")
# An underscore inside a word is plain text, and so are = ^ ( ) and the rest.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def as_text(fits: Mapping[str, Fit], terms: Collection[str] = ()) -> str:
    header, listing, figures, hints = _readable(fits, terms)
    lines = aligned([header, *listing, [""] * len(header), *figures])
    return "\n".join(lines + hints)


def as_markdown(fits: Mapping[str, Fit], terms: Collection[str] = ()) -> str:
    header, listing, figures, _ = _readable(fits, terms)
    rows = [
        [_MARKDOWN.sub(r"\\\g<0>", printable(cell)) for cell in row]
        for row in (header, *listing, *figures)
    ]
    rows.insert(1, [":---", *["---:"] * (len(header) - 1)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_csv(fits: Mapping[str, Fit], terms: Collection[str] = ()) -> bytes:
    """It is for programs, so it folds nothing, and keeps every digit."""
    header = ["term", *(f"{name} {part}" for name in fits for part in ("coef", "std_error"))]
    listing, _ = _coefficient_rows(fits, terms or ["*"])
    return csv_lines([header, *listing, *_figures(fits)])


def write_groups(fit: Fit, terms: Collection[str], out: IO[bytes]) -> None:
    """The models of a fit with `by`, as CSV with a row for each term of each group."""
    medians = with_medians(fit)
    (selection,) = select([medians], terms or ["*"])
    names = fit.terms.names_at(medians.kept[selection.shown]) if terms else fit.terms.names
    columns = [*fit.predictor.recipe.by, *group_tables.COLUMNS]
    with table_writer(out, "", columns) as writer:
        for table in group_tables.coefficient_tables(fit):
            writer.write(writer.render(table.filter(table["term"].is_in(names))))


def _readable(
    fits: Mapping[str, Fit], terms: Collection[str]
) -> tuple[list[str], list[list[str]], list[list[str]], list[str]]:
    """The header, the rows of coefficients and of figures, and hints on what is left out."""
    listing, abridged = _coefficient_rows(fits, terms)
    header = ["term"]
    places = [0]  # The columns to keep: a model without standard errors has none for them.
    for at, (name, fit) in enumerate(fits.items()):
        header += [name, "std error"] if fit.inference else [name]
        places += [2 * at + 1, 2 * at + 2] if fit.inference else [2 * at + 1]

    def spelled(rows: list[list[Value]]) -> list[list[str]]:
        return [[_spelled(row[at], 6 if at % 2 else 4) for at in places] for row in rows]

    hints = ["", FOLDED] if abridged else []
    return header, spelled(listing), spelled(_figures(fits)), hints


def _coefficient_rows(
    fits: Mapping[str, Fit], terms: Collection[str]
) -> tuple[list[list[Value]], bool]:
    """The rows, and whether they leave any term out unasked."""
    shown = list(map(with_medians, fits.values()))
    selections = select(shown, terms)
    abridged = any(selection.folded or selection.omitted for selection in selections)
    return _joined(list(map(_coefficients, shown, selections))), abridged


def with_medians(fit: Fit) -> Fit:
    """If it has a model for each group, the groups' median stands for each coefficient."""
    if not fit.predictor.by:
        return fit
    known = (values[~np.isnan(values)] for values in fit.predictor.by.values.T)
    return fit.replace(values=np.array([np.median(own) if len(own) else np.nan for own in known]))


def _coefficients(fit: Fit, selection: Selection) -> Column:
    found, shown = estimates(fit), selection.shown
    errors = [None if np.isnan(error) else error for error in found.std_error[shown].tolist()]
    pairs = zip(found.coef[shown].tolist(), errors, strict=True)
    column: Column = dict(zip(fit.terms.names_at(fit.kept[shown]), pairs, strict=True))
    for name, spans in selection.folded.items():
        column[f"{name}=…"] = count_of(sum(span.stop - span.start for span in spans), "term"), None
    return column


def _figures(fits: Mapping[str, Fit]) -> list[list[Value]]:
    """What the models are, then their metrics on each set of rows, then their statistics."""
    sections = [_sections(fit) for fit in fits.values()]
    rows = []
    for section in _SECTIONS:
        found = [own.get(section, {}) for own in sections]
        rows += _joined([{name: (value, None) for name, value in own.items()} for own in found])
    return [row for row in rows if any(value is not None for value in row[1:])]


def _sections(fit: Fit) -> dict[str, Mapping[str, Value]]:
    metrics = {
        basis: {f"{basis} {label_of(name)}": value for name, value in figures.items()}
        for basis, figures in figure_sets(fit).items()
    }
    statistics = {label_of(name): value for name, value in fit.statistics.items()}
    effects = zip(effect_names(fit.predictor.recipe), fit.predictor.effects, strict=False)
    absorbed = {f"absorbed {name}": count_of(len(own.values), "level") for name, own in effects}
    return {"about": _about(fit), "absorbed": absorbed, **metrics, "statistics": statistics}


def _about(fit: Fit) -> dict[str, Value]:
    settings = fit.settings
    return {
        "target": outcome(fit),
        "loss": settings.loss,
        "weights": settings.weights,
        "instruments": ", ".join(settings.instruments) or None,
        "medians over": " and ".join(settings.by) or None,
        "penalty": settings.penalty if settings.penalized else None,
        "alpha": fit.alpha if settings.penalized else None,
        "standard errors": fit.inference.method if fit.inference else None,
        "converged": None if fit.converged else "no",
        "rows": fit.rows,
        "terms": len(coefficients(fit)),
        "holdout rows": fit.holdout_rows or None,
    }


def _joined(columns: list[Column]) -> list[list[Value]]:
    """A row for each name that any of the columns has."""
    return [
        [name, *(value for column in columns for value in column.get(name, (None, None)))]
        for name in dict.fromkeys(name for column in columns for name in column)
    ]


def _spelled(value: Value, digits: int) -> str:
    if isinstance(value, float):
        return number(value, digits)
    return f"{value:,}" if isinstance(value, int) else value or ""

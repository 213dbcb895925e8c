"""Numbers, counts, lists and tables as plain text, for summaries, notes and messages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

from streamreg.errors import printable
from streamreg.families import Figures

_LABELS = {
    "r2": "R²",
    "adjusted_r2": "adjusted R²",
    "within_r2": "within R²",
    "first_stage_f": "first-stage F",
    "pseudo_r2": "McFadden's R²",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "f1": "F1",
    "auc": "AUC",
    "residual_sd": "residual SD",
    "pearson_dispersion": "Pearson's dispersion",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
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


def listed(names: Sequence[str], most: int = 20, out_of: int = 0) -> str:
    """The first few names, and a count of the others. They may be the first `out_of` more."""
    others = max(len(names), out_of) - most
    return ", ".join(names[:most]) + (f" and {others:,} more" if others > 0 else "")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines: the first column to the left, the others to the right."""
    return aligned_columns(zip(*rows, strict=True))


def aligned_columns(columns: Iterable[Sequence[str]]) -> list[str]:
    """The same lines, from a table that is given column by column."""
    padded: list[Iterable[str]] = []
    for position, column in enumerate(columns):
        # One check of the whole column is much faster than a call for each cell.
        cells = column if "".join(column).isprintable() else [*map(printable, column)]
        pad = str.ljust if position == 0 else str.rjust
        width = max(map(len, cells))
        padded.append(map(pad, cells, repeat(width)))
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]

"""What a reader of a fit should be told: of odd labels, and of a solver that stopped short."""

from collections.abc import Iterator

import polars as pl

from streamreg.model.formatting import listed, number
from streamreg.model.record import Fit
from streamreg.solvers.search import Outcome
from streamreg.sources.cleaning import MARKERS

_MOST_SHOWN = 5


def label_notes(column: str, labels: pl.Series) -> Iterator[str]:
    """On a column's distinct labels: those that look alike, and those that look like a gap."""
    label, folded = pl.col("label"), pl.col("folded")
    table = pl.DataFrame({"label": labels}, {"label": pl.String})
    beyond_ascii = pl.when(label.str.len_bytes() > label.str.len_chars()).then(label)
    narrow = beyond_ascii.str.normalize("NFKC").fill_null(label)  # Normalizing is the slow part.
    table = table.with_columns(folded=narrow.str.to_lowercase())
    alike = table.filter(folded.is_duplicated()).group_by(folded, maintain_order=True).agg(label)
    if len(alike):
        groups = [" and ".join(map(repr, group)) for group in alike["label"][:_MOST_SHOWN]]
        more = f"; and {len(alike) - _MOST_SHOWN:,} more" * (len(alike) > _MOST_SHOWN)
        yield (
            f"Column {column!r} has labels that differ only in case or width, and each is a level "
            f"of its own: {'; '.join(groups)}{more}. If they mean the same, join them with derive."
        )
    if markers := table.filter(folded.is_in(MARKERS))["label"].to_list():
        yield (
            f"Column {column!r} has a level spelled like a missing value: "
            f"{listed(list(map(repr, markers)))}. If it is one, add it to na_values."
        )


def with_outcome(fit: Fit, outcome: Outcome, why: str) -> Fit:
    """The fit, converged or else with a note on how far off it is, and `why`."""
    return fit if outcome.converged else unconverged(fit, outcome.gap, outcome.tolerance, why)


def unconverged(fit: Fit, gap: float, tolerance: float, why: str) -> Fit:
    share = f"An estimated {number(100 * gap, 2)}%" if gap < 0.95 else "Nearly all"
    but = "and the tolerance is" if gap > tolerance else "too rough a figure for a tolerance of"
    return fit.replace(converged=False).noting(
        f"{share} of the cost could still be removed, {but} {number(100 * tolerance, 2)}%. {why}"
    )

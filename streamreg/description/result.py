"""A description as a DataFrame, as plain data and as text."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from streamreg.description.columns import Described, spelled
from streamreg.errors import printable
from streamreg.model.formatting import aligned, count_of, number

_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("column", "type"), pl.String),
    **dict.fromkeys(("rows", "missing"), pl.Int64),
    **dict.fromkeys(("mean", "sd", "min", "max"), pl.Float64),
    "levels": pl.Int64,
    "commonest": pl.String,
    "commonest_rows": pl.Int64,
    "estimated": pl.Boolean,
    "correlation": pl.Float64,
    "notes": pl.String,
}
_SHOWN_CHARACTERS = 20


@dataclass(frozen=True)
class Description:
    rows: int
    columns: list[Described]
    target: str | None

    def result(self) -> dict[str, Any]:
        names = [name for name in _SCHEMA if name != "correlation" or self.target]
        columns = [{name: getattr(column, name) for name in names} for column in self.columns]
        return {"rows": self.rows, "target": self.target, "columns": columns}

    def table(self) -> pl.DataFrame:
        rows = [row | {"notes": " ".join(row["notes"]) or None} for row in self.result()["columns"]]
        return pl.DataFrame(rows, {name: _SCHEMA[name] for name in rows[0]})

    def summary(self) -> str:
        header = ["column", "type", "missing", "mean", "sd", "min", "max", "levels", "commonest"]
        rows = [[*header, "correlation"], *map(_cells, self.columns)]
        table = aligned(rows if self.target else [row[:-1] for row in rows])
        notes = [printable(note) for column in self.columns for note in column.notes]
        title = f"{count_of(self.rows, 'row')}, {count_of(len(self.columns), 'column')}"
        parts = [[title], [line.rstrip() for line in table], notes]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _cells(column: Described) -> list[str]:
    def figure(value: float | None) -> str:
        if value is None:
            return ""
        return spelled(value, "date").partition(" ")[0] if column.type == "date" else number(value)

    about = "~" * column.estimated
    return [
        column.column,
        column.type,
        "" if column.missing is None else f"{column.missing:,}",
        figure(column.mean),
        "" if column.sd is None else number(column.sd, 4) + " d" * (column.type == "date"),
        figure(column.min),
        figure(column.max),
        "" if column.levels is None else f"{about}{column.levels:,}",
        _commonest(column, about),
        "" if column.correlation is None else f"{column.correlation:.3f}",
    ]


def _commonest(column: Described, about: str) -> str:
    if column.commonest is None or (column.commonest_rows or 0) < min(2, column.rows):
        return ""
    label = column.commonest[:_SHOWN_CHARACTERS] + "…" * (len(column.commonest) > _SHOWN_CHARACTERS)
    share = 100 * (column.commonest_rows or 0) / column.rows
    return f"{label} ({about}{share:.0f}%)" if share >= 1 else f"{label} (<1%)"

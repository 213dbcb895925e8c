"""Columns that have a type already, as those of Parquet, Arrow and tables do."""

from streamreg.sources.typed.conversion import (
    Stored,
    conform,
    is_text,
    kind_of,
    kind_of_field,
    to_arrow,
)
from streamreg.sources.typed.cutting import Cutter, Header, Loaded, gather
from streamreg.sources.typed.sizes import chunk_rows, has_fixed_width, piece_rows, rows_that_fit

__all__ = [
    "Cutter",
    "Header",
    "Loaded",
    "Stored",
    "chunk_rows",
    "conform",
    "gather",
    "has_fixed_width",
    "is_text",
    "kind_of",
    "kind_of_field",
    "piece_rows",
    "rows_that_fit",
    "to_arrow",
]

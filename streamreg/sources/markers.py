"""`na_values` in columns that have a type already, so that they mean the same in every format."""

import polars as pl

from streamreg.sources.base import Column, Kind
from streamreg.sources.cleaning import Notation, parse_numbers


def without_markers(column: Column, kind: Kind, notation: Notation) -> Column:
    """The column, with a null for each number or label that is among `na_values`."""
    if not notation.na_values or kind in (Kind.RAW, Kind.BAG):
        return column
    cells, markers = pl.Series(column), pl.Series(notation.na_values)
    if cells.dtype.is_numeric():
        # A 32-bit column holds −999.9 rounded, so the markers are rounded too.
        floats = cells if cells.dtype.is_float() else cells.cast(pl.Float64)
        found = floats.is_in(parse_numbers(markers, notation).cast(floats.dtype).implode())
    elif cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
        found = cells.str.strip_chars().is_in(markers.implode())
    else:
        return column
    return pl.select(pl.when(~found).then(cells)).to_series().to_arrow() if found.any() else column

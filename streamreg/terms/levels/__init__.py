"""The levels of a category: labels numbered as they are met, with no Python object for each.

`index` stores the labels and finds their codes. `columns` adds the looking up of a chunk's column,
and `crossing` that of several columns together. `labels` has what concerns the text alone.
"""

from streamreg.terms.levels.columns import Distinct, Levels, Lookup, normalized
from streamreg.terms.levels.crossing import cross
from streamreg.terms.levels.labels import (
    BLANK,
    JOIN,
    as_values,
    is_text,
    joined,
    split,
    text_of,
)

__all__ = [
    "BLANK",
    "JOIN",
    "Distinct",
    "Levels",
    "Lookup",
    "as_values",
    "cross",
    "is_text",
    "joined",
    "normalized",
    "split",
    "text_of",
]

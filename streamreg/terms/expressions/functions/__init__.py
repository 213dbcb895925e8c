"""All that an expression can compute. Each function takes and gives Series; a constant has one row.

Where SQL dialects differ, these follow DuckDB or PostgreSQL.
"""

# Importing a module defines its functions.
from streamreg.terms.expressions.functions import logic, numbers, text, times  # noqa: F401
from streamreg.terms.expressions.functions.base import FUNCTIONS, GENERIC, Function, Type
from streamreg.terms.expressions.functions.casts import CASTS

__all__ = ["CASTS", "FUNCTIONS", "GENERIC", "Function", "Type"]

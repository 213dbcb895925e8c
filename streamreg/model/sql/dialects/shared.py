"""The templates that DuckDB and PostgreSQL have in common."""

# Regular expressions for text that is a date, and for one that ends in a time's offset from UTC.
ISO_DATE = "^ *[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
WITH_OFFSET = ISO_DATE + "[T ][0-9:.]+ ?[-+][0-9:]+ *$"

SHARED = {
    "infinity": "'Infinity'::FLOAT8",
    "NaN to null": "NULLIF($0, 'NaN'::FLOAT8)",
    "trunc": "TRUNC($0)",
    "cbrt": "CBRT($0)",
    "log10": "LOG10($0)",
    "to real": "$0::FLOAT4::FLOAT8",
    "reverse": "REVERSE($0)",
    "split_part": "SPLIT_PART($0, $1, CAST($2 AS INT))",
    "lpad": "LPAD($0, CAST($1 AS INT), $2)",
    "rpad": "RPAD($0, CAST($1 AS INT), $2)",
    # These take and give the database's own timestamps.
    "in zone": "($0 AT TIME ZONE $1 AT TIME ZONE $2)",
    "months later": "($0 + CAST($1 AS INT) * INTERVAL '1 month')",
}

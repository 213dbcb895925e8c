"""Functions of `derive` in terms of simpler ones, written as expressions themselves.

The arguments are a, b and c. A date or a time is a number of microseconds since 1970, and `t` is
the first argument as a timestamp. Where a definition uses its own name, it calls the database's
function. The rest of it is a guard, for the arguments that a database refuses or treats otherwise.
"""

_INFINITY = "1e999"
_WHOLE = "pow(2, 52)"  # Floats this large are whole, so adding it rounds a half to even.
_DAY, _HOUR, _MINUTE = "864e8", "36e8", "6e7"
_DAYS = f"floor(a / {_DAY})"
# An ISO week belongs to the year of its Thursday.
_THURSDAY = "t + (4 - extract(isodow from t)) * INTERVAL '1 day'"

LARGEST_EXPONENT = 709.782712893384  # exp of any more is infinite.
LEAST_EXPONENT = -700.0  # exp of any less is under 1e-304, where multiplying it could underflow.


def _to_places(rounding: str) -> str:
    scale = "pow(10, abs(b::INT))"
    return f"if(b < 0, {rounding}(a / {scale}) * {scale}, {rounding}(a * {scale}) / {scale})"


_NUMBERS = {
    "unary plus": "a",
    "unary minus": "-1 * a",
    "/": f"if(b = 0, a * {_INFINITY}, a / b)",
    "div": "trunc(a / b)",
    "mod": "a - b * trunc(a / b)",
    "trunc": "sign(a) * floor(abs(a))",
    "round": "trunc(a + sign(a) * 0.49999999999999994)",  # Adding a half could itself round up.
    "round to places": _to_places("round"),
    "trunc to places": _to_places("trunc"),
    "to integer": f"""CASE WHEN abs(a) < {_WHOLE} THEN sign(a) * (abs(a) + {_WHOLE} - {_WHOLE})
        WHEN abs(a) < {_INFINITY} THEN a END""",
    "sqrt": "CASE WHEN a >= 0 THEN sqrt(a) END",
    "cbrt": "sign(a) * pow(abs(a), 1 / 3)",
    "exp": f"""CASE WHEN a > {LARGEST_EXPONENT} THEN {_INFINITY} WHEN a < {LEAST_EXPONENT} THEN 0
        ELSE exp(a) END""",
    "pow": f"""CASE WHEN b BETWEEN 0 AND 30 AND b = floor(b) THEN pow(a, b)
        WHEN a = 0 AND b < 0 THEN {_INFINITY} WHEN a < 0 AND b <> floor(b) THEN NULL
        WHEN b * ln(abs(a)) > {LARGEST_EXPONENT} THEN pow(sign(a), b) * {_INFINITY}
        WHEN b * ln(abs(a)) < {LEAST_EXPONENT} THEN 0 ELSE pow(a, b) END""",
    **{
        f: f"CASE WHEN a > 0 THEN {f}(a) WHEN a = 0 THEN -{_INFINITY} END"
        for f in ("ln", "log10", "log2")
    },
    "log to base": "log10(b) / log10(a)",
    "log1p": "if(abs(a) < 1e-4, a * (1 - a * (0.5 - a / 3)), ln(1 + a))",
    "degrees": "a * (180 / pi())",
    "radians": "a * (pi() / 180)",
    **{f: f"CASE WHEN abs(a) < {_INFINITY} THEN {f}(a) END" for f in ("sin", "cos", "tan")},
    **{f: f"CASE WHEN abs(a) <= 1 THEN {f}(a) END" for f in ("asin", "acos")},
    "cot": "1 / tan(a)",
    **{f"{f}d": f"{f}(radians(a))" for f in ("sin", "cos", "tan", "cot")},
    **{f"{f}d": f"degrees({f}(a))" for f in ("asin", "acos", "atan")},
    "atan2d": "degrees(atan2(a, b))",
    **{
        f: f"CASE WHEN abs(a) < pow(2, 63) AND abs(b) < pow(2, 63) THEN trunc(a) {f} trunc(b) END"
        for f in "&|"
    },
    "bitwise xor": "(a | b) - (a & b)",
}

_START = "if(b < 1, 1, trunc(b))"
_LENGTH = "trunc(c) - if(b < 1, 1 - trunc(b), 0)"  # Positions before the first count towards it.
_TEXT = {
    "substr": f"substr(a, {_START}, if({_LENGTH} < 0, 0, {_LENGTH}))",
    "substr to end": f"substr(a, {_START})",
    "left": "substr(a, 1, if(b <= -1, length(a) + trunc(b), b))",
    "right": "substr(a, 1 + if(b <= -1, 0, length(a)) - trunc(b))",
    "replace": "CASE WHEN c IS NOT NULL THEN replace(a, b, c) END",
    "starts_with": "strpos(a, b) = 1",
    "ends_with": "right(a, length(b)) = b",
    "split_part": "if(trunc(c) = 0, left(a || b, 0), split_part(a, b, trunc(c)))",
    **{
        f: f"CASE WHEN b < 0 THEN left(a, 0) WHEN b < 1001 THEN {f}(a, trunc(b), c) END"
        for f in ("lpad", "rpad")
    },
    **{f"{f} with spaces": f"{f}(a, b, ' ')" for f in ("lpad", "rpad")},
}

_TIMES = {
    "extract millennium": "ceil(extract(year from t) / 1000)",
    "extract century": "ceil(extract(year from t) / 100)",
    "extract decade": "floor(extract(year from t) / 10)",
    "extract isoyear": f"extract(year from {_THURSDAY})",
    "extract quarter": "ceil(extract(month from t) / 3)",
    "extract week": f"ceil(extract(doy from {_THURSDAY}) / 7)",
    "extract dow": f"{_DAYS} + 4 - 7 * floor(({_DAYS} + 4) / 7)",  # 1970 began on a Thursday.
    "extract isodow": f"{_DAYS} + 4 - 7 * floor(({_DAYS} + 3) / 7)",
    "extract hour": f"floor(a / {_HOUR}) - 24 * {_DAYS}",
    "extract minute": f"floor(a / {_MINUTE}) - 60 * floor(a / {_HOUR})",
    "extract second": f"floor(a / 1e6) - 60 * floor(a / {_MINUTE})",
    "extract microsecond": f"a - {_MINUTE} * floor(a / {_MINUTE})",
    "extract nanosecond": "1000 * extract(microsecond from t)",
    "extract time": f"a - {_DAY} * {_DAYS}",
    "extract epoch": "a / 1e6",
    "as seconds": "a",
    "elapsed": "(a - b) / 1e6",
    "add seconds": "a + (b * 1e6)::BIGINT",
    "add to seconds": "b + (a * 1e6)::BIGINT",
    "subtract seconds": "a - (b * 1e6)::BIGINT",
    "add days": f"a + {_DAY} * b::INT",
    "subtract days": f"a - {_DAY} * b::INT",
}

_CASTS = {
    "text to boolean": """CASE WHEN lower(trim(a)) IN ('true', 't', 'yes', 'y', '1') THEN TRUE
        WHEN lower(trim(a)) IN ('false', 'f', 'no', 'n', '0') THEN FALSE END""",
    "text to date": "TRY_CAST(split_part(replace(trim(a), 'T', ' '), ' ', 1) AS TIMESTAMP)",
    "text to time": "TRY_CAST('1970-01-01 ' || trim(a) AS TIMESTAMP)",
    "boolean to text": "CASE a WHEN TRUE THEN 'true' WHEN FALSE THEN 'false' END",
    "number to boolean": "a <> 0",
    "interval to number": "a",
    "time to text": "strftime(t, '%T')",
    "date to text": "strftime(t, '%F')",
    "date to timestamp": "a",
    "timestamp to text": "strftime(t, '%F %T.%f')",
    "timestamp to time": _TIMES["extract time"],
    "timestamp to date": f"{_DAY} * {_DAYS}",
    "timestamp to timestamp": "a",
}

DEFINITIONS = _NUMBERS | _TEXT | _TIMES | _CASTS

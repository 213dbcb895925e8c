"""SQL expressions that see the current row and nothing else.

polars would also run aggregates, whose result would depend on the chunk, and subqueries, which
can read files. So only listed functions get through, also from a model file.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from streamreg.errors import DataError, UsageError, suggestion
from streamreg.sources.base import Kind, find_column

FUNCTIONS = frozenset(
    """
    abs cbrt ceil ceiling div exp floor ln log log2 log10 log1p mod pi pow power round sign sqrt
    trunc acos asin atan atan2 cos cot sin tan acosd asind atand atan2d cosd cotd sind tand degrees
    radians coalesce greatest if ifnull least nullif cast try_cast date_part extract strftime
    strptime concat concat_ws ends_with initcap left length char_length lower lpad ltrim position
    regexp_like replace reverse right rpad rtrim split_part starts_with strpos substr substring trim
    upper
    """.split()  # noqa: SIM905 (a list literal would take seventy lines)
)
_KEYWORDS = frozenset(
    "and as between case distinct else end false for from ilike in is like not null or then true "  # noqa: SIM905
    "when".split()
)
_FORBIDDEN = re.compile(
    r"select|over|with|union|table|values|(current_|local)(date|time|timestamp)", re.IGNORECASE
)
_TOKEN = re.compile(
    r"""'(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*` | \d[\d.]*(?:e[-+]?\d+)? | \w+ | \s+
    | --|/\* | [-+*/%<>=!~|&^:]+?(?=--|/\*|[^-+*/%<>=!~|&^:]|$) | .""",
    re.VERBOSE | re.IGNORECASE,
)
_NAN_SOURCES = {"/", "%", "mod", "div", "sqrt", "pow", "power", "acos", "asin", "acosd", "asind"}
_NAN_SOURCES |= {"ln", "log", "log2", "log10", "log1p"}
_EXACTING = re.compile(r" (%|=|==|<>|!=|in) |\bmod \(", re.IGNORECASE)
_AS_TEXT = re.compile(r'"([^"]*)" (?:as|::) (?:text|varchar|char|string)\b', re.IGNORECASE)
MAX_LENGTH = 20_000
_EMPTY = {Kind.TEXT: pl.String(), Kind.DATE: pl.Datetime("us"), Kind.BOOLEAN: pl.Boolean()}


@dataclass(frozen=True)
class Expression:
    text: str  # As the user wrote it.
    sql: str
    careful_sql: str  # The same, with NaN made null wherever it can arise.
    columns: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, available: Collection[str]) -> Self:
        """Vet `text` and find which of the `available` columns it uses."""
        if len(text) > MAX_LENGTH:
            raise UsageError(f"An expression may have at most {MAX_LENGTH:,} characters.")
        tokens = [token for token in _TOKEN.findall(text) if not token.isspace()]
        _check_punctuation(text, tokens)
        words = ["", "", *(token.lower() for token in tokens), ""]
        keywords = _KEYWORDS if "case" in words else _KEYWORDS - {"end"}
        columns = []
        for i, token in enumerate(tokens):
            call, before, word, after = words[i : i + 4]
            is_word = (token[0].isalpha() or token[0] == "_") and word not in keywords
            is_type_or_field = before in ("as", "::") or after[:1] == "'" or call == "extract"
            column = None
            if token[0] in '"`':
                column = find_column(token[1:-1].replace('""', '"'), available)
            elif is_word and after != "(" and not is_type_or_field:
                column = find_column(token, available)
            if after == "(" and (is_word or token[0] in '"`') and word not in FUNCTIONS:
                if before not in ("as", "::"):
                    raise _refusal(text, token + "()", suggestion(word, FUNCTIONS))
            elif column is not None:
                columns.append(column)
                tokens[i] = '"' + column.replace('"', '""') + '"'
                continue
            if _FORBIDDEN.fullmatch(word):
                raise _refusal(text, token)
        return cls(text, " ".join(tokens), _without_nan(tokens), tuple(dict.fromkeys(columns)))

    def evaluate(self, operands: Mapping[str, pl.Series], rows: int) -> pl.Series:
        for name, column in operands.items() if _EXACTING.search(self.sql) else ():
            if column.dtype.is_float() and column.abs().is_between(2**53, 2**64).any():
                raise DataError(
                    f"{self.text!r} needs every digit of {name!r}, which has more than float64 "
                    "holds. Store it as text, or group by it with split_by or categorical."
                )
        try:
            return self._query(pl.DataFrame(operands or {"": pl.zeros(rows, eager=True)}))
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{self.text!r} failed: {_first_line(error)}") from None

    def kind(self, kinds: Mapping[str, Kind], available: Collection[str]) -> Kind:
        """What the expression gives, found by running it on no rows."""
        for name in _AS_TEXT.findall(self.sql):
            if kinds.get(name) in (Kind.NUMBER, Kind.SINGLE):
                raise UsageError(
                    f"In {self.text!r}, 10 would become '10.0'. Cast {name!r} to BIGINT first."
                )
        schema = {name: _EMPTY.get(kinds[name], pl.Float64()) for name in self.columns}
        try:
            dtype = self._query(pl.DataFrame(schema=schema or {"": pl.Float64()})).dtype
        except pl.exceptions.ColumnNotFoundError as error:
            name = "".join(re.findall(r'"(.*?)"', str(error))[:1])
            hint = suggestion(name, available) or " Text goes in 'single quotes'."
            raise DataError(f"There is no column {name!r}, in {self.text!r}.{hint}") from None
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"{self.text!r} is not valid SQL: {_first_line(error)}") from None
        if dtype.is_nested():
            raise UsageError(f"{self.text!r} must give one value for each row.")
        if dtype in (pl.Date, pl.Datetime):
            return Kind.DATE
        return {pl.String(): Kind.TEXT, pl.Boolean(): Kind.BOOLEAN}.get(dtype, Kind.NUMBER)

    def _query(self, frame: pl.DataFrame) -> pl.Series:
        def run(sql: str) -> pl.Series:
            query = pl.SQLContext({"self": frame}).execute(f'SELECT ({sql}) AS "value" FROM self')
            # Streaming one chunk would only add the hand-over between threads.
            return query.collect(engine="in-memory").to_series()

        try:
            return run(self.careful_sql)
        except pl.exceptions.PolarsError:  # What it divides is no number, but a duration.
            return run(self.sql)


def _without_nan(tokens: list[str]) -> str:
    """polars ranks NaN above every number, so `ln(x) > 0` would hold for a negative x."""
    levels: list[list[list[str]]] = [[[]]]  # For each open parenthesis, its runs of arithmetic.

    def closed() -> str:
        texts = ((" ".join(run), _NAN_SOURCES & {*map(str.lower, run)}) for run in levels.pop())
        return " ".join(
            f"NULLIF({text}, 'NaN'::DOUBLE)" if risky else text for text, risky in texts
        )

    for token in tokens:
        if token == "(":
            levels.append([[]])
        elif token == ")":
            inner = closed()
            levels[-1][-1].append(f"({inner})")
        elif token.lower() in _KEYWORDS or token[0] in ",<>=!|":
            levels[-1] += [[token], []]
        else:
            levels[-1][-1].append(token)
    return closed()


def _check_punctuation(text: str, tokens: list[str]) -> None:
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token in (";", "--", "/*", "$", "\\", "#", "[", "{", "'", '"', "`"):
            raise UsageError(f"{text!r} is not one SQL expression: it has a stray {token}.")
        if not 0 <= depth <= 100:
            break
    if depth or not tokens:
        raise UsageError(f"{text!r} is not one SQL expression: check its parentheses.")


def _refusal(text: str, part: str, hint: str = "") -> UsageError:
    return UsageError(
        f"{part} is not allowed, in {text!r}: an expression sees only the current row, "
        f"through the usual scalar functions.{hint}"
    )


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]

"""One name or call of a formula, as a column, the SQL that derives it, and how it is used."""

import ast
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

from streamreg.errors import UsageError, suggestion
from streamreg.settings.values import as_label

NAME = r"\.?[^\W\d][\w.]*"
QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""

_TOKEN = re.compile(rf"{QUOTED}|\d[\w.]*|{NAME}(?:\s*\(|\s*=(?!=))?|%%|%/%|&&?|\|\|?|!=?|[\^{{}}]")
_AS_PYTHON = {"^": "**", "%%": "%", "%/%": "//", "!": " not ", "{": "I(", "}": ")"}
_AS_PYTHON |= {"&": " and ", "&&": " and ", "|": " or ", "||": " or "}
_AS_PYTHON |= {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False"}

_SQL_FUNCTIONS = {
    **{name: name for name in ("ln", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sign")},
    **{
        name: name
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "floor", "ceil", "trunc")
    },
    "log": "ln",
    "ceiling": "ceil",
    "power": "pow",
    "pow": "pow",
    "I": "",
}
# In SQL these would pass over a missing value. In a formula it makes the result missing.
_CHOICES = {
    **dict.fromkeys(
        ("pmin", "minimum"), "CASE WHEN {0} < {1} THEN {0} WHEN {0} >= {1} THEN {1} END"
    ),
    **dict.fromkeys(
        ("pmax", "maximum"), "CASE WHEN {0} > {1} THEN {0} WHEN {0} <= {1} THEN {1} END"
    ),
    **dict.fromkeys(("ifelse", "where"), "CASE WHEN {0} THEN {1} WHEN NOT {0} THEN {2} END"),
}
_OPERATORS: dict[type, str] = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "({} * {})",
    ast.Div: "({} / {})",
    ast.Pow: "pow({}, {})",
    ast.FloorDiv: "floor({} / {})",
    ast.Mod: "({0} - {1} * floor({0} / {1}))",  # It has the divisor's sign, unlike SQL's.
    ast.Lt: "({} < {})",
    ast.LtE: "({} <= {})",
    ast.Gt: "({} > {})",
    ast.GtE: "({} >= {})",
    ast.Eq: "({} = {})",
    ast.NotEq: "({} <> {})",
    ast.And: " AND ",
    ast.Or: " OR ",
    ast.USub: "(- {})",
    ast.UAdd: "{}",
    ast.Not: "(NOT {})",
}
_CATEGORIES = ("C", "factor", "as.factor", "relevel")
_OTHERS = ("poly", "ns", "bins", "offset", "as.numeric", "Q")
_KNOWN = (*_SQL_FUNCTIONS, *_CHOICES, *_CATEGORIES, *_OTHERS)
_ARGUMENTS_ONLY = ("c", "Treatment")
_LONGEST_SQL = 20_000
# What to write for the functions of R and patsy that a formula cannot call.
_INSTEAD = {
    **dict.fromkeys(("bs", "cr", "cc", "s", "rcs", "pspline"), "For a curve, write ns(x, 4)."),
    **dict.fromkeys(("cut", "qcut"), "Write bins(x, 4), or bins(x, c(18, 65)) with inner edges."),
    "interaction": "Write a product of columns as a:b.",
    "i": "For a category, write C(g) or C(g, Treatment('b')); for its product with x, C(g):x.",
    **dict.fromkeys(("ordered", "as.character"), "For a category, write C(g)."),
    **dict.fromkeys(
        ("scale", "center", "standardize"),
        "A fit needs no scaling. For coefficients on that scale, write I((x - 50) / 10).",
    ),
    "cbind": "A formula has one target. For successes out of trials, give weights.",
}


class _Unsupported(Exception):
    """A call that R or patsy would take. The message says what to write instead."""


class Variable(NamedTuple):
    text: str  # As the formula has it, with one spelling.
    column: str
    derive: tuple[tuple[str, str], ...] = ()  # The columns to derive first: names and SQL.
    use: Literal["categorical", "spline", "bins", "offset"] | None = None
    value: Any = None  # A reference level, knots, edges, or the offset's SQL.
    powers: tuple[int, ...] = (1,)

    @property
    def plain(self) -> bool:
        """Whether it is just a column's name."""
        return not self.derive and not self.use and self.powers == (1,)

    @property
    def reading(self) -> object:
        """How it reads its column. Settings can read a column in only one way."""
        return self.use, None if self.use == "categorical" else self.value

    def on_a_copy(self) -> Self:
        """The same use of a derived copy of its column, which is named as the call is written."""
        derive = (*self.derive, (self.text, _quoted(self.column)))
        return self._replace(column=self.text, derive=derive)

    def as_column(self) -> Self:
        """A power as a derived column of its own, and anything else as it is."""
        if self.powers == (1,):
            return self
        sql = f"pow({_quoted(self.column)}, {self.powers[-1]})"
        return self._replace(column=self.text, derive=(*self.derive, (self.text, sql)), powers=(1,))

    def settings(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {"derive": dict(self.derive)}
        if self.use:
            found[self.use] = {self.column: self.value}
        if self.use == "categorical" and self.value is not None:
            found["reference"] = {self.column: self.value}
        return found


def translate(formula: str, start: int) -> Variable:
    """The variable that runs from `start` to the end of this much of a formula."""
    try:
        return _Call(formula, start).variable()
    except UsageError:
        raise
    except _Unsupported as error:
        raise error_at(formula, start, str(error)) from None
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        raise error_at(formula, start, f"{formula[start:].strip()} cannot be read") from None


def error_at(formula: str, position: int, fault: str, advice: str = "") -> UsageError:
    return UsageError(f"formula, character {position + 1}: {fault}.{advice}", "formula")


class _Call:
    """A name or a call, parsed as Python once its names and R's operators are respelled."""

    def __init__(self, formula: str, start: int) -> None:
        self._formula, self._start = formula, start
        self._names: list[str] = []
        python = _TOKEN.sub(self._respelled, formula[start:])
        self._tree = ast.parse(f"({python})", mode="eval").body

    def _respelled(self, token: re.Match[str]) -> str:
        text = token[0]
        if text in _AS_PYTHON or text[0] in "'\"!" or text[0].isdigit():
            return repr(text[1:-1]) if text[0] in "'\"" else _AS_PYTHON.get(text, text)
        if text[0] == "`" or text[-1] not in "(=":
            self._names.append(text.strip("`"))
            return f"_{len(self._names) - 1}"
        name = re.sub(r"^(np|numpy|math)\.", "", text[:-1].strip())
        if text[-1] == "(" and name not in (*_KNOWN, *_ARGUMENTS_ONLY):
            fault = f"{text[:-1].strip()}() is not a function that a formula can call"
            raise error_at(self._formula, self._start + token.start(), fault, _advice_on(name))
        return name.replace(".", "_") + text[-1]

    def variable(self) -> Variable:
        node = self._tree
        match node:
            case ast.Call(
                ast.Name("I"), [ast.BinOp(base, ast.Pow(), ast.Constant(int(power)))], []
            ):
                if isinstance(base, ast.Name) and 1 < power <= 30:
                    return self._number(base)._replace(text=self._text(node), powers=(power,))
            case ast.Call(ast.Name("offset"), [argument], []):
                return Variable(self._text(node), "", use="offset", value=self._sql(argument))
            case ast.Call(ast.Name(name), [first, *others], keywords) if name in _USES:
                named = {str(keyword.arg): _literal(keyword.value) for keyword in keywords}
                if name == "relevel" and isinstance(first, ast.Call):  # As relevel(factor(g), "b").
                    (first,) = first.args
                fields = _USES[name](*map(_literal, others), **named)
                return self._number(first)._replace(text=self._text(node), **fields)
        return self._number(node)

    def _number(self, node: ast.expr) -> Variable:
        match node:
            case ast.Name() | ast.Call(ast.Name("Q")):
                return Variable(self._column(node), self._column(node))
            case ast.Call(ast.Name("I"), [ast.Name() as inner], []):
                return self._number(inner)
        text = self._text(node)
        return Variable(text, text, ((text, self._sql(node)),))

    def _column(self, node: ast.expr) -> str:
        match node:
            case ast.Call(_, [ast.Constant(str(name))], []):
                return name
            case ast.Name(symbol):
                return self._names[int(symbol[1:])]
        raise ValueError

    def _text(self, node: ast.expr) -> str:
        text = ast.unparse(node).replace(" ** ", "^")
        text = re.sub(r"\bas_(?=numeric\(|factor\()", "as.", text)
        return re.sub(r"\b_(\d+)\b", lambda symbol: self._names[int(symbol[1])], text)

    def _sql(self, node: ast.expr) -> str:
        if len(sql := self._translated(node)) > _LONGEST_SQL:
            raise ValueError
        return sql

    def _translated(self, node: ast.expr) -> str:
        sql = self._sql
        match node:
            case ast.Name() | ast.Call(ast.Name("Q")):
                return _quoted(self._column(node))
            case ast.Constant(str(text)):
                return _quoted(text, "'")
            case ast.Constant(int(number) | float(number)):
                return repr(number)
            case ast.UnaryOp(operator, operand):
                return _OPERATORS[type(operator)].format(sql(operand))
            case ast.BinOp(left, operation, right):
                return _OPERATORS[type(operation)].format(sql(left), sql(right))
            case ast.Compare(left, [comparison], [right]):
                return _OPERATORS[type(comparison)].format(sql(left), sql(right))
            case ast.BoolOp(junction, values):
                return f"({_OPERATORS[type(junction)].join(map(sql, values))})"
            case ast.Call(ast.Name("log"), [value, base], []) | ast.Call(
                ast.Name("log"), [value], [ast.keyword("base", base)]
            ):
                return f"log({sql(base)}, {sql(value)})"
            case ast.Call(ast.Name("as_numeric"), [value], []):
                return f"CAST({sql(value)} AS DOUBLE)"
            case ast.Call(ast.Name(name), arguments, []) if name in _CHOICES:
                if len(arguments) == 2 + ("{2}" in _CHOICES[name]):
                    return _CHOICES[name].format(*map(sql, arguments))
            case ast.Call(ast.Name(name), arguments, []):
                return f"{_SQL_FUNCTIONS[name]}({', '.join(map(sql, arguments))})"
        raise ValueError


def _advice_on(function: str) -> str:
    if function in _INSTEAD:
        return f" {_INSTEAD[function]}"
    return f"{suggestion(function, _KNOWN)} A column that is made with derive can take its place."


def _quoted(text: str, mark: str = '"') -> str:
    return mark + text.replace(mark, 2 * mark) + mark


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name("c"), entries, []) | ast.List(entries):
            return tuple(float(_literal(entry)) for entry in entries)
        case ast.Call(ast.Name("Treatment"), [level], []) | ast.Call(
            ast.Name("Treatment"), [], [ast.keyword("reference", level)]
        ):
            return _literal(level)
    return ast.literal_eval(node)


def _category(ref: object = None) -> dict[str, Any]:
    return {"use": "categorical", "value": None if ref is None else as_label(ref)}


def _poly(degree: int, raw: bool = True) -> dict[str, Any]:
    """Orthogonal powers span the same as raw ones, so `raw` changes no fitted value."""
    if not 1 <= degree <= 30:
        raise ValueError
    return {"powers": tuple(range(1, degree + 1))}


def _ns(df: int | None = None, knots: Any = (), Boundary_knots: Any = ()) -> dict[str, Any]:
    if df is None and not Boundary_knots:
        raise _Unsupported(
            "ns() needs degrees of freedom, as in ns(x, 4); or the outer knots too, as in "
            "ns(x, knots = c(30, 50), Boundary.knots = c(18, 90))"
        )
    if df is None:
        low, high = Boundary_knots
        return {
            "use": "spline",
            "value": (low, *(knots if isinstance(knots, tuple) else [knots]), high),
        }
    if knots or Boundary_knots:
        raise ValueError
    return {"use": "spline", "value": df}


def _bins(edges: Any) -> dict[str, Any]:
    return {"use": "bins", "value": edges}


# The calls that use a column in some way. Each takes the arguments after that column.
_USES: dict[str, Callable[..., dict[str, Any]]] = {"poly": _poly, "ns": _ns, "bins": _bins}
_USES |= {name.replace(".", "_"): _category for name in _CATEGORIES}

"""The syntax of a SQL expression, read by precedence climbing, with PostgreSQL's precedences."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack

from streamreg.errors import DataError, UsageError, suggestion
from streamreg.sources.base import find_column
from streamreg.terms.expressions.functions import FUNCTIONS, Type
from streamreg.terms.expressions.steps import NULL, TRUE, Builder, Invalid, Step, constant, literal

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(
    rf"""'(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*` | {_NUMBER.pattern}(?!\w) | \w+
    | -- | /\* | <=> | [<>=!]= | <> | \|\| | :: | // | !?~~?\*? | \S""",
    re.VERBOSE,
)
_LEVELS = (  # The operators, from those that bind most loosely.
    "or",
    "xor",
    "and",
    "",  # A leading NOT.
    "is",
    "= == <> != < <= > >= <=>",
    "not between in like ilike regexp rlike",
    "|| & | ~ ~* ~~ ~~* !~ !~* !~~ !~~*",
    "+ -",
    "* / % //",
    "at",
    "::",
)
_PRECEDENCE = {word: level for level, words in enumerate(_LEVELS, 1) for word in words.split()}
_CONSTANTS = {"null": NULL, "true": TRUE, "false": constant(False, Type.BOOLEAN)}
_NOT_ROW_WISE = re.compile(r"select|with|table|values|(current_|local)(date|time|timestamp)")
# Functions with a syntax of their own, or for any type.
_FORMS = {"cast", "try_cast", "extract", "date_part", "position", "if", "ifnull", "nullif"}
_FORMS |= {"coalesce", "greatest", "least", "concat", "concat_ws"}
_CALLABLE = frozenset([*_FORMS, *filter(str.isidentifier, FUNCTIONS)]) - _PRECEDENCE.keys()
_INTEGER = re.compile(r"u?(tiny|small|medium|big|huge)?int(eger|\d+)?")
_TYPES = {
    **dict.fromkeys(("double", "float", "float8", "real", "float4"), Type.NUMBER),
    **dict.fromkeys(("decimal", "numeric", "dec"), Type.NUMBER),
    **dict.fromkeys(("text", "varchar", "char", "character", "string"), Type.TEXT),
    **dict.fromkeys(("boolean", "bool"), Type.BOOLEAN),
    **dict.fromkeys(("timestamp", "datetime"), Type.TIMESTAMP),
    "timestamptz": Type.INSTANT,
    "date": Type.DATE,
    "time": Type.TIME,
}
_MONTHS = {"year": 12, "y": 12, "quarter": 3, "q": 3, "month": 1, "mon": 1, "mo": 1}
_SECONDS = {"week": 604_800, "w": 604_800, "day": 86_400, "d": 86_400, "hour": 3600, "h": 3600}
_SECONDS |= {"minute": 60, "min": 60, "m": 60, "second": 1, "sec": 1, "s": 1}
_MICROSECONDS = {unit: 10**6 * seconds for unit, seconds in _SECONDS.items()}
_MICROSECONDS |= {"millisecond": 1000, "ms": 1000, "microsecond": 1, "us": 1}
_QUANTITY = re.compile(r"\s*([-+]?[0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]+),?\s*")


class Parser:
    """Reads one expression over the `available` columns, and has the `builder` make its steps."""

    def __init__(self, text: str, available: Collection[str], builder: Builder) -> None:
        self._text, self._available, self._build = text, available, builder
        self.tokens: list[str] = _TOKEN.findall(text)
        self._at = 0

    def parse(self) -> Step:
        step = self._expression()
        self._expect("")
        if step.type is Type.MONTHS:
            raise Invalid("months have no fixed length, so they can only be added to a date.")
        return step

    def _peek(self) -> str:
        return self.tokens[self._at].lower() if self._at < len(self.tokens) else ""

    def _take(self) -> str:
        if not self._peek():
            raise Invalid("it ends too soon.")
        self._at += 1
        return self.tokens[self._at - 1]

    def _accept(self, *words: str) -> str | None:
        """The next token if it is one of these, which is then passed."""
        return self._take().lower() if self._peek() in words else None

    def _expect(self, *words: str) -> None:
        for word in words:
            if (found := self._peek()) != word:
                hint = " For a power, write pow(x, 2)." if found == "^" else ""
                wanted, found = (repr(each) if each else "the end" for each in (word, found))
                raise Invalid(f"expected {wanted}, but found {found}.{hint}")
            self._at += 1

    def _expression(self, above: int = 0) -> Step:
        """As far as the operators bind more tightly than the level `above`."""
        step = self._operand()
        while _PRECEDENCE.get(self._peek(), 0) > above:
            step = self._operation(step, self._take().lower())
        return step

    def _operation(self, left: Step, word: str) -> Step:
        build, level = self._build, _PRECEDENCE.get(word, 0)
        match word:
            case "::":
                return self._cast(left)
            case "is":
                return self._is(left)
            case "at":
                self._expect("time", "zone")
                return self._at_time_zone(left, self._operand())
            case "not" if self._peek() in ("between", "in", "like", "ilike", "regexp", "rlike"):
                return build.call("not", self._operation(left, self._take().lower()))
            case "<>" | "!=" | "!~" | "!~*" | "!~~" | "!~~*":
                return build.call("not", self._operation(left, word[1:].replace(">", "=")))
            case "in":
                self._expect("(")
                return build.among(left, list(self._list()))
            case "between":
                low = build.compare(">=", left, self._expression(level))
                self._expect("and")
                return build.call("and", low, build.compare("<=", left, self._expression(level)))
            case "and" | "or":
                decided = build.call("is true", build.call("not", left) if word == "and" else left)
                with build.only_where(build.call("not", decided)):
                    return build.call(word, left, self._expression(level))
        right = self._expression(level)
        match word:
            case "=" | "==" | "<" | "<=" | ">" | ">=":
                return build.compare(word.replace("==", "="), left, right)
            case "<=>":
                return self._same(left, right)
            case "||":
                return build.call(word, build.cast(left, Type.TEXT), build.cast(right, Type.TEXT))
            case "-" if right.type in (Type.TIME, Type.DATE, Type.TIMESTAMP, Type.INSTANT):
                return build.call("elapsed", left, right)
        return build.call(word, left, right)

    def _is(self, left: Step) -> Step:
        build, negated = self._build, bool(self._accept("not"))
        if self._accept("distinct"):
            self._expect("from")
            test, negated = self._same(left, self._expression(_PRECEDENCE["is"])), not negated
        elif truth := self._accept("true", "false"):
            test = build.call("is true", left if truth == "true" else build.call("not", left))
        else:
            self._expect("null")
            test = build.compare("is null", left)
        return build.call("not", test) if negated else test

    def _same(self, left: Step, right: Step) -> Step:
        build = self._build
        nulls = build.call("and", build.compare("is null", left), build.compare("is null", right))
        return build.choose("coalesce", [build.compare("=", left, right), nulls])

    def _at_time_zone(self, moment: Step, zone: Step) -> Step:
        if literal(zone, "a time zone").startswith(("+", "-")):
            raise Invalid("dialects disagree on an offset's sign, so name a zone: 'Asia/Kolkata'.")
        # A column stays an instant in `t AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/Rome'`.
        if literal(zone, "a time zone").upper() == "UTC":
            return self._build.cast(moment, Type.INSTANT)
        return self._build.call("at time zone", moment, zone)

    def _operand(self) -> Step:
        token = self._take()
        word, following = token.lower(), self._peek()
        if word == "(":
            step = self._expression()
            self._expect(")")
            return step
        if word in ("not", "+", "-"):
            above = _PRECEDENCE["and" if word == "not" else "at"]
            return self._build.call(word, self._expression(above))
        if _NUMBER.fullmatch(token):
            return constant(float(token), Type.NUMBER)
        if len(token) > 1 and token[0] == "'":
            return constant(token[1:-1].replace("''", "'"), Type.TEXT)
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        if word == "case":
            return self._case()
        if not re.match(r"""[^\W\d]|["`].""", token):
            raise Invalid(f"it has a stray {token}.")
        if word == "interval" and (following[:1] == "'" or _NUMBER.fullmatch(following)):
            return self._interval()
        if word in _TYPES and (following[:1] == "'" or following in ("with", "without")):
            type_ = self._qualified(_TYPES[word])
            return self._build.cast(self._operand(), type_)
        if self._accept("("):
            return self._call(word)
        return self._column(token)

    def _column(self, token: str) -> Step:
        name = token[1:-1].replace('""', '"') if token[0] in '"`' else token
        if (column := find_column(name, self._available)) is not None:
            self.tokens[self._at - 1] = '"' + column.replace('"', '""') + '"'
            return self._build.column(column)
        if _NOT_ROW_WISE.fullmatch(token.lower()):
            raise self._refusal(token)
        hint = suggestion(name, self._available) or " Text goes in 'single quotes'."
        raise DataError(f"There is no column {name!r}, in {self._text!r}.{hint}")

    def _refusal(self, part: str, hint: str = "") -> UsageError:
        return UsageError(
            f"{part} is not allowed, in {self._text!r}: an expression sees only the current row, "
            f"through the usual scalar functions.{hint}"
        )

    def _list(self, *separators: str) -> Iterator[Step]:
        """Expressions up to a closing parenthesis, each parsed only when it is asked for."""
        yield self._expression()
        while self._accept(",", *separators):
            yield self._expression()
        self._expect(")")

    def _case(self) -> Step:
        build, conditions, results = self._build, [], []
        subject = None if self._peek() == "when" else self._expression()
        with ExitStack() as undecided:
            while self._accept("when"):
                test = self._expression()
                conditions.append(build.compare("=", subject, test) if subject else test)
                self._expect("then")
                with build.only_where(holds := build.call("is true", conditions[-1])):
                    results.append(self._expression())
                undecided.enter_context(build.only_where(build.call("not", holds)))
            results.append(self._expression() if self._accept("else") else NULL)
        self._expect("end" if conditions else "when")
        return build.case(conditions, results)

    def _call(self, name: str) -> Step:
        """A function's arguments, from after the opening parenthesis."""
        build = self._build
        if name not in _CALLABLE:
            raise self._refusal(name + "()", suggestion(name, _CALLABLE))
        match name:
            case "cast" | "try_cast":
                value = self._expression()
                self._expect("as")
                value = self._cast(value, strict=name == "cast")
                self._expect(")")
                return value
            case "extract" | "date_part":
                field = self._take().lower().strip("'")
                self._expect("from" if name == "extract" else ",")
                return self._extract(field, *self._list())
            case "position":
                part = self._expression(_PRECEDENCE["in"])
                self._expect("in")
                return build.call("strpos", *self._list(), part)
            case "trim":
                side = self._accept("both", "leading", "trailing") or "both"
                name = {"both": "trim", "leading": "ltrim", "trailing": "rtrim"}[side]
                first = [] if self._peek() == "from" else [self._expression()]
                if self._accept("from"):
                    return build.call(name, *self._list(), *first)
                if self._accept(","):
                    return build.call(name, *first, *self._list())
                self._expect(")")
                return build.call(name, *first)
            case "if":
                holds = build.call("is true", self._expression())
                self._expect(",")
                with build.only_where(holds):
                    value = self._expression()
                self._expect(",")
                with build.only_where(build.call("not", holds)):
                    other = self._expression()
                self._expect(")")
                return build.case([holds], [value, other])
            case "coalesce" | "ifnull":
                values = []
                with ExitStack() as undecided:
                    for value in self._list():
                        values.append(value)
                        undecided.enter_context(build.only_where(build.compare("is null", value)))
                return build.choose("coalesce", values)
        separators = ("from", "for") if name in ("substr", "substring") else ()
        return self._apply(name, [] if self._accept(")") else list(self._list(*separators)))

    def _apply(self, name: str, arguments: list[Step]) -> Step:
        build = self._build
        match name, arguments:
            case "greatest" | "least", [_, *_]:
                return build.choose(name, arguments)
            case "nullif", [value, other]:
                return build.case([build.compare("=", value, other)], [NULL, value])
            case "concat", [_, *_]:
                return self._apply("concat_ws", [constant("", Type.TEXT), *arguments])
            case "concat_ws", [_, _, *_]:
                return build.choose(name, [build.cast(each, Type.TEXT) for each in arguments])
            case "pow" | "power", [base, exponent] if exponent.value is not None and (
                exponent.value.item() == 2
            ):
                return build.call("to square", base)
            case "strptime", [text, format]:
                wanted = f"in the format {literal(format, 'a format')!r}"
                return build.require(build.call(name, text, format), text, wanted)
        if name in _FORMS:
            raise Invalid(f"{name} has the wrong number of arguments.")
        return build.call(name, *arguments)

    def _extract(self, field: str, *moment: Step) -> Step:
        if field in ("millisecond", "milliseconds", "ms"):
            return self._build.call("/", self._extract("us", *moment), constant(1e3, Type.NUMBER))
        for name in (f"extract {field}", f"extract {field.removesuffix('s')}"):
            if name in FUNCTIONS:
                return self._build.call(name, *moment)
        raise Invalid(f"{field!r} is not a part of a date, such as year, dow, hour or epoch.")

    def _qualified(self, type_: Type) -> Type:
        """Pass the words that may follow the name of a type."""
        self._accept("precision", "varying", "unsigned")
        if zoned := self._accept("with", "without"):
            self._expect("time", "zone")
        return Type.INSTANT if zoned == "with" and type_ is Type.TIMESTAMP else type_

    def _cast(self, value: Step, strict: bool = True) -> Step:
        build, name = self._build, self._take().lower()
        if name not in _TYPES and not _INTEGER.fullmatch(name):
            raise Invalid(f"there is no type {name!r}.{suggestion(name, [*_TYPES, 'bigint'])}")
        type_ = self._qualified(_TYPES.get(name, Type.NUMBER))
        sizes = list(self._list()) if self._accept("(") else []
        if type_ is Type.TEXT and value.type is Type.NUMBER and value in build.columns.values():
            raise Invalid(
                f"{value.name!r} may hold fractions. Cast {value.name!r} to BIGINT first."
            )
        value = build.cast(value, self._qualified(type_), strict)
        if name in ("decimal", "numeric", "dec") and sizes:
            return build.call("round", value, *sizes[1:])
        if name in ("real", "float4"):
            return build.call("to real", value)
        return value if name in _TYPES else build.call("to integer", value)

    def _interval(self) -> Step:
        """INTERVAL '1 day 2 hours', INTERVAL '1' DAY or INTERVAL 1 DAY."""
        text = self._take().lower().strip("'")
        if not re.search("[a-z]", text):
            text += self._take().lower()
        months = microseconds = 0.0
        unclear = bool(_QUANTITY.sub("", text))
        for number, unit in _QUANTITY.findall(text):
            unit = unit if unit in _MICROSECONDS else unit.removesuffix("s")
            unclear = unclear or unit not in _MONTHS | _MICROSECONDS
            months += float(number) * _MONTHS.get(unit, 0)
            microseconds += float(number) * _MICROSECONDS.get(unit, 0)
        if unclear or months % 1 or months * microseconds < 0:
            raise Invalid(f"{text!r} is not an interval like '90 minutes' or '1 year 6 months'.")
        if not months:
            return constant(microseconds / 1e6, Type.INTERVAL)
        return constant(f"{months:.0f}mo{abs(microseconds):.0f}us", Type.MONTHS)

"""The names and calls in a formula's text, each replaced by a plain symbol."""

import re
from collections.abc import Iterator

from streamreg.errors import UsageError
from streamreg.settings.formula.calls import NAME, QUOTED, Variable, error_at, translate

_START = re.compile(
    rf"(?P<package>splines::)|%in%|\d[\w.]*|(?P<variable>`[^`]*`|{NAME}(?P<call>\s*\()?|(?P<braces>\{{))"
)
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}~]")
_RANDOM_EFFECT = re.compile(r"(?<=[+~])\s*\(\s*1(\s*\+[\w.\s]+)*\s*\|")  # As lme4 writes them.
_SYMBOL = re.compile(r"v\d+")
_FOREIGN = re.compile(r"[^\s\d.+\-*/:^()\[\]|~]")


class Variables:
    """Those of a formula from `start` on. `skeleton` is that text with v0, v1, … in their place."""

    def __init__(self, text: str, start: int) -> None:
        self._symbols: dict[str, str] = {}
        self._variables: dict[str, Variable] = {}
        self.skeleton = ""
        if random_effect := _RANDOM_EFFECT.search(text, start):
            advice = " For an effect of each level, write y ~ x | g."
            raise error_at(text, random_effect.start(), "random effects are not fitted", advice)
        while found := _START.search(text, start):
            self._copy(text, start, found.start())
            start = _end_of_call(text, found) if found["call"] or found["braces"] else found.end()
            if found["variable"]:
                self.skeleton += f" {self.add(translate(text[:start], found.start()))} "
            elif not found["package"]:
                self.skeleton += found[0]
        self._copy(text, start, len(text))
        self._set_apart()

    @staticmethod
    def left_of_tilde(text: str) -> str:
        for found in _BRACKET.finditer(text):
            if found[0] == "~":
                return text[: found.start()]
        raise UsageError(f"formula: {text!r} has no ~. Write it as y ~ a + b.", "formula")

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variables.values())

    def __getitem__(self, symbol: str) -> Variable:
        return self._variables[symbol]

    def add(self, variable: Variable) -> str:
        """Its symbol, which is the same each time that it occurs."""
        symbol = self._symbols.setdefault(variable.text, f"v{len(self._symbols)}")
        self._variables.setdefault(symbol, variable)
        return symbol

    def restored(self, message: str) -> str:
        """A message about the skeleton, in the user's own words."""
        return _SYMBOL.sub(lambda symbol: self[symbol[0]].text, message)

    def _copy(self, text: str, start: int, end: int) -> None:
        if odd := _FOREIGN.search(text, start, end):
            raise error_at(text, odd.start(), f"{odd[0]} has no meaning outside I()")
        self.skeleton += text[start:end]

    def _set_apart(self) -> None:
        """Settings read a column in one way. Where a formula has more, the others get copies."""
        uses: dict[str, set[object]] = {}
        for one in self:
            uses.setdefault(one.column, set()).add(one.reading)
        for symbol, one in self._variables.items():
            if one.use in ("categorical", "spline", "bins") and len(uses[one.column]) > 1:
                self._variables[symbol] = one.on_a_copy()


def _end_of_call(text: str, call: re.Match[str]) -> int:
    depth = 0
    for found in _BRACKET.finditer(text, call.start()):
        depth += (found[0] in ("(", "{")) - (found[0] in (")", "}"))
        if not depth:
            return found.end()
    raise error_at(text, call.start(), f"{call[0]} is never closed")

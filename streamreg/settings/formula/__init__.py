"""Formulas as in R and fixest, compiled to the settings that say the same.

`variables` finds the names and calls in the text, `calls` translates each, and `algebra` has
formulaic work out the terms. Nothing is evaluated, so a formula can run no Python.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from operator import attrgetter
from typing import Any

from streamreg.errors import UsageError
from streamreg.settings.formula.algebra import terms_of
from streamreg.settings.formula.calls import QUOTED, Variable, translate
from streamreg.settings.formula.variables import Variables
from streamreg.settings.products import names_in, product_of

# What a formula always settles, with the value that its silence stands for.
_SETTLED: dict[str, Any] = {
    "features": None,
    "interact": (),
    "degree": 1,
    "spline": {},
    "intercept": True,
}
# What a user may add to: they say how columns are read, and not which terms there are.
_OPEN = ("derive", "categorical", "reference", "bins", "exclude")
_PARTS = "target ~ terms | absorbed effects | endogenous ~ instruments"
_SPACE = re.compile(rf"{QUOTED}|\s")  # Python's parser knows no no-break space.
_DOT = re.compile(r"(?<!\d)\.(?!\d)")
_BRACKETS = re.compile(r"\[([^\[\]]*~[^\[\]]*)\]")


class Formula:
    """A formula's text, split into its `_PARTS`."""

    def __init__(self, text: str) -> None:
        text = _SPACE.sub(lambda found: " " if found[0].isspace() else found[0], text)
        left = Variables.left_of_tilde(text)
        self._target = translate(left, len(left) - len(left.lstrip())) if left.strip() else None
        self._variables = Variables(text, len(left) + 1)
        stages = _BRACKETS.findall(self._variables.skeleton)
        self._terms, *parts = _BRACKETS.sub("()", self._variables.skeleton).split("|")
        self._terms = re.sub(r"\+\s*\(\)|\(\)\s*\+?", "", self._terms)
        self._stages = stages + [part for part in parts if "~" in part]
        self._effects = [part for part in parts if "~" not in part]
        if "~" in self._terms or len(self._stages) > 1 or len(self._effects) > 1:
            raise UsageError(f"formula: its parts are {_PARTS}.", "formula")
        if not self._terms.strip() and not self._stages:
            raise UsageError("formula: there is nothing after ~. Write 1 for no terms.", "formula")

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What the formula says, joined with those of the `given` settings that it shares."""
        own = self._compiled()
        for name in (name for name in given if name in own or name in _SETTLED):
            said, value = (_SETTLED | own)[name], given[name]
            if name in _OPEN and isinstance(value, tuple):
                own[name] = [*dict.fromkeys([*value, *said])]
            elif name in _OPEN and all(value[key] == said[key] for key in value.keys() & said):
                own[name] = value | said
            elif _unordered(value) != _unordered(said):
                raise UsageError(
                    f"{name} is {value!r}, which contradicts the formula. Say it in one place.",
                    name,
                )
        return own

    def expanded(self, columns: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
        """`features` and `interact`, where the dot stands for these columns."""
        made = self._compiled().get("derive", {})
        found = self._main_terms([Variable(name, name) for name in columns if name not in made])[0]
        return found["features"], tuple(found["interact"])

    def _compiled(self) -> dict[str, Any]:
        """The settings that the formula alone gives."""
        found, used = self._main_terms([*filter(attrgetter("plain"), self._variables)])
        for part in self._effects:
            terms = self._variables_in(part.replace("^", ":"))
            found["absorb"] = [product_of(one.column for one in term) for term in terms if term]
            used += [one._replace(use=None) for term in terms for one in term]
        for stage in self._stages:
            sides = stage.partition("~")[::2]
            for name, side in zip(("endogenous", "instruments"), sides, strict=True):
                terms = [term for term in self._variables_in(side) if term]
                found[name] = [product_of(names) for term in terms for names in _products(term)]
                used += [one for term in terms for one in term]
        if _DOT.search(self._terms):  # `expanded` gives the terms, once the columns are known.
            del found["features"], found["interact"]
            named = {one.column for one in used}
            found["exclude"] = [
                v.column for v in self._variables if v.plain and v.column not in named
            ]
            used += [one for one in self._variables if one.use != "offset"]
        if self._target:
            if not self._target.plain and self._target.use:
                raise UsageError(f"formula: {self._target.text} cannot be a target.", "formula")
            target = self._target.as_column()
            found["target"] = target.column
            used.insert(0, target)
        for one in used:
            for name, entries in one.settings().items():
                found[name] = found.get(name, {}) | entries
        if "categorical" in found:
            found["categorical"] = list(found["categorical"])
        return {name: value for name, value in found.items() if value or name in _SETTLED}

    def _main_terms(self, dot: list[Variable]) -> tuple[dict[str, Any], list[Variable]]:
        """The settings that list the terms, and the variables that those use."""
        # The symbol _ keeps the dot's sum from being empty. `_variables_in` drops its terms.
        symbols = " + ".join([*map(self._variables.add, dot), "_"])
        terms = self._variables_in(_DOT.sub(f"({symbols})", self._terms))
        features, interact, offsets = list[str](), list[str](), list[str]()
        degree = dict[str, int]()
        for term in filter(None, terms):
            first = term[0]
            if any(one.use == "offset" for one in term):
                if len(term) > 1:
                    raise UsageError("formula: an offset cannot be in a product.", "formula")
                offsets.append(first.value)
            elif len(term) == 1 and first.powers[0] == 1:
                features.append(first.column)
                degree[first.column] = max(first.powers[-1], degree.get(first.column, 1))
            else:
                interact += map(product_of, _products(term))
        found = {
            "features": [*dict.fromkeys(features)],
            "interact": [*dict.fromkeys(interact)],
            "degree": {name: top for name, top in degree.items() if top > 1} or 1,
            "intercept": [] in terms,
            "offset": " + ".join(offsets),
        }
        return found, [one for term in terms for one in term if one.use != "offset"]

    def _variables_in(self, part: str) -> list[list[Variable]]:
        """Each term's variables; none for the intercept."""
        terms = terms_of(part, self._variables.restored)
        return [[self._variables[symbol] for symbol in term] for term in terms if "_" not in term]


def _products(term: Sequence[Variable]) -> list[list[str]]:
    """The columns of each product that a term stands for. A power repeats its column."""
    choices = product(*([[one.column] * power for power in one.powers] for one in term))
    return [[name for names in choice for name in names] for choice in choices]


def _unordered(value: Any) -> Any:
    """Apart from order and case, which do not change what a setting means."""
    if isinstance(value, list | tuple):
        return {tuple(sorted(names_in(entry.casefold()))) for entry in value}
    return value.casefold() if isinstance(value, str) else value

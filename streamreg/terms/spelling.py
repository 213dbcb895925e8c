"""A model's terms written as a formula."""

import re
from collections.abc import Iterable

from streamreg.settings import Settings
from streamreg.sources.base import Kind
from streamreg.terms.factors import AnyFactor, Bins, Category, Power, Spline, Term, short
from streamreg.terms.recipe import Recipe, columns_of


def formula_of(recipe: Recipe, settings: Settings) -> str:
    """The formula that the model was given, or else one that says the same as its settings."""
    if settings.formula:
        return " ".join(settings.formula.split())

    def spelled(terms: Iterable[Term]) -> list[str]:
        return [":".join(_spelled(factor, recipe) for factor in term) for term in terms]

    endogenous = [term for term in recipe.terms if recipe.is_endogenous(columns_of(term))]
    terms = spelled(term for term in recipe.terms if term not in endogenous)
    if recipe.offset:
        terms.append(f"offset({recipe.offset})".replace('"', "`"))
    right = " + ".join(terms) or "1"
    parts = [right + " - 1" * (not settings.intercept)]
    if recipe.absorb:
        parts.append(" + ".join("^".join(map(_quoted, names)) for names in recipe.absorb))
    if endogenous:
        sides = (" + ".join(spelled(side)) for side in (endogenous, recipe.instruments))
        parts.append(" ~ ".join(sides))
    return f"{_quoted(recipe.target)} ~ {' | '.join(parts)}"


def _spelled(factor: AnyFactor, recipe: Recipe) -> str:
    name = _quoted(factor.column)
    match factor:
        case Power(exponent=exponent) if exponent > 1:
            return f"I({name}^{exponent})"
        case Category() if recipe.kinds.get(factor.column) is not Kind.TEXT:
            return f"C({name})"
        case Spline():
            return f"ns({name}, {factor.size})"
        case Bins():
            return f"bins({name}, c({', '.join(map(short, factor.edges))}))"
    return name


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"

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

    # A formula makes a boolean a category, which is the same model only if it loses a level.
    in_products = {
        factor.column for term in recipe.terms if len(columns_of(term)) > 1 for factor in term
    }
    numeric = in_products if settings.intercept and not settings.penalized else {*recipe.columns}

    def spelled(terms: Iterable[Term]) -> list[str]:
        return [":".join(_spelled(one, recipe, numeric) for one in term) for term in terms]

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


def _spelled(factor: AnyFactor, recipe: Recipe, numeric: set[str]) -> str:
    name, kind = _quoted(factor.column), recipe.kinds.get(factor.column)
    if isinstance(factor, Power) and kind is Kind.BOOLEAN and factor.column in numeric:
        name = f"as.numeric({name})"
    match factor:
        case Power(exponent=exponent) if exponent > 1:
            return f"I({name}^{exponent})"
        case Category() if kind is not Kind.TEXT:
            return f"C({name})"
        case Spline():
            return f"ns({name}, {factor.size})"
        case Bins():
            return f"bins({name}, c({', '.join(map(short, factor.edges))}))"
    return name


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"

"""Which exact fits can come from one accumulator."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from streamreg.errors import StreamregError
from streamreg.estimators.least_squares.fit import Widen
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.terms.recipe import Recipe

Member = tuple[Recipe, Settings]


def wideners(source: Source, all_settings: Sequence[Settings]) -> list[Widen | None]:
    """For each fit, how to find the recipe that it can share with others, if it can share."""
    members: dict[int, Member] = {}
    for at, settings in enumerate(all_settings if len(all_settings) > 1 else ()):
        grouped = settings.by or settings.absorb or settings.endogenous
        if (
            settings.closed_form
            and not grouped
            and settings.missing != "mean"
            and not settings.samples_cuts
        ):
            with suppress(StreamregError):  # Its own plan will report that.
                members[at] = Recipe.plan(source, settings), settings
    everyone = list(members.values())
    return [
        partial(_widen, members[at], everyone) if at in members else None
        for at in range(len(all_settings))
    ]


def _widen(own: Member, members: list[Member], gappy: set[str]) -> tuple[Recipe, int]:
    """The union of the recipes that can share `own`'s pass, and the folds that they need."""
    categories = {name for recipe, _ in members for name in recipe.categories}
    key = _key(own, gappy, categories)
    group = [member for member in members if _key(member, gappy, categories) == key]
    folds = [settings.folds for _, settings in [own, *group] if settings.cross_validated]
    recipes = [recipe for recipe, _ in group]
    union = recipes[0].union(recipes[1:])
    # Fits with few terms in common have more products together than apart.
    if len(union.terms) ** 2 > 2 * sum(len(recipe.terms) ** 2 for recipe in recipes):
        union = own[0]
    return union, folds[0] if folds else 0


def _key(member: Member, gappy: set[str], categories: set[str]) -> list[Any]:
    """Fits with the same key use the same rows, as far as is known, and mean the same by a name."""
    recipe, settings = member
    disputed = categories.intersection(recipe.numbers)  # Numbers that another fit takes as levels.
    meanings: list[Any] = [recipe.target, recipe.weights, recipe.offset, recipe.derive, disputed]
    meanings += [settings.spline, settings.bins]
    if recipe.hash_bits:  # Terms that share a table cannot be taken apart again.
        meanings += [recipe.hash_bits, recipe.terms]
    return [settings.rows_key, meanings, gappy.intersection(recipe.columns)]

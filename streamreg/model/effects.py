"""The absorbed effects of a fit."""

from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.kernels.levels import UNSEEN
from streamreg.terms.levels import JOIN, Levels
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows


class Effect(msgspec.Struct, frozen=True, eq=False):
    """One entry of `absorb`: each level's effect and rows. Over the rows, effects average zero."""

    values: Array
    rows: Array


def with_effects(
    score: Array, effects: Sequence[Effect], rows: Rows, average_unseen: bool
) -> Array:
    """The score with each row's effects added in place, and NaN for a level that has none."""
    for effect, codes in zip(effects, rows.group_codes, strict=False):
        values = effect.values.take(codes, mode="clip")
        if codes.min(initial=0) < 0:
            values[codes < 0] = np.nan
            if average_unseen:
                values[codes == UNSEEN] = 0.0
        score += values
    return score


def effect_names(recipe: Recipe) -> list[str]:
    return ["*".join(columns) for columns in recipe.absorb]


def effect_table(
    recipe: Recipe, levels: Sequence[Levels], effects: Sequence[Effect], constant: float
) -> pl.DataFrame:
    """A row for each level. There is no intercept, so the first effect takes the `constant`."""
    tables = []
    for at, (name, effect) in enumerate(zip(effect_names(recipe), effects, strict=True)):
        labels = levels[recipe.grouping.places[at]].labels
        table = pl.select(
            effect=pl.lit(name),
            level=labels.str.replace_all(JOIN, "*", literal=True),
            value=pl.Series(effect.values + constant * (at == 0)),
            rows=pl.Series(effect.rows).cast(pl.Int64),
        )
        tables.append(table)
    return pl.concat(tables)

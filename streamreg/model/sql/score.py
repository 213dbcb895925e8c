"""The linear predictor in SQL, in the shifted basis that `Predictor.score` uses."""

from itertools import pairwise, starmap

import numpy as np

from streamreg.errors import UsageError
from streamreg.kernels.compiler import Array
from streamreg.model.record import Predictor
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects.base import chain
from streamreg.model.sql.factors import finite, inputs_of, minus
from streamreg.model.sql.keys import Key, combined_key, crossed_key, product_key
from streamreg.terms.design import Block, Monomial

_MOST_EFFECTS = 100_000
_MOST_GROUP_COEFFICIENTS = 100_000


class Scorer:
    """Writes scores, which are numbers wherever all the `conditions` hold."""

    def __init__(self, predictor: Predictor, columns: SqlColumns, average_unseen: bool) -> None:
        self.dialect, self._predictor = columns.dialect, predictor
        self._design, self._average_unseen = predictor.space.design, average_unseen
        recipe, levels = predictor.recipe, predictor.levels
        levels_of = dict(zip(recipe.categories, levels, strict=False))
        inputs = [inputs_of(factor, columns, levels_of) for factor in recipe.factors]
        numbers = {name: sql for each in inputs for name, sql in each.numbers.items()}
        keys = {name: key for each in inputs for name, key in each.keys.items()}

        shifts = zip(recipe.numbers, predictor.shift.tolist(), strict=False)
        self._shifted = [self._shift(numbers[name], shift) for name, shift in shifts]
        self._keys: list[Key] = [keys[name] for name in recipe.categories]
        for at in range(len(self._keys), len(self._design.factors)):
            parts = [(self._keys[part], levels[part]) for part in self._design.factors[at]]
            self._keys.append(crossed_key(self.dialect, parts, levels[at]))
        self._absorbed = _absorbed_keys(predictor, columns)
        self._offset = columns.offset()
        spans = starmap(slice, pairwise(self._design.offsets(predictor.space.sizes)))
        self._spans = dict(zip(self._design.blocks, spans, strict=True))

        conditions = [condition for each in inputs for condition in each.conditions]
        conditions += [finite(columns, self._offset)] if self._offset else []
        if average_unseen:
            conditions += [key.present for key in self._keys + self._absorbed if key.present]
        else:
            conditions += [key.known(self.dialect) for key in self._keys + self._absorbed]
        self.conditions = list(dict.fromkeys(conditions))

    def score(self, beta: Array) -> str:
        """X·beta, for one class's coefficients.

        The terms are added in the order that `predict` adds them, so that both round alike.
        """
        design = self._design
        coefficients, effects = self._coefficients(beta), self._effects(beta)
        terms = [self._times(sql, design.monomials[m]) for m, sql in reversed(coefficients.items())]
        terms += [self._times(sql, design.monomials[b.multiplier]) for b, sql in effects.items()]
        if self._offset:
            terms.append(self._offset.text)
        absorbed = zip(self._absorbed, self._predictor.effects, strict=True)
        terms += [key.look_up(self.dialect, effect.values, 0.0) for key, effect in absorbed]
        return chain("\n    + ", terms or [self.dialect.constant(0.0)])

    def _coefficients(self, beta: Array) -> dict[int, str]:
        """The nonzero coefficients of the numeric terms, by the terms' positions."""
        dense = beta[: self._design.target].tolist()
        return {m: self.dialect.constant(value) for m, value in enumerate(dense) if value}

    def _effects(self, beta: Array) -> dict[Block, str]:
        """The effect of a row's level, for each block that has a nonzero effect."""
        unseen = [0.0] * len(self._spans)
        if self._average_unseen and self._spans:
            unseen = self._predictor.average_effects(beta).tolist()
        return {
            block: self._keys[block.factor].look_up(self.dialect, beta[span], default)
            for (block, span), default in zip(self._spans.items(), unseen, strict=True)
            if beta[span].any()
        }

    def _shift(self, number: str, shift: float) -> str:
        """A shifted number needs no guard against underflow, as the subtraction rounds it."""
        if shift:
            return minus(self.dialect, number, shift)
        return self.dialect.call("without underflow", number)

    def _times(self, coefficient: str, monomial: Monomial) -> str:
        if not monomial:
            return coefficient
        return f"{coefficient} * {chain(' * ', [self._shifted[j] for j in monomial])}"


def _absorbed_keys(predictor: Predictor, columns: SqlColumns) -> list[Key]:
    if (count := sum(len(effect.values) for effect in predictor.effects)) > _MOST_EFFECTS:
        raise UsageError(
            f"The absorbed effects have {count:,} levels, and SQL can be written for "
            f"{_MOST_EFFECTS:,}. Use predict, or join the table that effects() gives."
        )
    grouping, levels = predictor.recipe.grouping, predictor.levels
    return [product_key(columns, grouping, levels, at) for at in range(len(predictor.effects))]


class GroupScorer(Scorer):
    """For a fit with `by`. `beta` has a row for each group, and NaN for what the group lacks."""

    def __init__(self, predictor: Predictor, columns: SqlColumns, beta: Array) -> None:
        groups, size = beta.shape
        if (count := groups * (size - 1)) > _MOST_GROUP_COEFFICIENTS:
            raise UsageError(
                f"The {groups:,} groups have {count:,} coefficients, and SQL can be written for "
                f"{_MOST_GROUP_COEFFICIENTS:,}. Use predict, or join the table of coefficients."
            )
        super().__init__(predictor, columns, average_unseen=False)
        group = product_key(columns, predictor.recipe.grouping, predictor.levels, 0)
        self._group = group.only(~np.isnan(beta[:, : self._design.target].sum(axis=1)))
        self._pairs: dict[Block, Key] = {}  # For each block, the key of a group and a level.
        for block, span in self._spans.items():
            keys, effects = [self._group, self._keys[block.factor]], beta[:, span]
            pairs = combined_key(self.dialect, keys, effects.shape, range(effects.size))
            self._pairs[block] = pairs.only(~np.isnan(effects).ravel())
        known = [key.known(self.dialect) for key in (self._group, *self._pairs.values())]
        self.conditions += dict.fromkeys(known)

    def _coefficients(self, beta: Array) -> dict[int, str]:
        dense = range(self._design.target)
        return {m: self._group.look_up(self.dialect, beta[:, m], 0.0) for m in dense}

    def _effects(self, beta: Array) -> dict[Block, str]:
        return {
            block: self._pairs[block].look_up(self.dialect, beta[:, span].ravel(), 0.0)
            for block, span in self._spans.items()
        }

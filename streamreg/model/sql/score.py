"""The linear predictor in SQL, in the shifted basis that `Predictor.score` uses."""

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.record import Predictor
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects.base import chain
from streamreg.model.sql.factors import finite, inputs_of, minus
from streamreg.model.sql.keys import Key, crossed_key
from streamreg.terms.design import Monomial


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
        for at in range(len(self._keys), len(levels)):
            parts = [(self._keys[part], levels[part]) for part in self._design.factors[at]]
            self._keys.append(crossed_key(self.dialect, parts, levels[at]))
        self._offset = columns.offset()

        conditions = [condition for each in inputs for condition in each.conditions]
        conditions += [finite(columns, self._offset)] if self._offset else []
        if average_unseen:
            conditions += [key.present for key in self._keys if key.present]
        else:
            conditions += [key.known(self.dialect) for key in self._keys]
        self.conditions = list(dict.fromkeys(conditions))

    def score(self, beta: Array, with_offset: bool = True) -> str:
        """X·beta, for one class's coefficients.

        The terms are added in the kernel's order, so that they round alike where they cancel.
        """
        design, constant = self._design, self.dialect.constant
        terms = [
            self._times(constant(float(beta[m])), design.monomials[m])
            for m in reversed(range(design.target))
            if beta[m]
        ]
        starts = design.offsets(self._predictor.space.sizes)
        unseen = np.zeros(len(design.blocks))
        if self._average_unseen and design.blocks:
            unseen = self._predictor.average_effects(beta)
        for k, block in enumerate(design.blocks):
            if (effects := beta[starts[k] : starts[k + 1]]).any():
                effect = self._keys[block.factor].look_up(self.dialect, effects, float(unseen[k]))
                terms.append(self._times(effect, design.monomials[block.multiplier]))
        if self._offset and with_offset:
            terms.append(self._offset.text)
        return chain("\n    + ", terms or [constant(0.0)])

    def _shift(self, number: str, shift: float) -> str:
        """Subtracting a shift also rounds away whatever is tiny enough to underflow."""
        if shift:
            return minus(self.dialect, number, shift)
        return self.dialect.call("without underflow", number)

    def _times(self, coefficient: str, monomial: Monomial) -> str:
        if not monomial:
            return coefficient
        return f"{coefficient} * {chain(' * ', [self._shifted[j] for j in monomial])}"

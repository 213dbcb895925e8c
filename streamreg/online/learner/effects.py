"""Reading and setting the effects of levels, in the tables that `kernels.online.effects` keeps."""

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.online.learner.state import State


def effects_of(state: State, block: int) -> Array:
    """The effect of each of a block's levels."""
    table, prior = state.tables[block], _row_precision(state, block) * state.array[at.PRIOR, block]
    effects: Array = table[:, at.PRECISION] + prior
    return np.divide(table[:, at.EVIDENCE], effects, out=effects)


def assume_effects(state: State, block: int, effects: Array, weights: Array) -> None:
    """Begin a block with the effects that its levels' rows, of these weights, have shown."""
    table, row = state.tables[block][: len(effects)], _row_precision(state, block)
    table[:, at.PRECISION] = precision = row * weights * state.rows / state.scalars[at.TOTAL]
    table[:, at.EVIDENCE] = effects * (precision + row * state.array[at.PRIOR, block])


def _row_precision(state: State, block: int) -> float:
    """One row's worth of precision, in the table's units."""
    m = state.blocks[block].multiplier
    mean, variance, held = state.array[[at.MEAN, at.VARIANCE, at.HELD], m]
    return float((variance + mean**2 + held if m else 1.0) * state.scalars[at.LEVEL_GROWTH])

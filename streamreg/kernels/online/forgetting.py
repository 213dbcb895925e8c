"""A half-life, in rows or in seconds of the records' own clock."""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import SCALARS, SETUP, SIZES

_MOST_HALVINGS = 60.0  # At one record. After this many, float64 has lost the earlier rows anyway.
_FASTEST_SCALE_RATE = 1 / 128  # A scale from fewer rows is too noisy to divide by.


@helper
def tick(state: Array, layout: Array, time: float) -> None:
    """Set how much the earlier rows fade, now that a record is about to be learned.

    Sums fade by just the time that has passed. Steps and scales go by the mean over the remembered
    rows, as records come in bursts.
    """
    if not state[SETUP, at.HALVINGS]:
        return
    elapsed = min(1.0, state[SCALARS, at.ROWS])
    if layout[SIZES, at.TIMED]:
        elapsed = time - state[SCALARS, at.NOW] if time > state[SCALARS, at.NOW] else 0.0
        if not np.isnan(time):
            state[SCALARS, at.NOW] = time
    growth = np.exp2(min(elapsed * state[SETUP, at.HALVINGS], _MOST_HALVINGS))
    decay = 1.0 / growth
    remembered = decay * state[SCALARS, at.REMEMBERED] + min(1.0, state[SCALARS, at.ROWS])
    forgotten = decay * state[SCALARS, at.FORGOTTEN] + (1.0 - decay)
    state[SCALARS, at.REMEMBERED], state[SCALARS, at.FORGOTTEN] = remembered, forgotten
    state[SETUP, at.GROWTH_RATE], state[SETUP, at.RECENT_DECAY] = growth, decay
    state[SETUP, at.FORGETTING] = forgetting = forgotten / max(remembered, 1.0)
    if not layout[SIZES, at.EXACT]:  # With exact, each jump in a scale would cost a rebuild.
        state[SETUP, at.SCALE_RATE] = min(forgetting, _FASTEST_SCALE_RATE)

"""A learner of model format 1, in which each level had a column of the kernel's state."""

from typing import Any

import numpy as np

from streamreg.kernels.online import layout as at
from streamreg.model.record import Fit
from streamreg.online.learner.effects import assume_effects
from streamreg.online.learner.learner import Learner
from streamreg.online.saving.snapshot import Progress, progress_of

# The rows of the old state: those that went by column, those by term, and the levels' weights.
_BY_COLUMN = {at.SHIFT: 1, at.FILL: 2, at.PRESENT: 3}
_BY_TERM = {
    at.MEAN: 4,
    at.VARIANCE: 5,
    at.LOW: 6,
    at.HIGH: 7,
    at.FAST: 10,
    at.MAIN: 11,
    at.CENTRE: 12,
    at.HELD: 13,
    at.T_VALUES: 14,
    at.SQUARES: 15,
    at.COVARIANCE: 16,
    at.LAST_WILD: 17,
}
_LEVEL_WEIGHT = 8
# Its first row: these scalars, then the overall and the recent figures, which had no bias.
_SCALARS = (
    *(at.ROWS, at.TOTAL, at.USED, at.DUE, at.GROWTH, at.AVERAGED, at.TYPICAL),
    *(at.FAST_COST, at.MAIN_COST, at.TRACKING, at.MOVES),
)
_FIGURES = [start + k for start in (at.OVERALL, at.RECENT) for k in range(at.BIAS)]


def online(fit: Fit) -> dict[str, Any]:
    """The fit's `state["online"]`, as it would be saved today."""
    old = fit.state["online"]
    learner = old["learner"] and _progress(fit, old["learner"])
    return {"unlearned": old["unlearned"], "automatic": False, "learner": learner}


def _progress(fit: Fit, old: dict[str, Any]) -> Progress:
    settings, levels = fit.settings.replace(reference=old["reference"]), fit.predictor.levels
    recipe = fit.predictor.recipe.replace(classes=tuple(old["classes"]))
    learner = Learner(recipe, settings, automatic=False, guessed=True, levels=levels)
    state, learned = learner.state, old["learned"]
    scalars, figures = np.split(learned[0], [len(_SCALARS)])
    state.scalars[[*_SCALARS]] = scalars
    state.array[at.FIGURES, _FIGURES] = figures[: len(_FIGURES)]
    state.scalars[[at.USED, at.STEPS]] = state.padded, state.rows
    if not state.exact:  # Format 1 kept sgd's count of watched rows where GROWTH is.
        state.scalars[[at.WATCHED, at.GROWTH]] = state.scalars[at.GROWTH], 1.0
    for row, old_row in _BY_COLUMN.items():
        state.array[row, state.columns] = learned[old_row, : len(state.shift)]
    for row, old_row in _BY_TERM.items():
        state.array[row, : state.padded] = learned[old_row, : state.padded]

    # A level had consecutive places, one for each block of its factor, in order of arrival.
    factors = [block.factor for block in state.blocks]
    arrived = np.array([factor for factor, _ in old["levels"]], int)
    spans = np.array([max(1, factors.count(factor)) for factor in arrived], int)
    firsts = state.padded + np.cumsum(spans) - spans
    places, tracker = [np.arange(state.padded)], state.exact or state.scalars[at.TRACKING]
    for k, factor in enumerate(factors):
        codes = levels[factor].find(label for own, label in old["levels"] if own == factor)
        places.append(firsts[arrived == factor][np.argsort(codes)] + factors[:k].count(factor))
        effects = learned[_BY_TERM[at.FAST if tracker else at.MAIN], places[-1]]
        assume_effects(state, k, effects, learned[_LEVEL_WEIGHT, places[-1]])
    if learner.least_squares:
        state.place_levels(learner.levels)
        moved, size = np.concatenate(places), state.padded + spans.sum()
        state.array[at.MAIN, : len(moved)] = learned[_BY_TERM[at.MAIN], moved]
        inverse = old["inverse"].reshape(size, size)[np.ix_(moved, moved)]
        state.array[at.INVERSE : at.INVERSE + len(moved), : len(moved)] = inverse
    return progress_of(learner, [np.arange(len(own)) for own in levels])

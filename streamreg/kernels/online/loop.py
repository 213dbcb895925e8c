"""Predict, count the error and learn, a record at a time."""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel
from streamreg.kernels.formulas import call_formula
from streamreg.kernels.intrinsics import floats_at
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.figures import add_figures, count, fade_counts, find_bin
from streamreg.kernels.online.forgetting import tick
from streamreg.kernels.online.gains import parameter_of
from streamreg.kernels.online.layout import SCALARS, SIZES
from streamreg.kernels.online.terms import expand, fields_of, is_valid_weight
from streamreg.kernels.online.tracker import learn, scores


@borrowing_kernel
def learn_records(records: Array, state: Array, layout: Array) -> int:
    """Go through the records, and return how many that was.

    It stops before a record with a value out of range; and after one that makes a rebuild of least
    squares due, in which case the result is negated.
    """
    for i in range(len(records)):
        fields = floats_at(*fields_of(records, layout, i))
        weight, offset = fields[at.WEIGHT], fields[at.OFFSET]
        if weight == at.SKIP:
            continue
        if not (expand(records, state, layout, i) and is_valid_weight(weight)):
            return i
        fast, main, variance = scores(records, state, layout, i, offset)
        y, parameter = records[i, layout[SIZES, at.NUMBERS] + 1], parameter_of(state)
        is_fresh, sign = np.isnan(fields[at.SERVED]), state[SCALARS, at.SIGN]
        score = fast if state[SCALARS, at.TRACKING] else main
        score = score if is_fresh else sign * fields[at.SERVED]
        errors = call_formula(layout[SIZES, at.ERRORS], parameter, score, y)
        fields[at.SCORE], fields[at.PREDICTION] = sign * score, errors[0]
        if weight == at.PREDICT:
            if fields[at.LABEL_ROW]:
                later = fields_of(records, layout, i + int(fields[at.LABEL_ROW]))
                floats_at(*later)[at.SERVED] = sign * score
            continue

        loss = layout[SIZES, at.DERIVATIVES]
        main_cost = call_formula(loss, parameter, main, y)[0]
        derivatives = call_formula(loss, parameter, fast, y)
        cost = derivatives[0] if state[SCALARS, at.TRACKING] else main_cost
        fields[at.ROW_COST] = cost = (
            cost if is_fresh else call_formula(loss, parameter, score, y)[0]
        )
        tick(state, layout, fields[at.TIME])
        add_figures(state, weight, cost, errors, y)
        classifies = layout[SIZES, at.LINK] == at.LOGIT
        which = find_bin(layout, score, y) if classifies else 0
        state[SCALARS, at.STEPS] += 1
        scored = fast, main, variance
        is_due = learn(records, state, layout, i, y, offset, scored, derivatives, main_cost)
        if classifies:
            fade_counts(state, layout)
            count(state, layout, which, weight)
        if is_due:
            return -(i + 1)
    return len(records)

"""The coefficients of a fit with `by`, which has a model for each group."""

import msgspec
import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

FITTED, TOO_SMALL, DEGENERATE = range(3)
REASONS = (None, "too few rows for its terms", "a term is constant or depends on the others")


class GroupFits(msgspec.Struct, frozen=True, eq=False):
    """Each array has a row for each group, and NaN for what a group does not have."""

    rows: Array
    reasons: Array  # Its place in `REASONS`.
    beta: Array  # In the predictor's basis.
    values: Array  # For each of the fit's terms.
    std_errors: Array
    mse: Array
    r2: Array

    def times(self, rows: Rows, space: Space) -> Array:
        """Each row's terms times its own group's coefficients; NaN for a new group or level."""
        groups, dense = rows.group_codes[0], space.dense(rows)
        starts = np.maximum(groups, 0).astype(np.int64) * space.size
        score = np.zeros(len(rows))
        for m in reversed(range(space.design.target)):
            score += dense[m] * self.beta.take(starts + m)
        for slots, multiplier in zip(space.slots(rows), space.blocks[:, 1], strict=True):
            score += dense[multiplier] * self.beta.take(starts + slots, mode="clip")
        score[(groups < 0) | (rows.codes.min(axis=0, initial=0) < 0)] = np.nan
        return score

    def shapes(self, groups: int, size: int, terms: int) -> list[tuple[object, object]]:
        """Each array's shape, beside the one that it should have."""
        wanted = [(), (), (size,), (terms,), (terms,), (), ()]
        pairs = zip(msgspec.structs.astuple(self), wanted, strict=True)
        return [(array.shape, (groups, *shape)) for array, shape in pairs]

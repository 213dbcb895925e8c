"""Fits whose terms are plain numbers, scored together by one matrix product.

A sweep of penalties and feature subsets is all of this kind, and the product is several times
faster than scoring each fit by itself.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.terms.rows import Rows

_AT_ONCE = 32  # Fits in one product, which bounds the memory for their scores.


class FlatFits:
    def __init__(self, numbers: Sequence[str], fits: Mapping[int, Fit]) -> None:
        """Takes the plain ones among `fits`, unless there is only one. Rows will hold `numbers`."""
        plain = [at for at, fit in fits.items() if _is_plain(fit)]
        self.members = plain if len(plain) > 1 else []
        place = {name: at for at, name in enumerate(numbers)}
        columns = {at: [place[n] for n in fits[at].predictor.recipe.numbers] for at in self.members}
        # They share one shift, which must be near the data so that no digits cancel.
        # A fit's own shift is either that or zero.
        self._shift = np.zeros(len(numbers))
        for at, own in columns.items():
            shift = fits[at].predictor.shift[:-1]
            self._shift[own] = np.where(shift == 0, self._shift[own], shift)
        self._slopes = np.zeros((len(columns), len(numbers)))
        self._intercepts = np.zeros((len(columns), 1))
        for row, (at, own) in enumerate(columns.items()):
            beta, shift = fits[at].predictor.beta, fits[at].predictor.shift
            self._slopes[row, own] = beta[1:-1]
            self._intercepts[row] = beta[0] + beta[1:-1] @ (self._shift[own] - shift[:-1])

    def scores(self, rows: Rows) -> Iterator[tuple[int, Array]]:
        if not self.members:
            return
        shifted = rows.numbers.matrix[:-1] - self._shift[:, None]
        for start in range(0, len(self.members), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            scores = self._slopes[some] @ shifted
            scores += self._intercepts[some]
            yield from zip(self.members[some], scores, strict=True)


def _is_plain(fit: Fit) -> bool:
    design = fit.predictor.space.design
    return not design.blocks and not design.has_products

"""The one pass over the data, which keeps each row with the codes of its levels and clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from streamreg.estimators.checks import check_data
from streamreg.estimators.task import Task
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Bundle, Starts, State
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.passes.budget import Need
from streamreg.passes.plan import Feed, Plan, Request
from streamreg.passes.spool import Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.terms.encoder import Encoder
from streamreg.terms.groups import Grouping
from streamreg.terms.levels import Levels
from streamreg.terms.rows import Rows

_RUN_ROWS = 1 << 15  # A chunk this long is written at once, which spares copying it.
_LEVEL_BYTES = 150  # Its label, in an index that is made again when sorted; its count and effect.
_SOLVED_BYTES = 400  # More for a level that is not eliminated: the vectors of the iteration,
_COLUMN_BYTES = 16  # and its effect on each column.
_ENTRY_BYTES = 120  # For each pair of terms.


class PanelSpool(Spool):
    """A spool whose rows have their groups' codes after those of their terms.

    `places` says which of the encoder's levels each row of codes refers to.
    """

    def __init__(self, file: SpoolFile, places: Sequence[int]) -> None:
        super().__init__(file, None)
        self._places = places

    def __iter__(self) -> Iterator[Rows]:
        self.flush()
        return map(self.read_run, self.runs)

    def update(self, rows: Rows) -> None:
        codes = np.vstack([rows.codes, *rows.group_codes], dtype=np.int32)
        rows = replace(rows, codes=codes, group_codes=())
        if len(rows) < _RUN_ROWS:
            super().update(rows)
        else:
            self.offered += len(rows)
            self._waiting.append(rows)
            self.flush()

    def merge(self, other: Self) -> None:
        self._rewrite()
        other._rewrite()
        super().merge(other)

    def recode(self, maps: Sequence[Array]) -> None:
        self._rewrite()
        super().recode([maps[place] for place in self._places])

    def state(self) -> State:
        self._rewrite()
        return super().state()

    def _rewrite(self) -> None:
        """A spool recodes rows as they are read, which will not do once others have joined them."""
        if self._maps:
            runs, self.runs = self.runs, []
            for run in runs:
                self._keep(self.read_run(run))
            self._maps = ()


@dataclass(frozen=True)
class Copy:
    """The training rows, and which of their rows of codes are what."""

    spool: PanelSpool
    tally: Tally
    centre: Array  # Of each number, and of the target.
    levels: list[Levels]  # As a predictor has them.
    sizes: list[int]  # How many levels each row of codes has.
    absorbed: list[int]
    clusters: list[int]


def read(task: Task) -> Plan[Copy]:
    settings, design = task.settings, task.design
    recipe, first = design.recipe, len(design.factors)
    # Clusters are numbered as levels are, and one that is also absorbed has its codes already.
    apart = Grouping(tuple((name,) for name in settings.cluster if (name,) not in recipe.absorb))
    unclustered = settings.replace(cluster=())
    encoder = Encoder(task.source, design, unclustered, "training", grouping=apart)
    end = first + recipe.grouping.size
    places = [*range(first), *(end + place for place in recipe.grouping.places)]
    places += [end + apart.size + place for place in apart.places]

    starts: Starts = {
        "tally": Tally,
        "moments": partial(Moments, len(recipe.numbers) + 1),
        "rows": partial(PanelSpool, task.spool_file(), places),
    }
    feed = Feed(task.source, encoder)
    totals = yield Request(feed, partial(Bundle, starts), "Reading", partial(_need, encoder))
    levels, products = encoder.levels, recipe.absorb + apart.products
    check_data(task, totals["tally"], totals["moments"], levels)
    return Copy(
        totals["rows"],
        totals["tally"],
        totals["moments"].centre,
        levels[:end],
        sizes=[len(levels[place]) for place in places],
        absorbed=list(range(first, first + len(recipe.absorb))),
        clusters=[first + products.index((name,)) for name in settings.cluster],
    )


def _need(encoder: Encoder) -> Need:
    design = encoder.design
    terms = design.offsets(design.sizes(encoder.levels))[-1] - 1
    sizes = list(map(len, encoder.levels[len(design.factors) :]))
    solved = (sum(sizes) - max(sizes)) * (_SOLVED_BYTES + _COLUMN_BYTES * terms)
    size = sum(sizes) * _LEVEL_BYTES + solved + _ENTRY_BYTES * terms**2
    return Need(size, f"A fit that absorbs {sum(sizes):,} levels", ", or absorb fewer")

"""The one pass over the data, which keeps each row with the codes of its levels and clusters."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamreg.estimators.absorbed.storage import PanelSpool, PanelSpools
from streamreg.estimators.checks import check_data
from streamreg.estimators.task import Task
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Bundle, Starts
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.passes.budget import Need
from streamreg.passes.plan import Feed, Plan, Request
from streamreg.terms.encoder import Encoder
from streamreg.terms.groups import Grouping
from streamreg.terms.levels import Levels

_LEVEL_BYTES = 150  # For each level: its label before and after sorting, its count and its effect.
_SOLVED_BYTES = 400  # For each level that is not eliminated: its part of the iteration's vectors.
_FACTOR_BYTES = 1200  # For each such level: its part of a Cholesky factor, should one be needed.
_COLUMN_BYTES = 16  # For each such level and each term: its effect on that term.
_ENTRY_BYTES = 120  # For each pair of terms.


@dataclass(frozen=True)
class Copy:
    """The training rows. `absorbed` and `clusters` say which rows of their codes hold those."""

    spool: PanelSpool
    tally: Tally
    levels: list[Levels]  # As a predictor has them.
    sizes: list[int]  # How many levels each row of codes has.
    absorbed: list[int]
    clusters: list[int]

    @cached_property
    def maps(self) -> list[Array]:
        """For each row of codes: from those in the spool's runs to the final ones."""
        return self.spool.maps or [np.arange(size, dtype=np.int32) for size in self.sizes]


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
        "rows": PanelSpools(task.spool_file(), places),
    }
    absorbed = list(range(first, first + len(recipe.absorb)))
    need = partial(_need, encoder, [places[row] for row in absorbed])
    totals = yield Request(Feed(task.source, encoder), partial(Bundle, starts), "Reading", need)
    levels, products = encoder.levels, recipe.absorb + apart.products
    check_data(task, totals["tally"], totals["moments"], levels)
    return Copy(
        totals["rows"],
        totals["tally"],
        levels[:end],
        sizes=[len(levels[place]) for place in places],
        absorbed=absorbed,
        clusters=[first + products.index((name,)) for name in settings.cluster],
    )


def _need(encoder: Encoder, absorbed: list[int]) -> Need:
    """`absorbed` says which of the encoder's levels are those of the effects."""
    design = encoder.design
    terms = design.offsets(design.sizes(encoder.levels))[-1] - 1
    sizes = list(map(len, encoder.levels[len(design.factors) :]))
    solved = (sum(sizes) - max(sizes)) * (_SOLVED_BYTES + _COLUMN_BYTES * terms)
    effects = [len(encoder.levels[place]) for place in absorbed]
    solved += (sum(effects) - max(effects)) * _FACTOR_BYTES
    size = sum(sizes) * _LEVEL_BYTES + solved + _ENTRY_BYTES * terms**2
    return Need(size, f"A fit that absorbs {sum(sizes):,} levels", ", or absorb fewer")

"""One chunk encoded for many fits, in as few encodings as they allow."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from streamreg.comparison.flat import FlatFits
from streamreg.features.columns import Catalog
from streamreg.features.design import Design
from streamreg.features.encoder import FILE_BIT, Encoder, Part
from streamreg.features.recipe import Recipe
from streamreg.features.rows import LeftOut, Rows
from streamreg.fitted.record import Fit
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Source
from streamreg.training.task import rows_key

Entrant = tuple[Fit, Settings]


def meaning(source: Source, recipe: Recipe, column: str | None) -> tuple[str, ...]:
    """What a name stands for: two fits may derive different columns under the same one."""
    catalog = Catalog(source, recipe.derive, recipe.kinds)
    return tuple(
        catalog.derived[name].sql if name in catalog.derived else catalog.canonical(name)
        for name in catalog.ancestry([column] if column else [])
    )


@dataclass(frozen=True)
class View:
    """The fits of a cohort that use the same numbers, and where its rows hold those."""

    members: list[int]
    columns: list[int]
    lacks: frozenset[str]
    encoder: Encoder

    def of(self, rows: Rows) -> Rows:
        if self.columns == [*range(len(rows.numbers))]:
            return rows
        return Rows(
            rows.numbers.select(self.columns), rows.codes, rows.weights, rows.keys, rows.left_out
        )


class Cohort:
    """Fits that differ only in which numbers they use, so that one encoding serves them all."""

    def __init__(self, source: Source, members: dict[int, Entrant], part: Part) -> None:
        first, settings = next(iter(members.values()))
        by_numbers: dict[tuple[str, ...], list[int]] = {}
        for at, (fit, _) in members.items():
            by_numbers.setdefault(fit.predictor.recipe.numbers, []).append(at)
        recipes = [members[ats[0]][0].predictor.recipe for ats in by_numbers.values()]
        union = recipes[0].union(recipes[1:]).replace(degree=1, pairs=recipes[0].pairs)

        def encoder(recipe: Recipe) -> Encoder:
            return Encoder(source, Design(recipe), settings, part, first.predictor.levels)

        self.encoder = encoder(union)
        self.flat = FlatFits(union.numbers, {at: fit for at, (fit, _) in members.items()})
        self.weights = meaning(source, union, union.weights)
        self.width = len(union.numbers) + len(first.predictor.levels) + 4
        place = {name: at for at, name in enumerate(union.numbers)}
        self.views = [
            View(
                ats,
                [*(place[name] for name in recipe.numbers), len(place)],
                frozenset(place) - {*recipe.numbers},
                encoder(recipe.replace(degree=1)),
            )
            for ats, recipe in zip(by_numbers.values(), recipes, strict=True)
        ]

    def scorable(self, rows: Rows) -> Array:
        """The identities of those of its rows that get a prediction."""
        if self.encoder.settings.unseen == "average" or not rows.left_out.unseen:
            return rows.identity
        known: Array = rows.identity[rows.codes.min(axis=0) >= 0]
        return known


@dataclass(frozen=True)
class Split(Rows):
    """The rows that every fit can score. `shared` has them as each cohort encodes them.

    `rest` has the other rows of a fit, if it has any or left some out. Where the fits weigh rows
    differently, the shared rows are unweighted, and `rest` has all of each fit's rows.
    """

    shared: list[Rows] = field(default_factory=list)
    rest: dict[int, Rows] = field(default_factory=dict)


class Panel(Encoder):
    def __init__(self, source: Source, entrants: Sequence[Entrant], part: Part) -> None:
        alike: dict[bytes, dict[int, Entrant]] = {}
        for at, entrant in enumerate(entrants):
            alike.setdefault(_key(*entrant), {})[at] = entrant
        self.cohorts = [Cohort(source, members, part) for members in alike.values()]
        self.weighs_alike = len({cohort.weights for cohort in self.cohorts}) == 1
        first = self.cohorts[0].encoder
        super().__init__(source, first.design, first.settings, part, first.levels)
        self.needs = tuple(dict.fromkeys(n for one in self.cohorts for n in one.encoder.needs))

    def encode(self, chunk: Chunk) -> Split:
        first = np.uint64((chunk.file << FILE_BIT) + chunk.first_row)
        encoded = [cohort.encoder.encode(chunk) for cohort in self.cohorts]
        scorable = list(map(Cohort.scorable, self.cohorts, encoded))
        common = scorable[0]
        for identities in scorable[1:]:
            common = common[_among(common - first, identities - first, chunk.rows)]

        def select(rows: Rows, wanted: bool) -> Rows:
            found = _among(rows.identity - first, common - first, chunk.rows)
            return rows.take(np.flatnonzero(found == wanted))

        shared = [rows if len(rows) == len(common) else select(rows, True) for rows in encoded]
        rest: dict[int, Rows] = {}
        for cohort, rows in zip(self.cohorts, encoded, strict=True):
            if self.weighs_alike and len(rows) == len(common) and rows.left_out == LeftOut():
                continue
            others = (
                replace(select(rows, False), left_out=rows.left_out) if self.weighs_alike else rows
            )
            for view in cohort.views:
                if view.lacks.isdisjoint(rows.left_out.missing):
                    own = view.of(others)
                else:  # A gap in another fit's column must not cost these their row.
                    own = view.encoder.encode(chunk)
                    if self.weighs_alike:
                        own = replace(select(own, False), left_out=own.left_out)
                rest |= dict.fromkeys(view.members, own)
        if not self.weighs_alike:
            shared = [rows.weighted(rows.weights[:0]) for rows in shared]
        lead = shared[0]
        return Split(lead.numbers, lead.codes, lead.weights, lead.keys, shared=shared, rest=rest)


def _among(positions: Array, others: Array, size: int) -> Array:
    marks = np.zeros(size, bool)
    marks[others.view(np.int64)] = True
    return marks.take(positions.view(np.int64))


def _key(fit: Fit, settings: Settings) -> bytes:
    predictor, design = fit.predictor, fit.predictor.space.design
    recipe = predictor.recipe
    factors = list(map(design.categories, range(len(design.factors))))
    columns = [recipe.target, recipe.weights, recipe.derive, recipe.fill, recipe.classes]
    # Columns that had gaps in training will have them here, and would cost the others their rows.
    rows = [rows_key(settings), settings.unseen, sorted(fit.missing)]
    return msgspec.json.encode([columns, factors, predictor.levels, rows])

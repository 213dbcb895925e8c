"""Fits in groups, each of which can be scored from one encoding of a chunk."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from streamreg.kernels.compiler import Array
from streamreg.model.comparison.flat import FlatFits
from streamreg.model.record import Fit
from streamreg.model.scoring import scorer
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Source
from streamreg.terms.columns import Catalog
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder, Part
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows

Entrant = tuple[Fit, Settings]


def meaning(source: Source, recipe: Recipe, column: str | None) -> tuple[str, ...]:
    """What a name stands for: two fits may derive different columns under the same one."""
    catalog = Catalog(source, recipe.derive, recipe.kinds)
    return tuple(
        catalog.derived[name].sql if name in catalog.derived else catalog.canonical(name)
        for name in catalog.ancestry([column] if column else [])
    )


@dataclass(frozen=True)
class _View:
    """The fits of a cohort that use the same numbers, and where the cohort's rows hold those."""

    members: list[int]
    columns: list[int] | None  # None for all, in their order.
    lacks: frozenset[str]
    encoder: Encoder

    def of(self, rows: Rows) -> Rows:
        if self.columns is None:
            return rows
        return replace(rows, numbers=rows.numbers.select(self.columns))


class Cohort:
    """Fits that differ only in which numbers they use, so that one encoding serves them all."""

    def __init__(self, source: Source, members: dict[int, Entrant], part: Part) -> None:
        fits = {at: fit for at, (fit, _) in members.items()}
        first, settings = next(iter(members.values()))
        by_numbers: dict[tuple[str, ...], list[int]] = {}
        for at, fit in fits.items():
            by_numbers.setdefault(fit.predictor.recipe.numbers, []).append(at)
        recipes = [fits[ats[0]].predictor.recipe for ats in by_numbers.values()]
        union = recipes[0].union(recipes[1:])
        place = {name: at for at, name in enumerate(union.numbers)}

        def encoder(recipe: Recipe) -> Encoder:
            return Encoder(source, Design(recipe), settings, part, first.predictor.levels)

        def view(ats: list[int], recipe: Recipe) -> _View:
            if recipe.numbers == union.numbers:
                return _View(ats, None, frozenset(), self.encoder)
            columns = [*(place[name] for name in recipe.numbers), len(place)]
            lacks = frozenset(place) - {*recipe.numbers}
            return _View(ats, columns, lacks, encoder(recipe))

        self.encoder = encoder(union)
        self.weights = meaning(source, union, union.weights)
        # For the fits that have one number and nothing else, where the rows hold it.
        self.lone_features = {
            at: place[numbers[0]]
            for numbers, ats in by_numbers.items()
            for at in ats
            if len(numbers) == 1 and not union.categories
        }
        self._views = list(map(view, by_numbers.values(), recipes))
        self._flat = FlatFits(union.numbers, fits)
        self._scorers = {at: scorer(*members[at]) for at in members.keys() - self._flat.members}

    def scorable(self, rows: Rows) -> Array:
        """The identities of those of its rows that get a prediction."""
        if self.encoder.settings.unseen == "average" or not rows.left_out.unseen:
            return rows.identity
        known: Array = rows.identity[rows.codes.min(axis=0) >= 0]
        return known

    def scores(self, rows: Rows) -> Iterator[tuple[int, Array]]:
        yield from self._flat.scores(rows)
        for view in self._views:
            if singly := [at for at in view.members if at in self._scorers]:
                own = view.of(rows)
                yield from ((at, self._scorers[at](own)) for at in singly)

    def own_rows(self, chunk: Chunk, rows: Rows, pick: Callable[[Rows], Rows]) -> dict[int, Rows]:
        """What `pick` takes from each fit's own encoding of `chunk`. `rows` is the cohort's."""
        picked, found = pick(rows), dict[int, Rows]()
        for view in self._views:
            if view.lacks.isdisjoint(rows.left_out.missing):
                own = view.of(picked)
            else:  # A gap in another fit's column must not cost these their row.
                own = pick(view.encoder.encode(chunk))
            found |= dict.fromkeys(view.members, own)
        return found


def cohorts_of(source: Source, entrants: Sequence[Entrant], part: Part) -> list[Cohort]:
    alike: dict[bytes, dict[int, Entrant]] = {}
    for at, entrant in enumerate(entrants):
        alike.setdefault(_key(*entrant), {})[at] = entrant
    return [Cohort(source, members, part) for members in alike.values()]


def _key(fit: Fit, settings: Settings) -> bytes:
    predictor, design = fit.predictor, fit.predictor.space.design
    recipe = predictor.recipe
    factors = list(map(design.categories, range(len(design.factors))))
    columns = [recipe.target, recipe.weights, recipe.derive, recipe.fill, recipe.classes]
    # Columns that had gaps in training will have them here, and would cost the others their rows.
    rows = [settings.rows_key, settings.unseen, sorted(fit.missing)]
    levels = [hashlib.sha256(own.packed()).digest() for own in predictor.levels]
    return msgspec.json.encode([columns, factors, levels, rows])

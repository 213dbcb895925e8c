"""Fits in groups, each of which can be scored from one encoding of a chunk."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.model.scoring import scorer
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Source
from streamreg.terms.columns import Catalog
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder, Part
from streamreg.terms.factors import Power
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows

Candidate = tuple[Fit, Settings]  # A fit, and the settings to read the data with.

_AT_ONCE = 32  # Fits in one matrix product, which bounds the memory for their scores.


def meaning(source: Source, recipe: Recipe, column: str | None) -> tuple[str, ...]:
    """What a name stands for: two fits may derive different columns under the same one."""
    catalog = Catalog(source, recipe.derive, recipe.kinds)
    return tuple(
        catalog.derived[name].sql if name in catalog.derived else catalog.canonical(name)
        for name in catalog.ancestry([column] if column else [])
    )


@dataclass(frozen=True)
class _View:
    """The fits of a group that use the same numbers, and where the group's rows hold those."""

    members: list[int]
    columns: list[int] | None  # None for all, in their order.
    lacks: frozenset[str]
    encoder: Encoder

    def of(self, rows: Rows) -> Rows:
        if self.columns is None:
            return rows
        return replace(rows, numbers=rows.numbers.select(self.columns))


class FitGroup:
    """Fits that differ only in which numbers they use, so that one encoding serves them all."""

    def __init__(self, source: Source, members: dict[int, Candidate], part: Part) -> None:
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
        self.members = list(members)
        self._views = list(map(view, by_numbers.values(), recipes))
        self._stacked = _StackedScorer(union.numbers, fits)
        self._scorers = {at: scorer(*members[at]) for at in members.keys() - self._stacked.members}

    def scorable(self, rows: Rows) -> Array:
        """The identities of those of its rows that get a prediction."""
        if self.encoder.design.recipe.by:  # A group, or a level in it, may have no coefficients.
            scores = [score for _, score in self.scores(rows)]
            return rows.identity[~np.isnan(scores).any(axis=0)]
        if self.encoder.settings.unseen == "average" or not rows.left_out.unseen:
            return rows.identity
        known: Array = rows.identity[
            np.vstack([rows.codes, *rows.group_codes]).min(axis=0, initial=0) >= 0
        ]
        return known

    def scores(self, rows: Rows) -> Iterator[tuple[int, Array]]:
        yield from self._stacked.scores(rows)
        for view in self._views:
            if singly := [at for at in view.members if at in self._scorers]:
                own = view.of(rows)
                yield from ((at, self._scorers[at](own)) for at in singly)

    def own_rows(self, chunk: Chunk, rows: Rows, pick: Callable[[Rows], Rows]) -> dict[int, Rows]:
        """What `pick` takes from each fit's own encoding of `chunk`. `rows` is the group's."""
        picked, found = pick(rows), dict[int, Rows]()
        for view in self._views:
            if view.lacks.isdisjoint(rows.left_out.missing):
                own = view.of(picked)
            else:  # A gap in another fit's column must not cost these their row.
                own = pick(view.encoder.encode(chunk))
            found |= dict.fromkeys(view.members, own)
        return found


class _StackedScorer:
    """Scores the fits whose terms are plain numbers by one matrix product.

    A sweep of penalties and feature subsets is all of this kind, and the product is several times
    faster than scoring each fit by itself.
    """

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
    predictor, design = fit.predictor, fit.predictor.space.design
    return not (
        design.blocks
        or design.has_products
        or design.recipe.offset
        or design.recipe.grouping.products
        or predictor.loss.per_class
    )


def groups_of(source: Source, candidates: Sequence[Candidate], part: Part) -> list[FitGroup]:
    alike: dict[bytes, dict[int, Candidate]] = {}
    for at, candidate in enumerate(candidates):
        alike.setdefault(_key(*candidate), {})[at] = candidate
    return [FitGroup(source, members, part) for members in alike.values()]


def _key(fit: Fit, settings: Settings) -> bytes:
    predictor, design = fit.predictor, fit.predictor.space.design
    recipe = predictor.recipe
    factors = list(map(design.categories, range(len(design.factors))))
    hashed = [recipe.hash_bits, recipe.terms] if recipe.hash_bits else []  # They make one bag.
    columns = [hashed, recipe.target, recipe.weights, recipe.derive, recipe.fill, recipe.classes]
    # Splines or bins of one column have the same names, whatever their knots.
    made = [factor for factor in recipe.factors if not isinstance(factor, Power)]
    offset = recipe.offset and [recipe.offset, predictor.loss.score_name]
    # Columns that had gaps in training will have them here, and would cost the others their rows.
    rows = [settings.rows_key, settings.unseen, sorted(fit.missing)]
    levels = [hashlib.sha256(own.packed()).digest() for own in predictor.levels]
    return msgspec.json.encode(
        [columns, recipe.grouping.products, factors, made, offset, levels, rows]
    )

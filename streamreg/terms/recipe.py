"""Which columns a model uses, and how. The recipe travels with the model."""

import math
from collections.abc import Iterable
from typing import Self

import msgspec

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column, require_column
from streamreg.terms.columns import Catalog, Schema


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    target: str
    features: tuple[str, ...]  # The columns that are terms by themselves.
    numbers: tuple[str, ...]  # Every column that a term uses as a number...
    categories: tuple[str, ...]  # ...or as a category.
    kinds: dict[str, Kind]
    degree: int = 1
    pairs: tuple[tuple[str, str], ...] = ()
    derive: dict[str, str] = {}
    weights: str | None = None
    fill: dict[str, float] | None = None  # With `missing: mean`, what stands in for a number.
    classes: tuple[str, ...] = ()  # A logistic target's two labels, the positive one last.

    @classmethod
    def plan(cls, data: Schema, settings: Settings) -> Self:
        """Apply the settings to the data's columns."""
        if settings.target is None:
            raise UsageError("Name the column to predict with target.", "target")
        for name in settings.derive:
            if find_column(name, data.columns):
                raise UsageError(f"derive: {name!r} is a column already; use a new name.", "derive")
        catalog = Catalog(data, settings.derive)
        target = settings.target
        features = _features(catalog, target, settings)
        pairs = _pairs(catalog, features, settings.interact)
        used = list(dict.fromkeys([*features, *(name for pair in pairs for name in pair)]))
        if catalog.canonical(target) in map(catalog.canonical, used):
            raise UsageError(f"The target {target!r} cannot be a feature too.", "features")

        forced = set(map(catalog.canonical, settings.categorical))
        categories = [
            name
            for name in used
            if catalog.kind(name) is Kind.TEXT or catalog.canonical(name) in forced
        ]
        for name in settings.reference:
            require_column(name, categories, "The list of categories")
        for a, b in pairs:
            if a == b and a in categories:
                raise UsageError(f"The category {a!r} cannot interact with itself.", "interact")

        weights = [settings.weights] if settings.weights else []
        for name in weights if settings.loss == "logistic" else [target, *weights]:
            if catalog.kind(name) is Kind.TEXT:
                hint = " For a target with two values, use loss: logistic." * (name == target)
                raise DataError(f"Column {name!r} of {data.name} holds text, not numbers.{hint}")
        needed = catalog.ancestry([*used, target, *weights])
        catalog.ancestry(settings.derive)  # A mistake in one that goes unused is still reported.
        return cls(
            target=target,
            features=tuple(features),
            numbers=tuple(name for name in used if name not in categories),
            categories=tuple(categories),
            kinds={name: catalog.kind(name) for name in needed},
            degree=settings.degree,
            pairs=pairs,
            derive=settings.derive,
            weights=settings.weights,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.numbers + self.categories

    @property
    def dense_terms(self) -> int:
        """How many powers and products the degree gives, the constant among them."""
        return math.comb(len({*self.features} & {*self.numbers}) + self.degree, self.degree)

    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)

    def union(self, others: Iterable[Self]) -> Self:
        """A recipe with the terms of them all. They must agree on everything else."""
        recipes = [self, *others]
        merged = {
            field: tuple(dict.fromkeys(name for one in recipes for name in getattr(one, field)))
            for field in ("features", "numbers", "categories", "pairs")
        }
        kinds = {name: kind for one in recipes for name, kind in one.kinds.items()}
        return self.replace(**merged, kinds=kinds, degree=max(one.degree for one in recipes))


def _features(catalog: Catalog, target: str, settings: Settings) -> list[str]:
    if settings.features is not None:
        return list({catalog.canonical(name): name for name in settings.features}.values())
    roles = [*settings.exclude, *settings.cluster, settings.weights, settings.split_by]
    taken = {catalog.canonical(name) for name in [*catalog.ancestry([target]), *roles] if name}
    # A column made from the target, or from all that the target is made of, gives it away.
    sources = {name for name in _origins(catalog, target) if name not in settings.derive}
    taken |= {name for name in settings.derive if sources and sources <= _origins(catalog, name)}
    return [name for name in catalog.names if name not in taken]


def _origins(catalog: Catalog, name: str) -> set[str]:
    return set(map(catalog.canonical, catalog.ancestry([name])))


def _pairs(
    catalog: Catalog, features: list[str], interact: Iterable[str]
) -> tuple[tuple[str, str], ...]:
    spelling = {catalog.canonical(name): name for name in features}
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for pair in interact:
        names = [name.strip() for name in pair.split("*") if name.strip()]
        a, b = (spelling.setdefault(catalog.canonical(name), name) for name in names)
        pairs.setdefault(frozenset((a, b)), (a, b))
    return tuple(pairs.values())

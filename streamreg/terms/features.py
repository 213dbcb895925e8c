"""Which of the data's columns the settings make features, and what kind of factor each is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from streamreg.errors import UsageError
from streamreg.settings import Settings
from streamreg.settings.products import names_in
from streamreg.sources.base import Kind, Source
from streamreg.terms.columns import Catalog, Schema
from streamreg.terms.factors import AnyFactor, Bag, Bins, Category, Power, Spline

Value = TypeVar("Value")

UNUSED = "no term uses. Make it a feature, or leave it out here"


def features_of(
    catalog: Catalog, target: str, in_offset: Sequence[str], settings: Settings
) -> list[str]:
    """Those that are listed, or else every column that has no other role."""
    if settings.features is not None:
        return list({catalog.canonical(name): name for name in settings.features}.values())
    roles = [*settings.exclude, *settings.cluster, settings.weights, settings.split_by]
    roles += [*in_offset, settings.id, settings.time, *settings.by]
    roles += [name for product in settings.absorb for name in names_in(product)]
    instruments = [names_in(product) for product in settings.instruments]
    alone = {names[0] for names in instruments if len({*names}) == 1}
    # In a product such as z*x, beside z itself, x is an ordinary feature.
    roles += [name for names in instruments for name in alone.intersection(names) or names]
    taken = {catalog.canonical(name) for name in [*catalog.ancestry([target]), *roles] if name}
    # A column made from the target, or from all that the target is made of, gives it away.
    sources = {name for name in origins_of(catalog, [target]) if name not in settings.derive}
    taken |= {
        name for name in settings.derive if sources and sources <= origins_of(catalog, [name])
    }
    return [name for name in catalog.names if name not in taken]


def origins_of(catalog: Catalog, names: Iterable[str]) -> set[str]:
    """These columns and all that they are derived from, each in its one spelling."""
    return set(map(catalog.canonical, catalog.ancestry(names)))


def products_of(
    catalog: Catalog, spelling: dict[str, str], texts: Iterable[str]
) -> list[list[str]]:
    """The columns of each distinct product, in the `spelling` that each was first given."""
    products: dict[tuple[str, ...], list[str]] = {}
    for text in texts:
        spelled = [spelling.setdefault(catalog.canonical(name), name) for name in names_in(text)]
        products.setdefault(tuple(sorted(spelled)), spelled)
    return list(products.values())


def factors_of(
    data: Schema, catalog: Catalog, names: list[str], settings: Settings
) -> dict[str, AnyFactor]:
    """Each column by itself: as the settings say, or else a bag, a category or a number."""
    forced = set(map(catalog.canonical, settings.categorical))
    labelled = (Kind.TEXT, Kind.BOOLEAN) if settings.formula else (Kind.TEXT,)  # As in R.
    knots = _by_number(catalog, names, "spline", settings.spline, forced)
    edges = _by_number(catalog, names, "bins", settings.bins, forced)
    for name in knots.keys() & edges:
        raise UsageError(f"{name!r} can have a spline or bins, but not both.", "bins")

    def factor(name: str) -> AnyFactor:
        if cuts := knots.get(name) or edges.get(name):
            places, wanted = ((), cuts) if isinstance(cuts, int) else (cuts, 0)
            if name in knots:
                return Spline(name, places, wanted)
            return Bins(name, places, wanted, of_dates=catalog.kind(name) is Kind.DATE)
        if catalog.kind(name) is Kind.BAG:
            return Bag(name)
        if catalog.kind(name) not in labelled and catalog.canonical(name) not in forced:
            return Power(name)
        if name in catalog.derived or not isinstance(data, Source):
            return Category(name)
        return Category(name, data.first_level(catalog.stored(name)))

    return {name: factor(name) for name in names}


def degrees_of(
    catalog: Catalog, factors: Mapping[str, AnyFactor], settings: Settings
) -> tuple[int, list[list[str]]]:
    """The degree of all the numbers together, and the single columns' powers as products."""
    if isinstance(settings.degree, int):
        return settings.degree, []
    others = {catalog.canonical(name) for name, one in factors.items() if type(one) is not Power}
    degrees = _by_number(catalog, factors, "degree", settings.degree, others)
    return 1, [[name] * power for name, top in degrees.items() for power in range(2, top + 1)]


def _by_number(
    catalog: Catalog,
    used: Iterable[str],
    setting: str,
    given: Mapping[str, Value],
    others: set[str],
) -> dict[str, Value]:
    """A setting's entries, by the `used` spelling of their columns, which must be plain numbers."""
    spelling = {catalog.canonical(name): name for name in used} if given else {}
    for name in given:
        if catalog.canonical(name) not in spelling:
            raise UsageError(f"{setting} names {name!r}, which {UNUSED}.", setting)
        if catalog.kind(name) in (Kind.TEXT, Kind.BAG) or catalog.canonical(name) in others:
            raise UsageError(f"{setting} names {name!r}, which is not used as a number.", setting)
    return {spelling[catalog.canonical(name)]: value for name, value in given.items()}

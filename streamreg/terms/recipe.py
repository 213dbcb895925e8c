"""A model's terms, and the columns that they are made from. The recipe travels with the model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, combinations_with_replacement, product
from typing import Self

import msgspec

from streamreg.errors import DataError, UsageError
from streamreg.families import family_for
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.terms.columns import Catalog, Schema
from streamreg.terms.factors import (
    AnyFactor,
    Cut,
    Factor,
    Gives,
    Power,
    Spline,
    Term,
)
from streamreg.terms.features import (
    UNUSED,
    degrees_of,
    factors_of,
    features_of,
    origins_of,
    products_of,
)
from streamreg.terms.groups import Grouping

HASHED = "hash"  # The one bag that stands for all the terms that are hashed.
MAX_EXACT_TERMS = 10_000
MAX_EXPONENT = 30
MAX_FACTORS = 10  # The basis holds every divisor of a product, so it doubles with each column.
MAX_DENSE_TERMS = 1_000_000  # Only to refuse a runaway `degree` before listing its terms.


class Recipe(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    target: str
    terms: tuple[Term, ...]
    kinds: dict[str, Kind]
    derive: dict[str, str] = {}
    weights: str | None = None
    offset: str | None = None
    fill: dict[str, float] | None = None  # With `missing: mean`, what stands in for a number.
    classes: tuple[str, ...] = ()  # A classifier's labels, sorted, but the positive one last.
    hash_bits: int | None = None
    absorb: tuple[tuple[str, ...], ...] = ()
    by: tuple[str, ...] = ()
    endogenous: tuple[tuple[str, ...], ...] = ()  # And any term with all of an entry's columns.
    instruments: tuple[Term, ...] = ()  # While a fit is being made, they are the last `terms` too.
    # A file of format 1 left a reference level out only where the term's very margin was a term.
    strict_margins: bool = False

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
        offset = catalog.offset(settings.offset)
        in_offset = offset.columns if offset else ()
        features = features_of(catalog, target, in_offset, settings)
        interact = settings.interact
        if settings.formula and settings.features is None:
            features, interact = settings.with_dot_as(features)
        spelling = {catalog.canonical(name): name for name in features}
        products, endogenous, instruments = (
            products_of(catalog, spelling, entries)
            for entries in (interact, settings.endogenous, settings.instruments)
        )
        listed = [sorted(names) for names in products]
        products += [names for names in endogenous if sorted(names) not in listed]
        used = list(dict.fromkeys(chain(features, *products, *instruments)))
        if catalog.canonical(target) in map(catalog.canonical, used):
            raise UsageError(f"The target {target!r} cannot be a feature too.", "features")
        factors = factors_of(data, catalog, used, settings)
        degree, powers = degrees_of(catalog, factors, settings)

        weights = [settings.weights] if settings.weights else []
        for name in weights if family_for(settings).classifies else [target, *weights]:
            if catalog.kind(name) is Kind.TEXT:
                hint = " For classes, use loss: logistic or multinomial." * (name == target)
                raise DataError(f"Column {name!r} of {data.name} holds text, not numbers.{hint}")
        for name in filter(None, [target, *weights, *settings.cluster, settings.split_by]):
            catalog.scalar_kind(name)
        by = tuple({catalog.canonical(name): name for name in settings.by}.values())
        absorb = tuple(map(tuple, products_of(catalog, spelling, settings.absorb)))
        grouping = [*by, *(name for names in absorb for name in names)]
        for name in grouping:
            catalog.scalar_kind(name)
        needed = catalog.ancestry([*used, target, *weights, *in_offset, *grouping])
        catalog.ancestry(settings.derive)  # A mistake in one that goes unused is still reported.
        most = MAX_EXACT_TERMS if settings.solver == "exact" else MAX_DENSE_TERMS
        recipe = cls(
            target=target,
            terms=compile_terms(factors, features, degree, powers + products, most),
            kinds={name: catalog.kind(name) for name in needed},
            derive=settings.derive,
            weights=settings.weights,
            offset=settings.offset,
            absorb=absorb,
            by=by,
            endogenous=tuple(map(tuple, endogenous)),
            instruments=compile_terms(factors, [], 1, instruments),
            hash_bits=settings.hash_bits,
        )
        _refuse_unused(catalog, recipe.with_instruments(), settings)
        _refuse_panel_faults(recipe)
        if settings.solver == "exact" and 2 ** (settings.hash_bits or 0) > most:
            cause = f"hash_bits gives {2 ** (settings.hash_bits or 0):,} terms"
            raise UsageError(too_many_terms(cause, most), "hash_bits")
        return recipe

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """One factor for each set of inputs, in the order in which the terms first use them."""
        found: dict[tuple[str, ...], Factor] = {}
        for term in self.terms:
            for factor in term:
                found.setdefault(factor.inputs, factor)
        return tuple(found.values())

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping((self.by,) if self.by else self.absorb)

    @cached_property
    def unplaced(self) -> tuple[Cut, ...]:
        """The splines and bins whose knots and edges are still to come from the data."""
        return tuple(one for one in self.factors if isinstance(one, Cut) and one.wanted)

    def inputs(self, gives: Gives) -> tuple[str, ...]:
        return tuple(name for one in self.factors if one.gives == gives for name in one.inputs)

    @cached_property
    def column_of(self) -> dict[str, str]:
        """The column that each input is made from."""
        return {name: factor.column for factor in self.factors for name in factor.inputs}

    def products(self) -> Iterator[tuple[str, ...]]:
        """The products of inputs that the terms stand for."""
        for term in self.terms:
            for parts in product(*(factor.products() for factor in term)):
                yield tuple(chain.from_iterable(parts))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """In the order of `Rows.numbers`."""
        return self.inputs("numbers")

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The inputs whose labels are kept, in the order of `Rows.codes`."""
        return () if self.hash_bits else self.inputs("labels")

    @cached_property
    def bags(self) -> tuple[str, ...]:
        """In the order of `Rows.bags`."""
        return (HASHED,) if self.hash_bits else self.inputs("entries")

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The inputs that are terms by themselves."""
        return tuple(names[0] for names in self.products() if len(names) == 1)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor.column for factor in self.factors))

    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)

    def with_instruments(self) -> Self:
        return self.replace(terms=self.terms + self.instruments) if self.instruments else self

    def without_instruments(self) -> Self:
        """The inverse of `with_instruments`, with any knots that have been placed meanwhile."""
        count = len(self.terms) - len(self.instruments)
        return self.replace(terms=self.terms[:count], instruments=self.terms[count:])

    def is_endogenous(self, columns: Iterable[str]) -> bool:
        """Of the product of these columns, in which a power repeats its column."""
        counts = Counter(columns)
        return any(Counter(entry) <= counts for entry in self.endogenous)

    def union(self, others: Iterable[Self]) -> Self:
        """A recipe with the terms of them all. They must agree on everything else."""
        recipes = [self, *others]
        terms = tuple(dict.fromkeys(term for one in recipes for term in one.terms))
        return self.replace(terms=terms, kinds={n: k for r in recipes for n, k in r.kinds.items()})


def compile_terms(
    factors: Mapping[str, AnyFactor],
    features: Sequence[str],
    degree: int,
    products: Iterable[Sequence[str]],
    most: int = MAX_DENSE_TERMS,
) -> tuple[Term, ...]:
    """The features, the products of their numbers up to a `degree`, and other `products`."""
    numbers = [name for name in features if isinstance(factors[name], Power)]
    if (count := math.comb(len(numbers) + degree, degree)) > most:
        raise UsageError(too_many_terms(f"The features and degree give {count:,} terms", most))
    powers = (combinations_with_replacement(numbers, power) for power in range(2, degree + 1))
    terms: list[Term] = [(factors[name],) for name in features]
    for names in (names for group in (*powers, products) for names in group):
        counts = Counter(names).items()
        for name in (name for name in names if factors[name].gives == "entries"):
            raise UsageError(f"{name!r} is a bag, which cannot interact.", "interact")
        for name in (n for n, count in counts if count > 1 and not isinstance(factors[n], Power)):
            kind = "spline" if isinstance(factors[name], Spline) else "category"
            raise UsageError(f"The {kind} {name!r} cannot interact with itself.", "interact")
        if len(names) > MAX_EXPONENT or len(counts) > MAX_FACTORS:
            limits = f"{MAX_FACTORS} columns, and a degree of {MAX_EXPONENT}"
            raise UsageError(f"A product can have at most {limits}.", "interact")
        terms.append(tuple(Power(n, count) if count > 1 else factors[n] for n, count in counts))
    if (count := sum(math.prod(len(factor.inputs) for factor in term) for term in terms)) > most:
        raise UsageError(too_many_terms(f"The splines and products give {count:,} terms", most))
    return tuple(dict.fromkeys(terms))


def columns_of(term: Term) -> list[str]:
    """A power repeats its column."""
    powers = ((one.column, one.exponent if isinstance(one, Power) else 1) for one in term)
    return [column for column, power in powers for _ in range(power)]


def too_many_terms(cause: str, limit: int) -> str:
    if limit == MAX_EXACT_TERMS:
        return f"{cause}; the exact solver takes {limit:,}. Use fewer, or solver: minibatch."
    return f"{cause}, and the limit is {limit:,}."


def _refuse_unused(catalog: Catalog, recipe: Recipe, settings: Settings) -> None:
    """`categorical` also has a use on a column that is only read, as it decides how."""
    if recipe.hash_bits and not (recipe.inputs("labels") or recipe.inputs("entries")):
        raise UsageError("hash_bits has no effect, as no term is a category or a bag.", "hash_bits")
    for name in settings.reference:
        if find_column(name, recipe.categories) is None:
            is_used = catalog.canonical(name) in map(catalog.canonical, recipe.columns)
            reason = "is a number. List it in categorical" if is_used else UNUSED
            reason = "is a bag, and so has none" if find_column(name, recipe.bags) else reason
            raise UsageError(f"reference names {name!r}, which {reason}.", "reference")
    if settings.categorical:
        conditions = (
            catalog.condition(getattr(settings, n), n) for n in ("where", "holdout_where")
        )
        tested = [name for condition in conditions if condition for name in condition.columns]
        grouping = filter(None, [*settings.cluster, settings.split_by])
        read = origins_of(catalog, [*recipe.kinds, *tested, *grouping])
        for name in (name for name in settings.categorical if catalog.canonical(name) not in read):
            raise UsageError(f"categorical names {name!r}, which {UNUSED}.", "categorical")


def _refuse_panel_faults(recipe: Recipe) -> None:
    regressors = [sorted(columns_of(term)) for term in recipe.terms]
    for columns in map(columns_of, recipe.instruments):
        name = "*".join(columns)
        if recipe.is_endogenous(columns):
            raise UsageError(f"The instrument {name!r} is endogenous itself.", "instruments")
        if sorted(columns) in regressors:
            raise UsageError(
                f"{name!r} is both a feature and an instrument. List only those instruments that "
                "are no features, as the exogenous features are always used.",
                "instruments",
            )
    for name in recipe.with_instruments().bags if recipe.absorb or recipe.endogenous else ():
        raise UsageError(f"{name!r} is a bag, which absorb and endogenous do not take.", "features")

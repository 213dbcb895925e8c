"""The columns that residuals are plotted against: the fits' main features, and the rows' dates."""

from collections.abc import Sequence

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.sources.base import Chunk, Kind, Source
from streamreg.sources.values import as_floats
from streamreg.terms.columns import Catalog, Cells, Columns
from streamreg.terms.encoder import FILE_BIT
from streamreg.terms.rows import Rows

MOST_FEATURES = 8


class MainFeatures:
    """Of fits that encode rows alike. `time` is a column of dates, to be read as well."""

    def __init__(self, source: Source, fits: Sequence[Fit], time: str | None) -> None:
        widest = max(fits, key=lambda fit: len(fit.predictor.recipe.columns))
        recipe = widest.predictor.recipe
        factors = (factor for fit in fits for factor in fit.predictor.recipe.factors)
        # A category is known by its place among the rows' codes, and a number by none.
        found = {
            factor.column: recipe.categories.index(factor.column) if factor.reads_labels else None
            for factor in factors
            if factor.gives != "entries" and not (factor.reads_labels and recipe.hash_bits)
        }
        sizes = _effect_sizes(widest) if len(found) > MOST_FEATURES else {}
        main = sorted(found, key=lambda name: -sizes.get(name, 0.0))[:MOST_FEATURES]
        self.places = {name: found[name] for name in main} | ({time: None} if time else {})
        kinds = {name: kind for fit in fits for name, kind in fit.predictor.recipe.kinds.items()}
        numbers = [name for name, place in self.places.items() if place is None]
        self.columns = Columns(Catalog(source, recipe.derive, kinds), numbers, [])

    def read(self, chunk: Chunk, rows: Rows, chosen: Array) -> list[Array]:
        """Their values in the `chosen` ones of a chunk's `rows`.

        Numbers come from the chunk, as the rows hold a spline's terms or a bin in their place.
        """
        first = np.uint64((chunk.file << FILE_BIT) + chunk.first_row)
        positions = (rows.identity.take(chosen) - first).view(np.int64)
        cells = Cells(self.columns, chunk)
        return [
            as_floats(cells.get(name))[positions] if place is None else rows.codes[place, chosen]
            for name, place in self.places.items()
        ]


def time_column(source: Source, fits: Sequence[Fit]) -> str | None:
    """The first column of dates, unless a fit has another use for it than as a number."""
    recipes = [fit.predictor.recipe for fit in fits]
    taken = {name for recipe in recipes for name in (recipe.target, *recipe.categories)}
    dates = (name for name in source.columns if source.kind(name) is Kind.DATE)
    return next((name for name in dates if name not in taken), None)


def units(fit: Fit) -> Array:
    """For each coefficient, the product of the standard deviations of its term's numbers."""
    dense = np.array([fit.sd[list(monomial)].prod() for monomial in fit.terms.design.monomials])
    return dense.take(fit.terms.multipliers[fit.places])


def _effect_sizes(fit: Fit) -> dict[str, float]:
    """For each column, the size of its largest effect, with numbers in standard deviations."""
    squares, sizes = (fit.values[fit.kept] * units(fit)) ** 2, dict[str, float]()
    for group, span in fit.terms.grouped(fit.kept):
        for name in group.inputs:
            column = fit.predictor.recipe.column_of.get(name, name)
            sizes[column] = max(sizes.get(column, 0.0), float(squares[span].mean()) ** 0.5)
    return sizes

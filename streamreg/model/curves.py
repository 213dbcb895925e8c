"""A fit's curved effects: the score along a spline, bins, or the powers of one column.

They are worked out when the fit is made, as their ranges and errors come from its private state.
The other numbers are held at their means, and the other categories are averaged over their levels.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.record import Covariance, Curve, Fit
from streamreg.terms.factors import Bins, Power, Spline

_MOST_COLUMNS = 12
_MOST_CLASSES = 8
_POINTS = 61
_MOST_SDS = 6  # A curve goes no further than this from its column's mean.


class _Grid(NamedTuple):
    """Made-up rows that differ in one column."""

    column: str
    x: Array
    numbers: Array  # A row for each of the recipe's numbers.
    category: int | None = None  # For bins: the category of which each point is a level,
    codes: Sequence[int] = ()  # and those levels' codes.


def curves_of(fit: Fit, covariance: Covariance | None = None) -> list[Curve]:
    recipe = fit.predictor.recipe
    labels = recipe.classes if fit.predictor.loss.per_class else (None,)
    if not 0 < len(labels) <= _MOST_CLASSES:
        return []
    curves = []
    for grid in islice(_grids(fit), _MOST_COLUMNS):
        scores = _times(fit, grid, fit.predictor.beta)
        errors = np.empty((0, len(labels)))
        if covariance:
            roots = _times(fit, grid, covariance.root).reshape(*scores.shape, -1)
            errors = np.sqrt((roots**2 @ covariance.signs).clip(min=0.0))
        if np.isfinite(scores).all() and np.isfinite(errors).all():
            curves += [
                Curve(grid.column, grid.x.tolist(), own.tolist(), error.tolist(), label)
                for label, own, error in zip(labels, scores.T, errors.T, strict=True)
                if own.any()  # The reference class has no score.
            ]
    return curves


def _grids(fit: Fit) -> Iterator[_Grid]:
    recipe, moments = fit.predictor.recipe, fit.state["moments"]
    means = moments["mean"][:-1, None]
    factors = [factor for term in recipe.terms for factor in term]
    curved = {f.column: f for f in factors if isinstance(f, Power) and f.exponent > 1}
    shaped = {f.column: f for f in factors if isinstance(f, Spline | Bins)}
    for column, factor in (curved | shaped).items():
        if isinstance(factor, Bins):
            if column in recipe.categories:  # Hashed bins have no levels of their own.
                yield from _bin_grid(fit, factor, means)
            continue
        own = [recipe.numbers.index(name) for name in factor.inputs]
        if isinstance(factor, Spline):
            x = np.linspace(factor.knots[0], factor.knots[-1], _POINTS)
        elif fit.sd[own[0]] > 0:
            low, high, mean = (moments[name][own[0]] for name in ("low", "high", "mean"))
            reach = _MOST_SDS * fit.sd[own[0]]
            x = _round_range(max(low, mean - reach), min(high, mean + reach))
        else:
            continue
        numbers = means.repeat(_POINTS, axis=1)
        numbers[own] = factor.basis(x) if isinstance(factor, Spline) else x
        yield _Grid(column, x, numbers)


def _round_range(low: float, high: float) -> Array:
    """Its ends are rounded, as the least and greatest values are those of single rows."""
    digits = 1 - math.floor(math.log10(high - low))
    return np.linspace(round(low, digits), round(high, digits), _POINTS)


def _bin_grid(fit: Fit, bins: Bins, means: Array) -> Iterator[_Grid]:
    """The outer bins have no ends, so they are drawn as wide as a typical one."""
    category = fit.predictor.recipe.categories.index(bins.column)
    codes = fit.predictor.levels[category].find(bins.labels)
    filled = np.flatnonzero(codes >= 0)  # A bin without rows has no level.
    if len(filled) > 1:
        inner = np.array(bins.edges)[filled[1:] - 1]
        width = np.median(np.diff(inner)) if len(inner) > 1 else abs(inner[0]) / 2 or 1.0
        x = np.array([inner[0] - width, *inner, inner[-1] + width])
        yield _Grid(
            bins.column, x, means.repeat(len(filled), axis=1), category, codes[filled].tolist()
        )


def _times(fit: Fit, grid: _Grid, coefficients: Array) -> Array:
    """X·coefficients, with a row for each of the grid's points."""
    predictor, space = fit.predictor, fit.predictor.space
    design = space.design
    offsets = design.offsets(space.sizes)
    coefficients = coefficients.reshape(offsets[-1], -1)
    shifted = grid.numbers - predictor.shift[:-1, None]
    dense = np.array([shifted[list(monomial)].prod(axis=0) for monomial in design.monomials[:-1]])
    total: Array = dense.T @ coefficients[: design.target]
    for block, (start, end) in zip(design.blocks, pairwise(offsets), strict=True):
        shares = predictor.shares[start - design.width : end - design.width]
        weights = _level_weights(fit, grid, block.factor, shares)
        total += dense[block.multiplier, :, None] * (weights @ coefficients[start:end])
    return total


def _level_weights(fit: Fit, grid: _Grid, factor: int, shares: Array) -> Array:
    """What averages a factor's levels: one row for all the points, or with bins a row for each."""
    parts = fit.predictor.space.design.factors[factor]
    if grid.category not in parts:
        return shares[None]
    bins = np.array(grid.codes)[:, None]
    weights = np.ones((len(bins), len(shares)))
    for part, codes in zip(parts, fit.terms.codes_within(factor), strict=True):
        weights *= codes == bins if part == grid.category else np.bincount(codes, shares)[codes]
    return weights

"""Wages of workers at firms, year by year, with two features that are correlated with the effects.

The panels differ in how well workers' moves connect the firms, which decides an iteration's speed.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from .dataset import Dataset
from .recipes import Recipe

YEARS = 10
_WORKERS_PER_FIRM = 23
_REGIONS = 200
_BLOCK_WORKERS = 100_000

# From a generator, the workers, the years and the firms: the firm in each worker's each year.
Employment = Callable[[np.random.Generator, np.ndarray, int, int], np.ndarray]


def simple(rng: np.random.Generator, workers: np.ndarray, years: int, firms: int) -> np.ndarray:
    """Each row's firm is random."""
    return rng.integers(firms, size=(len(workers), years))


def ring(rng: np.random.Generator, workers: np.ndarray, years: int, firms: int) -> np.ndarray:
    """Row i has firm i, modulo their number."""
    return (workers[:, None] * years + np.arange(years)) % firms


def sticky(rng: np.random.Generator, workers: np.ndarray, years: int, firms: int) -> np.ndarray:
    """Firms' sizes are Pareto(1.3). 8% of workers move in a year, and 3% of those go next door."""
    sizes = 1 + np.random.default_rng(1).pareto(1.3, firms)
    regions, ends = min(_REGIONS, firms), np.append(0, sizes.cumsum())
    region_of = np.arange(firms) * regions // firms
    borders = ends[np.searchsorted(region_of, np.arange(regions + 1))]
    jobs = [np.searchsorted(ends, rng.uniform(0, ends[-1], len(workers))) - 1]
    for _ in range(years - 1):
        movers, firm = np.flatnonzero(rng.random(len(workers)) < 0.08), jobs[-1].copy()
        step = rng.choice([-1, 0, 1], len(movers), p=[0.015, 0.97, 0.015])
        region = (region_of[firm[movers]] + step) % regions
        firm[movers] = np.searchsorted(ends, rng.uniform(borders[region], borders[region + 1])) - 1
        jobs.append(firm)
    return np.column_stack(jobs)


def panel(employment: Employment, years: int = YEARS, counts: bool = False) -> Recipe:
    def recipe(rows: int) -> Iterator[pl.DataFrame]:
        rng, count = np.random.default_rng(20), rows // years
        firms = max(2, count // _WORKERS_PER_FIRM)
        of_firm, of_year = rng.normal(size=firms), rng.normal(size=years)
        for workers in np.array_split(
            np.arange(count), count * years // YEARS // _BLOCK_WORKERS + 1
        ):
            firm = employment(rng, workers, years, firms).ravel()
            year, ability = np.tile(np.arange(years), len(workers)), rng.normal(size=len(workers))
            effects = ability.repeat(years) + of_firm[firm] + of_year[year]
            x0, x1, noise = rng.normal(size=(3, len(firm)))
            x0, x1 = x0 + 0.5 * effects, x1 + 0.5 * of_firm[firm]
            score = x0 - 0.5 * x1 + effects
            y = rng.poisson(np.exp(0.25 * score)) if counts else score + noise
            ids = {"worker": workers.repeat(years), "firm": firm, "year": year}
            yield pl.DataFrame(ids | {"x0": x0, "x1": x1, "y": y})

    return recipe


def shuffled_with_text_ids(recipe: Recipe) -> Recipe:
    def shuffled(rows: int) -> Iterator[pl.DataFrame]:
        ids = {name: name[0] + pl.col(name).cast(pl.String) for name in ("worker", "firm")}
        yield pl.concat(recipe(rows)).sample(fraction=1, shuffle=True, seed=0).with_columns(**ids)

    return shuffled


def dataset(name: str, recipe: Recipe, rows: int = 10_000_000) -> Dataset:
    return Dataset(f"panel_{name}.parquet", rows, recipe, ("x0", "x1"))

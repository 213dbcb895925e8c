"""A made-up panel of workers and firms."""

import numpy as np
import polars as pl


def wages(workers, firms, seed=0, moves=0.3, islands=1):
    """Unbalanced and shuffled. Nobody leaves their island, and d is endogenous."""
    rng, years = np.random.default_rng(seed), 6
    spells = (rng.random((workers, years)) < moves).cumsum(axis=1)
    jobs = np.take_along_axis(rng.integers(firms // islands, size=(workers, years + 1)), spells, 1)
    worker, year = np.indices(jobs.shape).reshape(2, -1)
    firm = jobs.ravel() * islands + worker % islands
    effect = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] + year / 5
    x, z, q, hidden, noise = rng.normal(size=(5, len(firm)))
    x, d = x + effect, z + q / 2 + hidden + effect
    table = pl.DataFrame(
        {
            "y": 2 * x - d + effect + hidden + noise,
            "count": rng.poisson(np.exp(0.2 * (x + effect))),
            "x": x,
            "d": d,
            "z": z,
            "q": q,
            "w": rng.uniform(0.2, 3, len(firm)),
            "worker": worker,
            "firm": [f"f{code}" for code in firm],
            "industry": [f"i{code % 3}" for code in firm],
            "year": year + 2000,
            "batch": [f"b{code}" for code in rng.integers(9, size=len(firm))],
        }
    )
    return table[rng.permutation(len(table))[: 2 * len(table) // 3]]

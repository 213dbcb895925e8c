"""Motor insurance: a row is a policy, with its number of claims and their total amount."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from .dataset import Dataset

LEVELS = {
    "fuel": 4,
    "area": 6,
    "brand": 11,
    "power": 12,
    "car_age": 20,
    "region": 22,
    "bonus": 38,
    "district": 200,
}
_BLOCK_ROWS = 500_000


def policies(rows: int) -> Iterator[pl.DataFrame]:
    """About one in ten has a claim. A category's k-th level is 1/√k as common as its first."""
    rng = np.random.default_rng(6)
    effects = {name: rng.normal(0, 0.2, size) for name, size in LEVELS.items()}
    for start in range(0, rows, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, rows - start)
        age, exposure = rng.integers(18, 90, count), rng.uniform(0.05, 1, count).round(2)
        score, labels = -1.2 - 0.01 * age, {}
        for name, effect in effects.items():
            shares = np.arange(1, len(effect) + 1) ** -0.5
            codes = rng.choice(len(effect), count, p=shares / shares.sum())
            score, labels[name] = score + effect[codes], name + pl.Series(codes).cast(pl.String)
        claims = rng.poisson(exposure * np.exp(score))
        amount = rng.gamma(claims, 1500).round(2)
        outcomes = {"claims": claims, "amount": amount, "claimed": (claims > 0).astype(np.int8)}
        yield pl.DataFrame(labels | {"age": age, "exposure": exposure} | outcomes)


CLAIMS = Dataset(
    "claims.parquet", 5_000_000, policies, ("age",), categories=(*LEVELS,), target="claims"
)

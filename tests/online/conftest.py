import numpy as np
import polars as pl
import pytest


@pytest.fixture(params=["exact", "sgd"])
def solver(request):
    return request.param


@pytest.fixture
def table():
    """Two numbers far from zero, two categories and weights. The level that sorts first is late."""
    rng, rows = np.random.default_rng(0), 1000
    a, b = rng.normal(50, 2, rows), rng.normal(-3, 1, rows)
    g, h = rng.choice(["q", "r", "s"], rows), rng.choice(["u", "v"], rows)
    g[600::7] = "p"
    y = 1 + 2 * a - 3 * b + 4 * (g == "r") - (h == "v") + rng.normal(size=rows)
    return pl.DataFrame({"a": a, "b": b, "g": g, "h": h, "w": rng.uniform(0.5, 2, rows), "y": y})

import json

import numpy as np
import polars as pl
import pytest


@pytest.fixture
def frame(tmp_path):
    """Saved as rows.parquet. `gappy` lacks a tenth of its values, and `rare` has single levels."""
    rng, rows = np.random.default_rng(0), 3000
    a, b, c = rng.normal(size=(3, rows))
    group = rng.integers(3, size=rows)
    table = pl.DataFrame(
        {
            "a": a,
            "b": b + 5,
            "gappy": np.where(rng.random(rows) < 0.1, np.nan, c),
            "group": np.array(["p", "q", "r"])[group],
            "rare": [f"once{at}" if at % 100 == 0 else "usual" for at in range(rows)],
            "month": np.arange(rows) % 12,
            "w": rng.uniform(0.5, 2, rows),
            "y": 1 + 2 * a + a * a - b + c + group + rng.normal(size=rows),
        }
    )
    table.write_parquet(tmp_path / "rows.parquet", row_group_size=700)
    return table


@pytest.fixture
def config(tmp_path):
    """Writes an experiment file, from its text or from keys that add to the usual ones."""

    def write(text=None, **keys):
        usual = {"data": "rows.parquet", "target": "y", "features": ["a", "b"], "output": "out"}
        path = tmp_path / "config.yaml"
        path.write_text(text or json.dumps(usual | keys), "utf-8")
        return path

    return write

"""Synthetic data, and independent answers for it."""

import numpy as np
import polars as pl
import statsmodels.api as sm


def trips(rows, seed=0):
    """Two numbers, two categories, weights, a group, a numeric and a two-valued target."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(5, 2, rows), rng.gamma(2, 3, rows)
    g, h = rng.integers(0, 4, rows), rng.integers(0, 3, rows)
    signal = 1 + 2 * x - 0.5 * z + 0.1 * x * z + g - 0.7 * h + 0.3 * x * (g == 2)
    return pl.DataFrame(
        {
            "x": x,
            "g": np.array(list("abcd"))[g],
            "z": z,
            "h": np.array(list("uvw"))[h],
            "w": rng.uniform(0.2, 3, rows),
            "firm": rng.integers(0, 40, rows),
            "y": signal + rng.standard_t(5, rows) * (1 + 0.1 * z),
            "won": np.where(rng.logistic(size=rows) < 0.3 * (signal - 12), "yes", "no"),
        }
    )


def correlated(rows, columns, condition, seed=0):
    """Columns on scales from 1e-6 to 1e6, whose correlations have about this condition number."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    factors = rng.normal(size=(rows, columns))
    x = factors * np.geomspace(1, condition**-0.5, columns) @ rotation
    y = 3 + factors @ rng.normal(size=columns) + rng.normal(size=rows)
    x = (x + 1) * np.geomspace(1e-6, 1e6, columns)
    return pl.DataFrame({f"x{j}": x[:, j] for j in range(columns)} | {"y": y})


def matrix(table, terms):
    """The design matrix that the terms' names spell out."""

    def factor(name):
        if name == "(intercept)":
            return np.ones(len(table))
        column, is_level, level = name.partition("=")
        if is_level:
            return (table[column].cast(pl.String) == level).to_numpy().astype(float)
        column, _, power = name.partition("^")
        return table[column].to_numpy().astype(float) ** int(power or 1)

    return np.column_stack([np.prod([*map(factor, name.split("*"))], axis=0) for name in terms])


def least_squares(table, model, **fitting):
    """The same terms, fitted by statsmodels."""
    weights = table[model.settings.weights].to_numpy() if model.settings.weights else 1.0
    y = table[model.target].to_numpy()
    return sm.WLS(y, matrix(table, model.coef), weights).fit(**fitting)


def values(mapping):
    return np.array(list(mapping.values()), float)


def assert_same_fit(one, other, digits=10):
    assert list(one.coef) == list(other.coef)
    assert (one.rows, one.dropped) == (other.rows, other.dropped)
    np.testing.assert_allclose(values(one.coef), values(other.coef), rtol=10.0**-digits)
    if one.std_error or other.std_error:
        np.testing.assert_allclose(values(one.std_error), values(other.std_error), 10.0**-digits)


def tagged(count, seed=0):
    """Trips with two bags: `tags`, whose words may repeat, and `amounts`, a map."""
    rng = np.random.default_rng([seed, count])
    words = [rng.integers(0, 12, rng.integers(0, 5)) for _ in range(count)]
    amounts = [{key: rng.normal() for key in "abc" if rng.random() < 0.5} for _ in range(count)]
    effect = [
        np.sin(own).sum() + more.get("a", 0) for own, more in zip(words, amounts, strict=True)
    ]
    return trips(count, seed).with_columns(
        y=pl.col("y") + 3 * pl.Series(effect),
        tags=pl.Series([[f"w{word}" for word in own] or None for own in words]),
        amounts=pl.Series([[{"key": k, "value": v} for k, v in own.items()] for own in amounts]),
    )

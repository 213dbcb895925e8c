"""Columns read in place, against numpy."""

import gc
import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streamreg
from streamreg.sources.values import nulls_of
from streamreg.terms.numbers import Numbers, readable
from streamreg.terms.rows import UNWEIGHTED
from tests.tables import assert_same_fit

LAYOUTS = {
    "plain": lambda values: values,
    "strided": lambda values: np.repeat(values, 3)[::3],
    "backwards": lambda values: values[::-1].copy()[::-1],
    "unaligned": lambda values: np.frombuffer(b"." + values.tobytes(), values.dtype, offset=1),
    "Arrow slice": lambda values: pa.array(np.concatenate([values[:1]] * 5 + [values]))[5:],
    "polars": pl.Series,
}
TYPES = ["float64", "float32", "int64", "int32", "int16", "uint64"]


@settings(max_examples=60)
@given(
    kinds=st.lists(st.tuples(st.sampled_from(TYPES), st.sampled_from([*LAYOUTS])), min_size=1),
    rows=st.sampled_from([1, 7, 1024, 2500]),
    seed=st.integers(0, 99),
)
def test_any_layout_and_any_rows_read_as_numpy_reads_them(kinds, rows, seed):
    rng = np.random.default_rng(seed)
    stored = [rng.uniform(0, 999, rows).astype(dtype) for dtype, _ in kinds]
    columns = [LAYOUTS[layout](own.copy()) for own, (_, layout) in zip(stored, kinds, strict=True)]
    numbers, expected = Numbers.of_columns([*map(readable, columns)], rows), np.array(stored, float)
    del columns  # It must keep their memory by itself.
    for _ in range(3):
        weights = rng.uniform(0.1, 2, numbers.rows)
        mean, squares, low, high, fractional = numbers.describe(weights)
        assert_allclose(mean, np.average(expected, axis=1, weights=weights), rtol=1e-13)
        assert_allclose(squares, (expected - mean[:, None]) ** 2 @ weights, 1e-12, atol=1e-12)
        assert_array_equal([low, high], [expected.min(axis=1), expected.max(axis=1)])
        assert_array_equal(fractional, (expected % 1).any(axis=1))
        assert_array_equal(numbers[-1], expected[-1])
        hands = np.array_split(rng.permutation(numbers.rows), 3)
        for part, hand in zip(numbers.split(hands), hands, strict=True):
            assert_array_equal(part.matrix, expected[:, hand])
        assert_array_equal(pickle.loads(pickle.dumps(numbers)).matrix, expected)
        numbers, expected = numbers.at(hands[0]), expected[:, hands[0]]


@pytest.mark.parametrize("first", [1e9, 1e9 + 1e4, 0.0])
def test_a_first_value_far_from_the_rest_costs_no_digits(first):
    values = np.append(first, 1e9 + np.random.default_rng(0).normal(size=5000))
    exact = [*map(Fraction, values)]
    squares = sum(value * value for value in exact) - sum(exact) ** 2 / len(exact)
    found = Numbers.of(values[None]).describe(UNWEIGHTED)[1, 0]
    assert found == pytest.approx(float(squares), rel=1e-14)


def test_a_copy_lets_go_of_its_chunk():
    gc.collect()
    before = pa.total_allocated_bytes()
    few = Numbers.of_columns([pa.repeat(1.5, 10**6)], 10**6).at(np.arange(3)).copied()
    assert pa.total_allocated_bytes() - before < 1000
    assert few[0].tolist() == [1.5] * 3


@pytest.mark.parametrize("offset", [0, 3, 8, 13])
def test_nulls_of_a_slice(offset):
    gaps = np.random.default_rng(0).random(100) < 0.3
    assert_array_equal(nulls_of(pa.array(np.ones(100), mask=gaps)[offset:91]), gaps[offset:91])


@pytest.mark.parametrize("hidden", [np.inf, np.nan, -1e300])
@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"where": "z > 0"}])
def test_what_lies_under_a_null_is_never_used(hidden, options, table, as_if_large):
    rng, clean, dirty = np.random.default_rng(0), {}, {}
    for name in ("x", "z", "w", "y"):
        values, gaps = table[name].cast(float).to_numpy(), rng.random(len(table)) < 0.05
        clean[name] = np.where(gaps, np.nan, values)
        dirty[name] = pa.array(np.where(gaps, hidden, values), mask=gaps)
    ours, expected = (streamreg.fit(d, target="y", weights="w", **options) for d in (dirty, clean))
    assert_same_fit(ours, expected)
    assert ours.missing == expected.missing
    assert_array_equal(expected.predict(dirty), expected.predict(clean))


def test_the_callers_arrays_stay_as_they_are():
    data = {"x": np.array([1.0, np.nan, 3, 4, 9]), "y": np.array([1.0, 2, 2, 5, 7])}
    streamreg.fit(data, target="y", missing="mean").predict(data)
    assert np.isnan(data["x"][1])


def test_a_derived_constant_fills_every_row(table):
    model = streamreg.fit(
        table, target="y", features=["one"], derive={"one": "2.0"}, intercept=False
    )
    assert model.coef["one"] == pytest.approx(table["y"].mean() / 2)


def test_thousands_of_levels_with_gaps_and_new_ones():
    rng = np.random.default_rng(0)
    level = np.append(np.arange(1500), rng.integers(0, 1500, 6000))
    data = pl.DataFrame({"g": [f"g{n}" for n in level], "y": level + rng.normal(size=len(level))})
    model = streamreg.fit(data, target="y", features="g", chunk_rows=2500)
    means = data.group_by("g").agg(pl.mean("y")).sort("y")
    predictions = model.predict({"g": [*means["g"], "new", " ", None]})
    assert_allclose(predictions, [*means["y"], np.nan, np.nan, np.nan], atol=1e-8)

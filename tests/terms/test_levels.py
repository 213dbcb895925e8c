"""The level index, against a dict."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.kernels.levels import MISSING, UNSEEN
from streamreg.terms.levels import BLANK, JOIN, Levels, cross

# A small alphabet makes repeats, and labels that differ only in their length or last byte.
LABELS = st.text("a\0", max_size=18) | st.text(max_size=30)
STEPS = st.one_of(
    st.tuples(st.just("add"), st.lists(LABELS, max_size=40)),
    st.tuples(st.just("find"), st.lists(LABELS | st.none(), max_size=40)),
    st.tuples(st.just("truncate"), st.integers(0, 60)),
    st.tuples(st.just("pickle"), st.none()),
)
FORMS = st.sampled_from(
    [
        list,
        lambda labels: pl.Series(labels, dtype=pl.String),
        lambda labels: pa.array(["before", *labels, "after"], pa.string())[1:-1],
    ]
)


@settings(max_examples=150)
@given(steps=st.lists(STEPS, max_size=12), form=FORMS)
def test_it_numbers_labels_as_a_dict_does(steps, form):
    levels, known, met = Levels(), {}, []
    for action, argument in steps:
        if action == "add":
            met += argument
            expected = [known.setdefault(label, len(known)) for label in argument]
            assert levels.add(form(argument)).tolist() == expected
        elif action == "find":
            expected = [MISSING if one is None else known.get(one, UNSEEN) for one in argument]
            assert levels.find(form(argument)).tolist() == expected
        elif action == "truncate":
            levels.truncate(argument)
            known = {label: code for label, code in known.items() if code < argument}
        else:
            levels = pickle.loads(pickle.dumps(levels))
        assert list(levels) == list(known) == [*map(levels.label, range(len(levels)))]
        assert levels.find(met).tolist() == [known.get(label, UNSEEN) for label in met]


def test_codes_outlast_growth():
    rng, levels, known = np.random.default_rng(0), Levels(), {}
    for size in 3 ** np.arange(11):
        labels = [f"{'é' * (n % 13)}{n}" for n in rng.integers(0, 80_000, size).tolist()]
        assert levels.add(labels).tolist() == [known.setdefault(one, len(known)) for one in labels]
    assert levels.find(known).tolist() == [*range(len(known))]
    levels.add([long := "x" * 5_000_000])
    assert levels.find([long, long[1:]]).tolist() == [len(known), UNSEEN]


def test_threads_share_one_numbering():
    levels = Levels()

    def work(seed):
        rng, told = np.random.default_rng(seed), set()
        for _ in range(60):
            labels = [f"user {n}" for n in rng.integers(0, 20_000, 200).tolist()]
            found, added = levels.find(labels), levels.add(labels)
            assert ((found == UNSEEN) | (found == added)).all()
            told |= {*zip(labels, added.tolist(), strict=True)}
        return told

    with ThreadPoolExecutor(4) as pool:
        told = set().union(*pool.map(work, range(4)))
    assert told == {(label, code) for code, label in enumerate(levels)}
    assert len(dict(told)) == len(levels)


@pytest.mark.parametrize(
    "expected",
    [["-1", "2", "10", BLANK], ["10", "2", "a"], [f"2{JOIN}b", f"10{JOIN}a", f"10{JOIN}b"]],
)
def test_sorting_is_by_number_if_all_are_numbers(expected):
    assert list(Levels(expected[::-1]).sorted()) == expected


def as_number(label):
    return pl.Series([label]).cast(pl.Float64, strict=False).fill_nan(None).item()


@given(
    prefix=st.sampled_from(["", "", "é", "a long shared start"]),
    labels=st.sets(st.text("a\0é", max_size=11) | st.just(BLANK), max_size=30)
    | st.sets(st.sampled_from(["1", "01", "1.0", "2", "02", "-0", "0", "1e1", "inf", BLANK])),
)
def test_sorting_equals_python(prefix, labels):
    labels = [prefix + label for label in labels]
    numeric = all(as_number(label) is not None for label in labels if label != BLANK)
    expected = sorted(labels, key=lambda own: (own == BLANK, numeric and as_number(own), own))
    levels, codes = Levels(labels).renumbered()
    assert list(levels) == expected
    assert codes.tolist() == levels.find(labels).tolist() == [*map(expected.index, labels)]


def test_only_usable_rows_add_levels():
    levels = Levels(["b"])
    lookup = levels.look_up(pl.Series([" a", "b", None, "c", "a", "e\u0301", "é"]))
    assert list(levels) == ["b"]
    lookup.discover(np.array([True, True, False, False, True, True, True]))
    assert sorted(levels) == ["a", "b", "é"]
    a, accented = levels.find(["a", "é"])
    assert lookup.codes.tolist() == [a, 0, MISSING, UNSEEN, a, accented, accented]


def test_a_pair_is_missing_if_either_level_is():
    parts, pairs = [Levels("ab"), Levels("uv")], Levels([f"b{JOIN}u"])
    first, second = np.int32([[1, 0, UNSEEN, MISSING, UNSEEN], [0, 0, 1, 1, MISSING]])
    codes = cross(pairs, parts, np.stack([first, second])).codes
    assert codes.tolist() == [0, UNSEEN, UNSEEN, MISSING, MISSING]


def test_packed_labels_that_were_cut_short_are_refused():
    with pytest.raises(pa.ArrowInvalid):
        Levels.unpack(Levels(["north", "south"]).packed()[:-1])


def test_whole_numbers_get_the_codes_of_their_text():
    random, levels = np.random.default_rng(0), Levels(["007", "7.5", "-1", "3", "x", "99999999"])
    for top in (50, 9000, 200, 30_000):
        numbers, chosen = random.integers(0, top, 3000), np.arange(0, 3000, 2)
        lookup = levels.look_up(numbers, chosen=chosen)
        assert np.array_equal(lookup.codes, levels.find(numbers[chosen].astype(str).tolist()))
        lookup.discover(None)
        assert levels.labels_at(lookup.codes).to_list() == numbers[chosen].astype(str).tolist()
        levels.truncate(len(levels) - (top == 9000))


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "uint64"])
def test_threads_may_add_the_same_ids_as_numbers_and_as_text(dtype):
    levels = Levels()

    def work(seed):
        rng, told = np.random.default_rng(seed), set()
        for step in range(1, 11):
            numbers, usable = rng.integers(0, 3000 * step, 2500, dtype), rng.random(2500) < 0.9
            text = pl.Series(numbers).cast(pl.String)
            (lookup := levels.look_up(numbers if (seed + step) % 3 else text)).discover(usable)
            told |= {*zip(text.filter(usable), lookup.codes[usable].tolist(), strict=True)}
        return told

    with ThreadPoolExecutor(4) as pool:
        told = set().union(*pool.map(work, range(4)))
    assert told == {(label, code) for code, label in enumerate(levels)}
    assert list(levels.sorted()) == sorted(dict(told), key=int)
    assert len(dict(told)) == len(levels)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_numbers_of_any_size_and_sign_are_spelled_in_full(dtype):
    limits = np.iinfo(dtype)
    edges = [sign * 10**power + step for sign in (1, -1) for power in range(20) for step in (-1, 0)]
    edges = [limits.min, limits.max, *(one for one in edges if limits.min <= one <= limits.max)]
    numbers, levels = np.resize(np.array(edges, dtype), 6000), Levels(map(str, range(2000)))
    for own in (numbers[::2], numbers):
        (lookup := levels.look_up(own)).discover(None)
        assert levels.labels_at(lookup.codes).to_list() == [*map(str, own.tolist())]

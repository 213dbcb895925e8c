"""The level index at its limits, which `Levels` otherwise keeps it away from."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.kernels import levels as kernels
from streamreg.kernels.levels import BAND, COUNT, UNSEEN
from streamreg.kernels.online.labels import code_categories
from streamreg.terms.levels import Levels, text_of


def empty_index(levels=0, size=0):
    (owner := Levels()).reserve(levels, size)
    return owner.index


def look_up(index, labels, add):
    codes, scratch = np.empty(len(labels), np.int32), np.empty((3, BAND), np.int64)
    kernels.look_up(index, text_of(pa.array(labels, pa.string())), codes[:0], add, codes, scratch)
    return codes.tolist()


def look_up_record(labels, indexes, add):
    table = np.array([[index.ctypes.data, len(index), 0, 0] for index in indexes])
    codes, text = np.empty(len(indexes), np.int32), "".join(f"{one}\0" for one in labels).encode()
    added = code_categories(text, table, add, codes, np.zeros(2 * len(codes) + 1, np.int64))
    return None if added < 0 else (added, codes.tolist(), table[:, 2].tolist())


@given(
    rounds=st.lists(
        st.tuples(st.lists(st.text("aé\0", max_size=9), max_size=25), st.integers(0, 10)),
        max_size=6,
    )
)
def test_a_crowded_table_is_a_dict_that_takes_no_more_than_fits(rounds):
    index, known = empty_index(), {}
    for labels, kept in rounds:
        for label in labels:
            if len(known) < index[kernels.CAPACITY]:
                known.setdefault(label, len(known))
        assert look_up(index, labels, True) == [known.get(label, UNSEEN) for label in labels]
        known = dict([*known.items()][:kept])
        kernels.truncate(index, len(known))
        labels += known
        assert look_up(index, labels, False) == [known.get(label, UNSEEN) for label in labels]


def test_the_text_can_be_filled_to_its_last_byte_and_no_further():
    index = empty_index()
    room = 8 * (len(index) - kernels.HEADER - index[kernels.SLOTS] - index[kernels.CAPACITY] - 1)
    labels = ["x" * (room + 1), "x" * (room - 3), "four", "two", "a", "", "two"]
    assert look_up(index, labels, True) == [UNSEEN, 0, UNSEEN, 1, UNSEEN, 2, 1]


def test_labels_of_each_length_that_differ_in_one_byte():
    labels = ["a" * size for size in range(35)]
    labels += [f"{one[:at]}b{one[at + 1 :]}" for one in labels for at in range(len(one))]
    index = empty_index(len(labels), sum(map(len, labels)))
    assert look_up(index, labels, True) == [*range(len(labels))]
    for code, label in enumerate(labels):  # Alone, so that each ends where its buffer does.
        assert look_up(index, [label], False) == [code]


@pytest.mark.parametrize("count", [BAND - 1, BAND, BAND + 1, 30_001])
def test_a_large_table_is_read_in_bands(count):
    index, labels = empty_index(31_000, 200_000), [*map(str, range(count))]
    assert look_up(index, labels, False) == [UNSEEN] * count
    assert look_up(index, labels, True) == [*range(count)]
    assert look_up(index, [*labels[::-1], "new"], False) == [*range(count)[::-1], UNSEEN]


def test_a_record_has_an_index_for_each_label():
    indexes = [empty_index(), empty_index()]
    look_up(indexes[0], ["é", "north"], True)
    assert look_up_record(["north", "u7"], indexes, False) == (0, [1, UNSEEN], [0, 0])
    assert look_up_record(["é", "u7"], indexes, True) == (1, [0, 0], [0, 1])
    assert look_up(indexes[1], ["u7", "north"], False) == [0, UNSEEN]


@pytest.mark.parametrize("label", ["", " a", "a\t", "ü", "eight by ü", "x" * 1000, "known\0more"])
def test_a_record_is_declined_if_a_new_label_is_not_plain_or_does_not_fit(label):
    index = empty_index()
    look_up(index, ["known"], True)
    assert look_up_record([label], [index], True) is None
    assert index[COUNT] == 1

"""Large files are read by kernels, and small ones by polars. No result may show which it was."""

import json
import random

import numpy as np
import pytest

from streamreg.errors import DataError
from streamreg.sources import Kind
from streamreg.sources.text.cells import Cells

NUMBERS = ["1", "-2.50", "0.1", "1e-7", "12345678901234567", "0.30000000000000004", "0"]
ODD_NUMBERS = ["", "NA", "NaN", " 3 ", '"4.5"', '""', "inf", "+.5", "1e300", "-999", "1 000", "x"]
LABELS = ["a", "", '""', '"b,c"', '"say ""no"""', '"two\nlines"', " é ", "NA", '"NA"', "z" * 70]
ODD_JSON = [
    *["null", "true", "false", '"1.5"', '""', '"NA"', '"é,:"', '"a\\"b"', '"\\u00e9"', "[1,2]"],
    *["-0", "1E+2", "1e400", "NaN", "1" * 40, "01", "1.", ".5", "+1", "1.e2", "1e", "-", "nul"],
    *['"a"b"', '"\t"', '"', "", "1 2", "truer", '1,"b":2', "1}"],
]


@pytest.fixture
def both_ways(read, monkeypatch):
    """Checks that both give the same rows or the same error, and counts reads and kernels' runs."""
    columns = Cells.columns

    def outcome(least_bytes, *arguments, **settings):
        monkeypatch.setattr("streamreg.sources.text.cells.COMPILED_BYTES", least_bytes)
        try:
            return repr(read(*arguments, **settings).fill_nan(None).rows())
        except DataError as error:
            return error.args

    def both_ways(*arguments, **settings):
        found = outcome(0, *arguments, **settings)
        assert found == outcome(2**40, *arguments, **settings)
        both_ways.read += isinstance(found, str)

    def counted(*arguments):
        both_ways.compiled += 1
        return columns(*arguments)

    both_ways.read = both_ways.compiled = 0
    monkeypatch.setattr(Cells, "columns", counted)
    return both_ways


def test_csv(both_ways, write):
    rng = random.Random(0)
    for _ in range(60):
        numbers = NUMBERS * 2 + rng.sample(ODD_NUMBERS, 2)
        labels, end = rng.sample(LABELS, 3), rng.choice(["\n", "\r\n"])
        rows = [
            f"{rng.choice(numbers)},{rng.choice(labels)},{n},{rng.choice(numbers)}"
            for n in range(rng.choice([1, 30, 300]))
        ]
        path = write(end.join(['"x","g",n,y', *rows, ""]))
        kinds = {"y": Kind.NUMBER, "g": Kind.TEXT, "x": rng.choice([Kind.NUMBER, Kind.CODE])}
        both_ways(path, kinds, na_values=rng.choice([[], ["-999", "a"]]))
    assert both_ways.read > 40
    assert both_ways.compiled >= 60


@pytest.mark.parametrize("odd", ODD_JSON)
def test_ndjson(odd, both_ways, write, monkeypatch):
    monkeypatch.setattr("streamreg.sources.text.ndjson.HEAD_ROWS", 2)
    for template in ('{"a":%s,"long name":7,"b":%s}\n', '{"b": %s, "long name": 7, "a": %s}\r\n'):
        path = write(template % (1, 2) * 3 + template % (odd, 3), "data.ndjson")
        for kinds in ({"a": Kind.NUMBER, "b": Kind.TEXT}, {"long name": Kind.NUMBER}):
            both_ways(path, kinds)


@pytest.mark.parametrize(
    ("last", "is_regular"),
    [
        ('{"a":-1.5e3,"longer name":null}', True),
        ('{"a":1,"Longer name":"x"}', False),
        ('{"longer name":"x","a":1}', False),
        ('{"a":1}', False),
        ('{"a":1,"longer name":"x","c":2}', False),
        ('{"a":1,"longer name":"x"', False),
        ('{"a":1,"longer name":1.50}', False),
    ],
)
def test_only_lines_like_the_first_go_to_the_kernels(last, is_regular, both_ways, write):
    path = write('{"a":1,"longer name":"x"}\n' * 1100 + last, "data.ndjson")
    both_ways(path, {"a": Kind.NUMBER, "longer name": Kind.TEXT})
    assert both_ways.compiled == is_regular


@pytest.mark.parametrize("name", ["data.csv", "data.ndjson"])
def test_a_column_that_is_not_read_must_still_be_utf8(name, both_ways, write):
    head, row = (b"x,g\n", b"1,%s\n") if name == "data.csv" else (b"", b'{"x":1,"g":"%s"}\n')
    both_ways(write(head + row % b"a" * 10_000 + row % b"\xe9", name), {"x": Kind.NUMBER})
    assert both_ways.read == 0


def test_floats_survive_a_round_trip(read, write, small_blocks):
    numbers = np.random.default_rng(0).lognormal(0, 20, 500).tolist()
    lines = "".join(json.dumps({"x": x, "n": 1}) + "\n" for x in numbers)
    assert read(write(lines, "data.ndjson"))["x"].to_list() == numbers
    assert read(write("x,n\n" + "".join(f"{x},1\n" for x in numbers)))["x"].to_list() == numbers

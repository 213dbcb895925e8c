"""`streamreg stream` reads what `fit` reads, or says why not."""

import json

import pytest

import streamreg
from streamreg.settings import Settings
from streamreg.sources.records import columns_of
from streamreg.sources.text.lines import LineReader

LINE = {"(intercept)": 1, "x": 2}
FILES = {
    "plain": ("x,y\n1.5,4\n2.5,6\n4,9\n", {}),
    "decimal commas": ("x;y\n1,5;4\n2,5;6\n4;9\n", {}),
    "late decimal commas": ("x;y\n4;9\n1,5;4\n2,5;6\n", {}),
    "thousands": ('x,y\n1,"3.0"\n955.25,"1,911.5"\n1000,"2,001.0"\n', {}),
    "given decimal": ("x;y\n1.000;2.001\n1;3\n2;5\n", {"decimal": ","}),
    "mark and CRLF": ("\ufeffx,y\r\n1,3\r\n\r\n2,5\r\n4,9\r\n", {}),
    "CR": ("x,y\r1,3\r2,5\r4,9", {}),
    "blanks": ("  x \t y\n1.5   4\n 2.5\t6 \n4 9\n", {}),
    "given blanks": ("x  y\n1.5\t4\n2.5  6\n4 9\n", {"separator": "space"}),
    "row names": ('"x" "y"\n"a" 1 3\n"b" 2 5\n"c" 4 9\n', {}),
    "titles": ("Sales report,,\n,,\n,x,y\n0,1,3\n1,2,5\n2,4,9\n", {}),
    "trailing separators": ("x,y,\n1,3,\n2,5,\n4,9,\n", {}),
    "units": ("x,y\ncm,kg\n1,3\n2,5\n4,9\n", {"na_values": ["cm", "kg"]}),
    "sentinel": ("x,y\n1,3\n-999,0\n2,5\n4,9\n", {"na_values": "-999"}),
    "footnote": ("x,y\n1,3\n2,5\n4,9\nProvisional\n", {"na_values": "Provisional"}),
    "total": ("g,x,y\na,1,3\nb,2,5\nc,4,9\nTotal,7,17\n", {"na_values": "Total", "exclude": "g"}),
    "encoding": ("é,x,y\né,1,3\né,2,5\né,4,9\n", {"encoding": "cp1252", "exclude": "é"}),
    "odd name": ('"a""b",x,y\n0,1,3\n0,2,5\n0,4,9\n', {"exclude": 'a"b'}),
}


def flags_of(settings):
    values = {name: v if isinstance(v, str) else ",".join(v) for name, v in settings.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def learned(folder):
    return streamreg.load(folder / "live.json").coef


@pytest.fixture(params=["at once", "byte by byte"])
def pace(request, monkeypatch):
    if request.param == "byte by byte":
        monkeypatch.setattr("streamreg.online.stream.pipes._READ_BYTES", 1)


@pytest.mark.parametrize("case", FILES)
def test_a_stream_learns_what_fit_does(run, pace, case, tmp_path):
    text, settings = FILES[case]
    data = text.encode(settings.get("encoding", "utf-8"))
    (tmp_path / "data.csv").write_bytes(data)
    run(data, "--target", "y", *flags_of(settings))
    assert learned(tmp_path) == pytest.approx(LINE)
    assert streamreg.fit(tmp_path / "data.csv", target="y", **settings).coef == pytest.approx(LINE)


@pytest.mark.parametrize(
    ("settings", "lines"),
    [
        ({}, ["x,y", "1,3", "2,5"]),
        ({}, ["x y", "1 3", "2 5"]),
        ({}, ["g;y", "a;yes", "b;no"]),
        ({}, ["x,y", "1,2,3,4", '"2,5']),
        ({"derive": {"y": "2 * z"}}, ["g,z", "a,", "b,1"]),
        ({"header": False}, ["", "1,3", "2,5"]),
        ({}, ["", "not a record", '{"x": 1}']),
    ],
)
def test_no_record_waits_for_the_next(settings, lines):
    reader = LineReader(Settings.parse({"target": "y", **settings}))
    assert [len(reader.read(f"{line}\n".encode())) for line in lines] == [0, 1, 1]


def test_without_a_header(run, pace, tmp_path):
    assert "Set header to false" in run(b"1,3\n2,5\n4,9\n", "--target", "y", status=1)[1]
    answers, _ = run(b"1,3\n2,5\n4,9\n", "--target", "column_2", "--no-header")
    assert len(answers) == 3
    assert learned(tmp_path) == pytest.approx({"(intercept)": 1, "column_1": 2})


def test_a_date_format(run, tmp_path):
    data = b"x,y\n02/01/1970,3\n03/01/1970,5\n01/02/1970,63\n"
    assert "date_format" in run(data, "--target", "y", status=1)[1]
    run(data, "--target", "y", "--date-format", "%d/%m/%Y")
    assert learned(tmp_path) == pytest.approx(LINE)


def test_a_bare_na_among_quoted_labels_is_missing(run, pace, tmp_path):
    answers, _ = run(b'"g","y"\n"EU",1\nNA,9\n"NA",3\n', "--target", "y")
    assert ["error" in answer for answer in answers] == [False, True, False]
    assert learned(tmp_path) == pytest.approx({"(intercept)": 1, "g=NA": 2})


def test_a_decimal_mark_that_was_used_stays():
    reader = LineReader(Settings(target="y"))
    reader.read(b"x;y\n1.234;1\n")
    reader.read(b"2,5;3,5\n")
    assert reader.notation.decimal == "."


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x,y\ncm,kg\n1,2.1\n2,3.9\n", "row of units. To skip it, set na_values to 'cm,kg'"),
        (b'[\n {"x": 1, "y": 2},\n {"x": 2, "y": 4}\n]\n', "is a JSON array"),
        (b'[{"x": 1, "y": 2}, {"x": 2, "y": 4}]', "of an array"),
        ("é,y\n1,2\n2,4\n".encode("cp1252"), "Set encoding"),
        ("x,y\n1,2\n2,4\n".encode("utf-16"), "Set encoding"),
        ("x,y\n1,2\n2,4\n".encode("utf-16-le"), "Set encoding"),
        (b"x,z\n1,2\n", "no column 'y'"),
        (b"x,y\n1,5%\n2,6%\n", "Every record was bad"),
    ],
)
def test_unusable_input_names_its_cause_and_leaves_no_model(run, pace, data, message, tmp_path):
    assert message in run(data, "--target", "y", status=1)[1]
    assert not list(tmp_path.glob("live.*"))


@pytest.mark.parametrize("second", ["a,b\r\n", "Yearly\r\nx,y\r\n"])
def test_a_second_table_stops_the_stream(run, pace, second, tmp_path):
    data = f"x,y\r\n1,3\r\n2,5\r\n\r\n{second}1,70\r\n2,90\r\n".encode()
    assert "line 5: a second table" in run(data, "--target", "y", status=1)[1]
    assert learned(tmp_path) == pytest.approx(LINE)


def test_joined_files_are_one_table(run):
    assert len(run(b"x,y\n1,3\n\nx,y\n2,5\n", "--target", "y")[0]) == 2


def test_a_last_row_of_totals_is_named(run):
    assert "row of totals" in run(b"g,y\na,1\nb,2\nTotal,3\n\n", "--target", "y")[1]
    assert "row of totals" not in run(b"g,y\naverage,1\nb,2\naverage,3\n")[1]


def test_a_bad_line_that_looks_like_a_header_does_not_hide_json(run, pace):
    answers, _ = run(b'oh, no\n{"x": 1, "y": 3}\n', "--target", "y")
    assert ["error" in answer for answer in answers] == [True, False]


def test_a_late_key_gets_one_note(run, tmp_path):
    other = str(tmp_path / "other.json")
    records = [{"id": i, "x": i % 5, "y": i % 5} for i in range(3000)]
    for record in records[2000::3]:
        record["promo"] = 1
    data = "\n".join(map(json.dumps, records)).encode()
    answers, notes = run(data, "--target", "y", "--exclude", "id", "--keep", "y")
    assert [answer["y"] for answer in answers] == [record["y"] for record in records]
    assert notes.count("is not used") == notes.count("The key 'promo' is not used") == 1
    assert "is not used" not in run(data, "--target", "y", "--features", "x", "--model", other)[1]


def test_lists_and_objects_stay_as_they_are():
    reader, line = LineReader(Settings(target="y")), b'{"tags": ["a"], "f": {"k": 2}, "y": 1}\n'
    assert reader.read(line) == [json.loads(line)]
    reader.expect(["tags", "f", "y"])
    columns = columns_of(reader.read(line), ["tags", "f"])
    assert (columns["tags"][0], columns["f"][0]) == (["a"], {"k": 2})


@pytest.mark.parametrize("format", [None, "svmlight"])
def test_svmlight(format):
    reader = LineReader(Settings(target="label", format=format))
    assert reader.read(b"1 3:0.5 7:2 # first\n") == [{"label": "1", "features": {"3": 0.5, "7": 2}}]
    bad, long, good = reader.read(b"# note\n\n0 3\n1" + b" 1:1" * 2**18 + b"\n-1 2:1\r\n")
    assert "not a pair" in bad
    assert "longer than" in long
    assert good == {"label": "-1", "features": {"2": 1}}


@pytest.mark.parametrize(
    "pair",
    [
        b"1 3:1\n0 2:1\n",
        b'{"label": 1, "tags": ["a", "b"]}\n{"label": 0, "tags": ["b"]}\n',
        b'{"label": 1, "counts": {"a": 2}}\n{"label": 0, "counts": {"b": 1}}\n',
    ],
)
def test_it_learns_from_bags(run, pair):
    answers, _ = run(pair * 200, "--target", "label", "--loss", "logistic")
    assert answers[-2]["prediction"] > 0.8 > 0.2 > answers[-1]["prediction"]

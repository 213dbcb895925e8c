"""Files as people and programs save them give the clean file's fit, or a message that helps."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pandas
import pyarrow as pa
import pytest

import streamreg
from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.file import File
from streamreg.sources.files.formats import is_empty

X, Y = [1, 2, 3, 4, 6], [2.1, 3.9, 6.2, 7.8, 12.5]
SLOPE = np.polyfit(X, Y, 1)[0]
RECORDS = [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)]


def table(header, row):
    return header + "\n" + "".join(row.format(i=i, **r) + "\n" for i, r in enumerate(RECORDS, 1))


CSV = table("x,y", "{x},{y}")


def coefficients(path, target="y", **settings):
    fitted = streamreg.fit(path, target=target, **settings).table()
    return dict(fitted.select("term", "coef").rows())


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.fixture(params=["in Python", "by the kernel"])
def either_parser(request):
    if request.param == "by the kernel":
        request.getfixturevalue("small_blocks")


READABLE = {
    "spaces.txt": table("x y", "{x} {y}"),
    "aligned.txt": table("   x      y", "{x:4}  {y:5} "),
    "mixed.data": table("x\ty  g", '{x}   {y}\t"red  one"'),
    "row-names.txt": table('"x" "y"', '"row {i}" {x} {y}'),
    "row-numbers.tsv": table("x\ty", "{i}\t{x}\t{y}"),
    "blanks-in-labels.csv": "Two words\nTwo more\n" + table("g,x,y", "12 Station,{x},{y}"),
    "blanks-in-labels.tsv": table("the street\tx\ty", "12 Station\t{x}\t{y}"),
    "dot.csv": CSV + "7,.\n",
    "array.json": json.dumps(RECORDS),
    "indented.json": "\ufeff" + json.dumps(RECORDS, indent=2),
    "array-without-suffix": gzip.compress(json.dumps(RECORDS).encode()),
    "one.zip": zipped({"d/": "", "d/a.csv": CSV, "__MACOSX/d/._a.csv": "?"}),
    "data.csv.xz": lzma.compress(CSV.encode()),
}


@pytest.mark.parametrize("name", READABLE)
def test_read_with_no_setting(name, write, either_parser):
    found = coefficients(write(READABLE[name], name))
    assert list(found) == ["(intercept)", "x"]
    assert found["x"] == pytest.approx(SLOPE)


def test_a_tab_among_spaces_shifts_no_row(write, either_parser):
    text = table("x k y ", "{x} 40 {y} ").replace("2 40", "2 \t 90")
    found = coefficients(write(text), separator="space", features="x")
    assert found["x"] == pytest.approx(SLOPE)


@pytest.mark.parametrize("row", ["1  2", " 1 2", "1 2 ", "1 \t 2"])
def test_blanks_never_enclose_an_empty_field(row, read, write, small_blocks):
    with pytest.raises(DataError, match="line 202: the row has 2 fields"):
        read(write("x k y\n" + "1 2 3\n" * 200 + row + "\n" + "1 2 3\n" * 50))


def test_a_short_header_is_not_taken_for_row_names(read, write):
    with pytest.raises(DataError, match="line 2: the row has 3 fields"):
        read(write(table("x y", "{x} {y} 7")))


@pytest.mark.parametrize(("late", "what"), [("{}.5", "number"), ("2024-03-1{}", "date")])
@pytest.mark.parametrize("name", ["data.csv", "data.ndjson"])
def test_a_placeholder_that_fills_the_head(late, what, name, write):
    cells = ["M"] * 1000 + [late.format(i % 10) for i in range(3000)]
    header, row = ("depth,y\n", "{},{}\n") if "csv" in name else ("", '{{"depth":"{}","y":{}}}\n')
    path = write(header + "".join(row.format(c, i % 10) for i, c in enumerate(cells)), name)
    with pytest.raises(DataError, match=f"'depth': 'M' is not a {what}.*na_values"):
        coefficients(path)
    assert coefficients(path, na_values="M")["depth"] == pytest.approx(1)


def test_sorted_labels_stay_labels(write):
    path = write("g,y\n" + "a,1\n" * 1500 + "b,3\n" * 9 + "7,4\n" * 9)
    assert len(coefficients(path)) == 3


@pytest.mark.parametrize("given", [None, "%m/%d/%y"])
def test_two_digit_years_on_both_sides_of_the_pivot(given, write):
    path = write("day,y\n" + "".join(f"4/20/{year},{year}\n" for year in range(65, 73)))
    with pytest.raises(DataError, match=r"line 2.*1965 or 2065") as refusal:
        coefficients(path, date_format=given)
    advised = re.search("date_format to '(.*?)'", str(refusal.value))[1]
    assert coefficients(path, date_format=advised)["day"] == pytest.approx(1 / 365.25, rel=1e-3)


def test_months_are_dates(write):
    path = write("month,y\n" + "".join(f"2020-{month:02},{month}\n" for month in range(1, 13)))
    assert coefficients(path)["month"] == pytest.approx(1 / 30.5, rel=1e-2)


@pytest.mark.parametrize("row", ["{x},{y}", "{x},{y},oak", "{x} {y}", '"{x}";"{y}"'])
def test_a_file_without_a_header(row, write, either_parser):
    path = write(table("", row).lstrip())
    with pytest.raises(DataError, match=r"line 1: .*Set header to false"):
        coefficients(path)
    assert coefficients(path, "column_2", header=False)["column_1"] == pytest.approx(SLOPE)


@pytest.mark.parametrize("header", ["0,1,2", "1,2,3", "2000,2005,2010", "y,400.5,410", ",0,1"])
def test_numbers_that_are_names(header, read, write):
    frame = read(write(header + "\n12,2,31\n15,3,41\n"))
    assert (frame.columns, frame.height) == (header.strip(",").split(","), 2)


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_bare_na_among_quoted_labels_is_missing(gap, read, write, either_parser):
    rows = f'"oak",1\nNA,2\n{gap}"NA",NA\n"a,NA,""NA""",4\n'
    expected = [("oak", 1), (None, 2), ("NA", None), ('a,NA,"NA"', 4)]
    assert read(write('"g","y"\n' + rows * 40)).rows() == expected * 40


@pytest.mark.parametrize("gap", ["\nYearly sums\n", "\n", ",,\nYearly sums,,\n"])
@pytest.mark.parametrize("header", [",a,y", "year,total"])
@pytest.mark.parametrize("rows", [4, 9000])
def test_a_second_table(gap, header, rows, write, either_parser):
    second = header + "\n" + f"{'2001,' * header.count(',')}70\n" * rows
    path = write("Monthly\n,a,y\n" + "200101,1,2.1\n" * rows + gap + second)
    with pytest.raises(DataError, match=f"line {rows + 4}\\b.* a second table starts here"):
        coefficients(path)


@pytest.mark.parametrize("label", ["", "Yhteensä"])
@pytest.mark.parametrize("rows", [1500, 1501, 1517])
def test_sums_at_the_end_of_a_long_file(label, rows, write, either_parser):
    values = np.random.default_rng(rows).normal([0, 5], size=(rows, 2)).round(2)
    text = "g,x,y\n" + "".join(f"a,{x},{y}\n" for x, y in values)
    x, y = values.sum(axis=0)
    with pytest.raises(DataError, match=f"line {rows + 2}.*totals"):
        coefficients(write(f"{text}{label},{x:.2f},{y:.2f}\n"), threads=2)
    assert "x" in coefficients(write(f"{text}a,{2 * x:.2f},{2 * y:.2f}\n"))


def test_an_ordinary_file_is_not_summed(read, write, monkeypatch):
    monkeypatch.setattr("streamreg.sources.text.totals.holds_sums", None)
    assert read(write("t,y\n" + "".join(f"{t},{t * t}\n" for t in range(3000)))).height == 3000


def test_empty_compressed_parts_are_passed_over(write, tmp_path):
    with gzip.open(tmp_path / "0-with-its-name.csv.gz", "wb"):
        pass
    write(gzip.compress(b""), "1.json.gz")
    write(bz2.compress(b""), "2.bz2")
    write(pa.compress(b"", "zstd", asbytes=True), "3.csv.zst")
    write("[]\n", "4.json")
    write(gzip.compress(CSV.encode()), "5.csv.gz")
    assert coefficients(tmp_path)["x"] == pytest.approx(SLOPE)
    write(gzip.compress(CSV.encode())[:20], "6.csv.gz")
    with pytest.raises(DataError, match=r"6\.csv\.gz is truncated"):
        coefficients(tmp_path)


def test_the_size_of_a_remote_part_tells_whether_it_is_empty(monkeypatch):
    monkeypatch.setattr(File, "open", None)
    url = "s3://data/part-0.csv.gz"
    assert [is_empty(File(url, url, size, 0), Settings()) for size in (20, 99)] == [True, False]


def test_a_remote_zip(bucket, read):
    system, key = streamreg.storage.locate(f"{bucket}/one.zip")
    with system.open_output_stream(key) as out:
        out.write(READABLE["one.zip"])
    assert read(f"{bucket}/one.zip")["y"].to_list() == Y


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["8.5%", "9.25%", "11%"], [8.5, 9.25, 11]),
        (["8,5 %", "9,25 %", "11 %"], [8.5, 9.25, 11]),
        (["($5.50)", "$1,200.00", "$7"], [-5.5, 1200, 7]),
        (["06.00.00", "12.30.00", "18.45.00"], [6, 12.5, 18.75]),
    ],
)
def test_the_derive_that_a_message_offers_works(cells, numbers, write):
    rows = "".join(f"{cell};{2 * number}\n" for cell, number in zip(cells, numbers, strict=True))
    path = write("the rate;y\n" + rows)
    with pytest.raises(DataError, match="categorical") as refusal:
        coefficients(path)
    name, _, sql = str(refusal.value).rpartition("in its place: ")[2].partition("=")
    remedy = {"categorical": ["the rate"], "derive": {name: sql}}
    assert coefficients(path, features=name, **remedy)[name] == pytest.approx(2)
    assert coefficients(path, name, **remedy)["y"] == pytest.approx(0.5)


@pytest.mark.parametrize("version", [114, 118])
def test_the_conversion_that_a_stata_file_is_offered_works(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pandas.DataFrame(RECORDS).to_stata("it's.dta", version=version, write_index=False)
    with pytest.raises(DataError, match="a Stata file") as refusal:
        coefficients("it's.dta")
    eval(str(refusal.value).partition("Python: ")[2])
    assert coefficients("converted.parquet")["x"] == pytest.approx(SLOPE)


def test_archives_and_databases_are_named(write, tmp_path):
    with tarfile.open(tmp_path / "one.tgz", "w:gz") as archive:
        archive.add(write(CSV), "data.csv")
    with pytest.raises(DataError, match="tar -xf"):
        coefficients(tmp_path / "one.tgz")
    with closing(sqlite3.connect(tmp_path / "data.db")) as database:
        database.execute("CREATE TABLE t (y)")
    with pytest.raises(DataError, match="a SQLite database"):
        coefficients(tmp_path / "data.db")


FOREIGN = {
    "book.xlsx": (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "a workbook"),
    "book.ods": (zipped({"mimetype": "", "content.xml": ""}), "a workbook"),
    "renamed-xls.csv": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a workbook"),
    "two.zip": (zipped({"a.csv": CSV, "b.csv": CSV}), "2 files. Unpack"),
    "cut.zip": (zipped({"a.csv": CSV})[:-9], "truncated"),
    "cut.xz": (lzma.compress(CSV.encode())[:40] + b"?" * 40, "damaged"),
    "parquet.zip": (zipped({"a.parquet": b"PAR1\x15\0"}), "Parquet or Arrow file. Unpack"),
    "data.rds": (gzip.compress(b"X\n\0\0\0\3"), "readRDS"),
    "data.sav": (b"$FL2@(#) SPSS DATA FILE", "read_spss"),
    "data.xpt": (b"HEADER RECORD*******LIBRARY", "read_sas"),
    "cut.json": (json.dumps(RECORDS)[:-1], "never closed"),
    "comma.ndjson": ('{"y": 1}\n{"y": 2,}\n', "line 2: .* at character [89]\\)"),
    "mixed.json": ('[{"y": 1},\n\n 2]', "record 2: '2' is not a JSON object"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_what_cannot_be_read_is_named(name, write):
    content, message = FOREIGN[name]
    with pytest.raises(DataError, match=message):
        coefficients(write(content, name))


@pytest.mark.parametrize("indent", [None, 1])
def test_a_long_array_is_read_in_blocks(indent, read, write, small_blocks):
    rng = random.Random(0)
    rows = [(n, "g" + "".join(rng.choices('a ,"\\[]{}\n', k=9))) for n in range(5000)]
    text = json.dumps([{"n": n, "g": g} for n, g in rows], indent=indent)
    assert read(write(text, "data.json"), pickled=True).rows() == rows


@pytest.mark.parametrize("late", [range(1500, 4000), [2345], [3999]])
def test_a_key_that_comes_after_the_head_gets_one_note(late, write, either_parser):
    records = [{"x": i % 5, "y": i % 7} | ({"promo": i} if i in late else {}) for i in range(4000)]
    path = write("\n".join(map(json.dumps, records)), "data.ndjson")
    (note,) = streamreg.fit(path, target="y").notes
    assert "'promo' is not used" in note
    if len(late) > 1:
        assert "promo" in coefficients(path, features=["x", "promo"])


def test_a_late_key_in_place_of_another_gets_a_note(write):
    lines = [json.dumps({"y": i % 7, "x" if i < 3500 else "z": i % 5}) for i in range(4000)]
    notes = streamreg.fit(write("\n".join(lines), "data.ndjson"), target="y").notes
    assert sum("'z' is not used" in note for note in notes) == 1

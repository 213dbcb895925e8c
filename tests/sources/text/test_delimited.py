import csv
import gzip
import io
import json
import pickle
import random
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

from streamreg.errors import DataError, UsageError
from streamreg.kernels.records import scan_records
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source

TIDY = "x,g,y\n1.5,a,10\n2.25,b,20\n-3,NA,30\n"
ROWS = [(1.5, "a", 10), (2.25, "b", 20), (-3, "NA", 30)]
NUMBERS = {"x": Kind.NUMBER, "y": Kind.NUMBER}

LAYOUTS = {
    "tidy": TIDY,
    "semicolons": TIDY.replace(",", ";"),
    "tabs": TIDY.replace(",", "\t"),
    "bars": TIDY.replace(",", "|"),
    "decimal comma": TIDY.replace(",", ";").replace(".", ","),
    "quoted decimal comma": 'x,g,y\n"1,5",a,10\n"2,25",b,20\n-3,NA,30\n',
    "byte order mark": "\ufeff" + TIDY,
    "CRLF": TIDY.replace("\n", "\r\n"),
    "CR": TIDY.replace("\n", "\r"),
    "CRCRLF": TIDY.replace("\n", "\r\r\n"),
    "no last line end": TIDY.strip(),
    "quoted": '"' + TIDY.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "spaces": ' x , g,y \n 1.5 , "a", 10\n2.25 ,b,20 \n-3,NA, 30\n',
    "titles": "Sales\nPrinted on,Monday\n\n" + TIDY,
    "padded titles": "Sales,,\n,,\n" + TIDY,
    "comment": "# first, second, third\n" + TIDY,
    "separator hint": "sep=;\n" + TIDY.replace(",", ";"),
    "empty rows": "\n" + TIDY.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": TIDY.replace("\n", ",,\n"),
    "trailing separators in rows": TIDY.replace("0\n", "0,\n"),
    "trailing separator in header": TIDY.replace("y\n", "y,\n"),
    "index": ",x,g,y\n0,1.5,a,10\n1,2.25,b,20\n2,-3,NA,30\n",
}


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_tidy_result(layout, kernel, read, write, request):
    if kernel:
        request.getfixturevalue("small_blocks")
    frame = read(write(LAYOUTS[layout]))
    assert frame.columns == ["x", "g", "y"]
    assert frame.rows() == ROWS


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2"])
@pytest.mark.parametrize("name", ["data.csv.gz", "data"])
def test_compression_is_told_from_the_bytes(codec, name, read, tmp_path):
    with pa.output_stream(tmp_path / name, compression=codec) as out:
        out.write(TIDY.encode())
    assert read(tmp_path / name).rows() == ROWS


@pytest.mark.parametrize("at", [20, 2000, -6])
def test_damaged_gzip(at, read, write):
    packed = bytearray(gzip.compress((TIDY + "".join(f"{n},a,2\n" for n in range(3000))).encode()))
    packed[at] ^= 0x55
    with pytest.raises(DataError, match="damaged"):
        read(write(bytes(packed), "data.csv.gz"))


def test_gzip_of_several_members_in_another_encoding(read, write):
    text = TIDY.encode("utf-16")
    packed = gzip.compress(text[:21]) + gzip.compress(text[21:])
    assert read(write(packed, "data.csv.gz"), encoding="utf-16").rows() == ROWS


def test_truncated_gzip(read, write):
    with pytest.raises(DataError, match="truncated"):
        read(write(gzip.compress((TIDY + "1,a,2\n" * 999).encode())[:-12], "data.csv.gz"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_setting(encoding, read, write):
    path = write(TIDY.replace(",a,", ",é,").encode(encoding))
    with pytest.raises(DataError, match="Set encoding"):
        read(path)
    assert read(path, encoding=encoding)["g"][0] == "é"
    with pytest.raises(UsageError, match="no encoding"):
        read(path, encoding="klingon")


def test_a_late_byte_that_is_not_utf8_is_placed(read, write, small_blocks):
    with pytest.raises(DataError, match=r"line 302: .*not UTF-8"):
        read(write(b"x,g\n" + b"1,a\n" * 300 + b"2,\xe9\n"))


def test_whole_numbers_then_a_fraction(read, write):
    frame = read(write("x,y\n" + "1,2\n" * 200_000 + "1.5,2\n"))
    assert frame["x"].sum() == 200_001.5


@pytest.mark.parametrize(("cell", "value"), [("7.5", 7.5), ("a", "a"), ("true", 1)])
def test_a_column_that_starts_empty(cell, value, read, write):
    frame = read(write("x,y\n" + "1000000000,\n" * 200_000 + f"2,{cell}\n"))
    assert frame["y"].drop_nulls().to_list() == [value]


def test_a_quoted_line_break_far_in(read, write, small_blocks):
    text = "x,g\n" + "1,a\n" * 500 + '2,"b\n3,c"\n' + "4,d\n" * 9
    assert read(write(text)).height == 510
    with pytest.raises(DataError, match="line 513,"):
        read(write(text + "oops,e\n"))


@pytest.mark.parametrize("before", [2, 3000])
def test_an_odd_cell_is_an_error_not_a_category(before, read, write, small_blocks):
    path = write("x,y\n" + "1,2\n" * before + "12 kg,2\n3,4\n")
    with pytest.raises(DataError, match=rf"data.csv, line {before + 2}, column 'x': '12 kg'"):
        read(path)
    assert read(path, na_values=["12 kg"])["x"].null_count() == 1


@pytest.mark.parametrize(
    ("text", "message", "remedy", "rows"),
    [
        ('x,y\n"1,234",1\n5,2\n', "line 2.*ambiguous", {"decimal": "."}, [(1234, 1), (5, 2)]),
        ("x;y\n1,234;1\n5;2\n", "line 2.*ambiguous", {"decimal": ","}, [(1.234, 1), (5, 2)]),
        ("x;y\n1,5;1,5\n1.234;2\n", "line 3.*ambiguous", {"decimal": ","}, [(1.5, 1.5), (1234, 2)]),
        ("x,y\n$12,1\n$5,2\n", "symbol", {"categorical": "x"}, [("$12", 1), ("$5", 2)]),
        (
            "g,y\na,1\nb,2\nTotal,3\n",
            "line 4.*totals",
            {"na_values": "Total"},
            [("a", 1), ("b", 2)],
        ),
        ("g,y\na,1\nTotal,3\n", "totals", {"where": "g <> 'Total'"}, [("a", 1), ("Total", 3)]),
        ("x,y\nkg,m\n1,2\n", "line 2.*units", {"na_values": ["kg", "m"]}, [(None, None), (1, 2)]),
        ("x,y\n1,2\n3,4\nNotes\n", "line 4.*1 field,", {"na_values": "Notes"}, [(1, 2), (3, 4)]),
        ("x:y\n1:2\n", "no column", {"separator": ":"}, [(1, 2)]),
    ],
)
def test_the_setting_that_a_refusal_names_settles_it(text, message, remedy, rows, read, write):
    with pytest.raises(DataError, match=message):
        read(write(text), NUMBERS if "separator" in remedy else None)
    assert read(write(text), **remedy).rows() == rows


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,a", "2 fields"),
        ("1,a,2,3", "4 fields"),
        ("1,a\n1,a,2,3", "2 fields"),
        ('1,"a,2', "never closed"),
        ('1,"a,2\n1,"b,2', "quote opens a cell"),
    ],
)
@pytest.mark.parametrize("before", [0, 300])
def test_broken_rows_are_refused_whichever_columns_are_read(
    row, message, before, read, write, small_blocks
):
    path = write("x,g,y\n" + "1,a,2\n" * before + row + "\n" + "1,a,2\n" * 5)
    with pytest.raises(DataError, match=f"line {before + 2}: .*{message}"):
        read(path, {"x": Kind.NUMBER})


def test_a_number_is_not_offered_for_na_values(read, write):
    with pytest.raises(DataError, match=r"set separator\. Otherwise, mend the row or remove it\.$"):
        read(write(TIDY + "4,b\n"))


def test_a_file_that_ends_in_the_middle_of_a_row(read, write):
    with pytest.raises(DataError, match=r"line 5: the row has 2 fields.*may be cut short"):
        read(write(TIDY + "4,b"))
    with pytest.raises(DataError, match=r"line 5: the row has 2 fields.*set separator"):
        read(write(TIDY + "4,b\n"))


@pytest.mark.parametrize("before", [0, 2])
def test_rows_longer_than_the_header_are_not_taken_for_it(before, read, write):
    with pytest.raises(DataError, match=f"line {before + 2}: the row has 3 fields"):
        read(write("x,y\n" + "1,2\n" * before + "1,2,3\n" * 9))


@pytest.mark.parametrize("first", ["a,,", "a,NA,NA", "\na,NA,NA"])
def test_a_first_row_without_numbers_is_not_the_header(first, read, write):
    frame = read(write(f"g,x,y\n{first}\nb,1,2\nc,3,\nd,4,\n"))
    assert (frame.columns, frame.height) == (["g", "x", "y"], 4)


@pytest.mark.parametrize("start", ["", "x,y\n1,2\n"])
def test_an_endless_line(start, read, write):
    with pytest.raises(DataError, match="longer than 16 MB"):
        read(write(gzip.compress(start.encode() + b"1" * 2**26, 1), "data.csv.gz"))


def test_totals_are_known_by_their_sums(read, write):
    text = "g,x,y\n" + "a,1,2.5\n" * 6
    with pytest.raises(DataError, match="line 8: the row holds the totals"):
        read(write(text + ",6,15\n"))
    assert read(write(text + ",6,15\n"), where="g IS NOT NULL").height == 7
    with pytest.raises(DataError, match="'Yhteensä' looks like a row of totals"):
        read(write(text + "Yhteensä,6,15\n"))
    assert read(write(text + "Yhteensä,6,15\n"), na_values="Yhteensä").height == 6
    assert read(write(text + "b,6,14\n")).height == 7


def test_a_title_above_a_header_of_years(read, write):
    assert read(write("Source,WDI\ng,2015,2016\na,1,2\n")).columns == ["g", "2015", "2016"]


def test_rows_of_empty_cells_count_when_asked(read, write):
    assert read(write("x,y\n1,2\n,\n\n3,4\n"), keep_empty=True)["x"].to_list() == [1, None, 3]
    assert read(write("x\n1\n\n3\n"), keep_empty=True)["x"].to_list() == [1, None, 3]


def test_raw_cells_are_untouched(read, write):
    frame = read(write("id,y\n007,1\nNA,2\n1.50 ,3\n"), {"id": Kind.RAW})
    assert frame["id"].to_list() == ["007", "NA", "1.50 "]


def test_a_label_that_looks_like_compression(read, write):
    assert read(write("g,y\nx^2,1\nb,2\n"))["g"].to_list() == ["x^2", "b"]


def test_a_repeated_name_matters_only_if_used(read, write):
    path = write("x,a,a,y\n1,2,3,4\n")
    assert read(path, NUMBERS).rows() == [(1, 4)]
    with pytest.raises(DataError, match="more than one column named 'a'"):
        read(path)


def test_day_order_is_settled_by_reading_on(read, write, small_blocks):
    text = "d,y\n" + "01/02/2024,1\n" * 200
    assert read(write(text + "13/02/2024,1\n"))["d"][0] == datetime(2024, 2, 1)
    assert read(write(text + "02/13/2024,1\n"))["d"][0] == datetime(2024, 1, 2)
    with pytest.raises(DataError, match=r"line 2.*date_format"):
        read(write(text))
    with pytest.raises(DataError, match="line 203"):
        read(write(text + "13/02/2024,1\n02/13/2024,1\n"))
    assert read(write(text), date_format="%m/%d/%Y")["d"][0] == datetime(2024, 1, 2)


def test_pieces_of_a_plain_file_pickle_without_their_text(read, write):
    path = write("x,y\n" + "1,2\n" * 50_000)
    source = open_source(path, Settings())
    (piece,) = source.pieces(Reading(tuple(NUMBERS.items())))
    assert len(pickle.dumps(piece)) < 2000
    assert read(path, pickled=True).sum().row(0) == (50_000, 100_000)


@pytest.mark.parametrize("seed", range(30))
def test_what_the_csv_module_writes_is_read_back(seed, read, write, small_blocks):
    rng = random.Random(seed)
    letters = rng.choice(["ab", 'ab,;"', 'ab"\n', 'aé ,"\r\n'])
    rows = [
        (rng.uniform(-9, 9), "g" + "".join(rng.choices(letters, k=rng.randrange(9))), row)
        for row in range(rng.randrange(1, 200))
    ]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting)
    writer.writerow(["x", "g", "y"])
    for row in rows:
        writer.writerows([row, []] if rng.random() < 0.02 else [row])
    frame = read(write(text.getvalue()), chunk_rows=rng.randrange(1, 50), pickled=seed % 2)
    assert frame.rows() == rows


def test_what_the_kernel_calls_tidy_the_csv_module_reads_alike():
    rng, accepted = random.Random(0), 0
    cells = ["1", "", " ", '"a,b"', '"\n"', '""""', "a" * 61, '"', 'a"', '"a" ', "\r", ",", "\n"]
    for _ in range(3000):
        pairs = (rng.choices(cells, [30] * 7 + [1] * 6, k=2) for _ in range(rng.randrange(1, 9)))
        text = "".join(",".join(pair) + rng.choice(["\n", "\r\n"]) for pair in pairs)
        size, count, feeds = scan_records(np.frombuffer(bytearray(text, "ascii"), "B"), 44, 2, 2)
        rows = list(csv.reader(io.StringIO(text[:size], newline=""), strict=True))
        assert (len(rows), text[:size].count("\n")) == (count, feeds)
        assert all(len(row) == 2 and "".join(row).strip() for row in rows)
        accepted += size == len(text)
    assert accepted > 500


def test_reference_files(read, reference):
    for name, case in json.loads((reference / "csv/expected.json").read_text()).items():
        names = [*case["features"], case["target"]]
        table = read(reference / "csv" / name).select(names).drop_nulls().to_numpy()
        design = np.column_stack([np.ones(len(table)), table[:, :-1]])
        assert len(table) == case["rows"]
        assert np.linalg.lstsq(design, table[:, -1])[0] == pytest.approx([*case["coef"].values()])


@pytest.mark.parametrize("seed", range(5))
def test_untidy_records_among_tidy_ones_keep_their_lines(seed, read, write, monkeypatch):
    monkeypatch.setattr("streamreg.sources.text.reader.BLOCK_BYTES", 50_000)
    rng, lines, expected = random.Random(seed), ["x,g"], []
    for n in range(20_000):
        label = rng.choices(["a", '5" pipe', "two\n\nlines", "é" * 700], [2000, 3, 3, 1])[0]
        lines += [""] * (rng.random() < 0.01 * seed)
        lines += [f'{n},"{label}"' if "\n" in label else f"{n},{label}"]
        expected.append((n, label))
    text = "\n".join(lines)
    assert read(write(text)).rows() == expected
    with pytest.raises(DataError, match=f"line {text.count(chr(10)) + 2}, column 'x'"):
        read(write(text + "\nodd,a\n"))


@pytest.mark.parametrize(("end", "lines"), [("\r\r\n", 2), ("\r\n\r\n", 2), ("\r", 1)])
def test_other_line_ends_across_blocks(end, lines, read, write, small_blocks):
    text = "".join(f"{row}{end}" for row in ["x,g", *(f"{n},a" for n in range(40_000))])
    assert read(write(text)).rows() == [(n, "a") for n in range(40_000)]
    with pytest.raises(DataError, match=f"line {40_001 * lines + 1}, column 'x'"):
        read(write(text + "odd,a"))

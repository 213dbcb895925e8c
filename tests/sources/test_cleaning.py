from datetime import datetime

import polars as pl
import pytest

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources import Kind
from streamreg.sources.cleaning import Notation, clean, infer_kind


def cleaned(cells, kind, **values):
    notation = Notation.of(Settings.parse(values), filter(None, cells))
    return clean(pl.Series("c", cells, pl.String), kind, notation, "row {}".format).to_list()


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " 2.5 ", "+3", "−4", "1E3", ".5", "\u00a07"], [1, 2.5, 3, -4, 1000, 0.5, 7]),
        (["1,5", "1,234", "1,5e2"], [1.5, 1.234, 150]),
        (["1,234.5", "1,234", "7"], [1234.5, 1234, 7]),
        (["1.234,5", "1.234", "1.234.567"], [1234.5, 1234, 1234567]),
        (["1 234,5", "1'234"], [1234.5, 1234]),
        (["NA", "n/a", "null", "?", "#N/A", "", " ", None, "1"], [None] * 8 + [1]),
    ],
)
def test_numbers(cells, numbers):
    assert cleaned(cells, Kind.NUMBER) == numbers


@pytest.mark.parametrize("cell", ["1,23,4", "12,34.5", "5%", "(5)", "0x10", "1 2", "true", "-"])
def test_what_is_not_a_number_is_refused(cell):
    with pytest.raises(DataError, match="row 1, column 'c'"):
        cleaned(["1.5", cell], Kind.NUMBER, decimal=".")


def test_a_sentinel_is_missing_however_it_is_spelled():
    assert cleaned(["-999", "-999.0", "1"], Kind.NUMBER, na_values="-999") == [None, None, 1]
    assert cleaned(["-999", "-999.0", "1"], Kind.CODE, na_values="-999") == [None, None, "1"]


def test_text_keeps_the_markers_but_not_na_values():
    assert cleaned(["NA", "?", "unknown"], Kind.TEXT, na_values="unknown") == ["NA", "?", None]


def test_booleans():
    assert cleaned(["TRUE", " false", "NA", "1"], Kind.BOOLEAN) == [1, 0, None, 1]


def test_codes_have_one_spelling():
    cells = ["1,0", "1,50", "01234", "NA", "9007199254740993", "A7"]
    assert cleaned(cells, Kind.CODE) == ["1", "1.5", "01234", None, "9007199254740993", "A7"]


DATES = (
    "2024-03-25|2024/3/25|25/03/2024|3/25/2024|25.03.2024|25-03-24|25 Mar 2024|25-MAR-24|25Mar2024|"
    "March 25, 2024|Mar 25 2024|Monday, March 25, 2024|2024-03-25T00:00:00Z|2024-03-25 00:00|"
    "2024-03-25T02:00:00.000+02:00|2024-03-24 19:00:00 -0500|2024-03-25 00:00:00 UTC|"
    "3/25/2024 12:00:00 AM|Mon, 25 Mar 2024 00:00:00 GMT"
)


@pytest.mark.parametrize("cell", DATES.split("|"))
def test_dates(cell):
    assert infer_kind([cell], Notation()) is Kind.DATE
    day = datetime(2024, 3, 25)
    assert cleaned([cell, "NA", "2024-03-25"], Kind.DATE) == [day, None, day]


def test_years_of_two_and_four_digits_mix():
    cells = ["2024-03-25", "25-03-2024", "25-03-24"]
    assert cleaned(cells, Kind.DATE) == [datetime(2024, 3, 25)] * 3


def test_date_format_makes_digits_a_date():
    assert infer_kind(["20240325"], Notation(date_format="%Y%m%d")) is Kind.DATE
    assert cleaned(["20240325"], Kind.DATE, date_format="%Y%m%d") == [datetime(2024, 3, 25)]


@pytest.mark.parametrize("cell", ["2024-02-30", "soon", "45000"])
def test_what_is_not_a_date_is_refused(cell):
    with pytest.raises(DataError, match=f"row 1, column 'c': '{cell}' is not a date"):
        cleaned(["2024-03-25", cell], Kind.DATE)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2", "oops"], Kind.NUMBER),
        (["1", "2", *["missing"] * 9], Kind.NUMBER),
        (["a", "b", "3"], Kind.TEXT),
        (["9E", "4WD", "12A"], Kind.TEXT),
        (["True", "false"], Kind.BOOLEAN),
        (["NA", ""], None),
    ],
)
def test_most_cells_decide_the_kind(cells, kind):
    assert infer_kind(cells, Notation()) is kind


def test_one_label_makes_a_categorical_column_text():
    assert infer_kind(["1", "2", "3+"], Notation(), categorical=True) is Kind.TEXT


@pytest.mark.parametrize("cell", ["2024-03", "2024/03", "Mar 2024", "March-2024"])
def test_a_month_is_its_first_day(cell):
    assert infer_kind([cell], Notation()) is Kind.DATE
    days = [datetime(2024, 3, 1), datetime(2024, 3, 25)]
    assert cleaned([cell, "2024-03-25"], Kind.DATE) == days


def test_the_first_year_of_two_digit_years():
    def years(cells, **values):
        return [day.year for day in cleaned(cells, Kind.DATE, **values)]

    assert years(["1/13/70", "1/13/99", "1/13/00", "1/13/39"]) == [1970, 1999, 2000, 2039]
    cells = ["1/13/24", "1/13/25", "1/13/70"]
    assert years(cells, date_format="%m/%d/%y[1925]") == [2024, 1925, 1970]
    assert years(cells, date_format="%m/%d/%y[2000]") == [2024, 2025, 2070]


def test_fractions_of_a_second_of_any_length_share_a_column():
    fractions = ["", ".5", ".25", ".125", ".1234", ".123456", ".123456789"]
    for first in range(len(fractions)):
        own = fractions[first:] + fractions[:first]
        cells = pl.Series([f"2024-01-02 03:04:05{fraction}" for fraction in own])
        found = clean(cells, Kind.DATE, Notation(), str).dt.microsecond()
        assert found.to_list() == [int(fraction[1:7].ljust(6, "0")) for fraction in own]


def test_full_width_digits_are_digits_but_superscripts_are_not():
    cells = pl.Series(["\uff13\uff15\uff0e\uff17", "\uff0d\uff12", "1"])
    assert clean(cells, Kind.NUMBER, Notation(), str).to_list() == [35.7, -2, 1]
    with pytest.raises(DataError, match="is not a number"):
        clean(pl.Series(["10²"]), Kind.NUMBER, Notation(), str)

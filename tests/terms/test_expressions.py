import pickle
import random
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamreg
from streamreg import DataError, UsageError
from streamreg.sources import Kind
from streamreg.sources.values import as_operand
from streamreg.terms.expressions import Expression

KINDS = dict.fromkeys("xzn", Kind.NUMBER) | dict.fromkeys("sr", Kind.TEXT)
KINDS |= {"b": Kind.BOOLEAN, "t": Kind.DATE}


def random_table(rows=40):
    draw = random.Random(0)
    start = datetime(2024, 3, 30, tzinfo=UTC)
    cells = {
        "x": lambda: draw.gauss(0, 10),
        "z": lambda: draw.choice([-2.5, -1.0, 0.0, 0.3, 0.5, 2.0, 3.0, 49.0, 98.0, 147.0]),
        "n": lambda: float(draw.randint(-3, 6)),
        "s": lambda: draw.choice(["a", "abc", "a-b-c", "héé-b", "A.b%", "b a"]),
        "r": lambda: draw.choice(["a", "-", "b", "é", "a%", "_b%"]),
        "b": lambda: draw.random() < 0.5,
        "t": lambda: start + timedelta(hours=draw.choice([1, 999]) * draw.uniform(-70, 70)),
    }
    return pl.DataFrame(
        {
            name: [cell() if draw.random() < 0.85 else None for _ in range(rows)]
            for name, cell in cells.items()
        }
    )


TABLE = random_table()


def run(sql, table=TABLE):
    expression = Expression(sql, table.columns, KINDS.get)
    return evaluate(expression, table)


def evaluate(expression, table):
    operands = {name: as_operand(table[name], KINDS[name]) for name in expression.columns}
    return expression.evaluate(operands, table.height)


def run_at_every_length(sql, table=TABLE, slices=6):
    """The result, which must be the same to the last bit for a row alone, or one of two."""
    expression = Expression(sql, table.columns, KINDS.get)
    whole = evaluate(expression, table)
    for length in (1, 2):
        for start in range(min(slices, table.height)):
            part = evaluate(expression, table.slice(start, length))
            assert part.equals(whole.slice(start, length), check_dtypes=True), (sql, start, length)
    return whole


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("data", TABLE.to_arrow())
        yield lambda sql: connection.sql(f"SELECT {sql} FROM data").pl().to_series()


def nullable(function):
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


OPERATIONS = [
    ("({} + {})", np.add),
    ("({} - {})", np.subtract),
    ("({} * {})", np.multiply),
    ("({} / {})", np.divide),
    ("({} / {})", np.divide),
    ("(- {})", np.negative),
    ("floor({})", np.floor),
    ("ceil({})", np.ceil),
    ("trunc({})", np.trunc),
    ("sqrt(abs({}))", lambda a: np.sqrt(np.abs(a))),
    ("pow({}, 2)", np.square),
    ("pow({}, {})", nullable(np.float_power)),
    ("mod(least({}, 1e9), 7)", lambda a: np.fmod(np.fmin(a, 1e9), 7)),
    ("greatest({}, {})", np.fmax),
    ("coalesce({}, {})", lambda a, b: np.where(np.isnan(a), b, a)),
    ("CASE WHEN {} <= {} THEN 1 ELSE .5 END", lambda a, b: np.where(a <= b, 1, 0.5)),
]
LITERALS = ["1", "2", "3", "10", "31", "49", "86400.0", ".5", "0.3", "1e-3", "2147483647"]


def random_arithmetic(draw, depth):
    """Our SQL, DuckDB's with every number a DOUBLE and NaN as null, and numpy's values."""
    if depth and draw.random() < 0.85:
        sql, function = draw.choice(OPERATIONS)
        parts = [random_arithmetic(draw, depth - 1) for _ in range(sql.count("{}"))]
        ours, others, values = zip(*parts, strict=True)
        with np.errstate(all="ignore"):
            values = function(*values)
        theirs = f"nullif(({sql.format(*others)})::DOUBLE, 'nan'::DOUBLE)"
        return sql.format(*ours), theirs, values
    leaves = {name: pl.col(name) for name in "xznb"} | {
        "length(s)": pl.col("s").str.len_chars(),
        "extract(year from t)": pl.col("t").dt.year(),
        "extract(hour from t)": pl.col("t").dt.hour(),
        "CAST(n AS TINYINT)": pl.col("n"),
    }
    sql = draw.choice(draw.choice([LITERALS, list(leaves)]))
    column = leaves[sql] if sql in leaves else pl.lit(float(sql))
    return sql, f"{sql}::DOUBLE", TABLE.with_columns(v=column.cast(pl.Float64))["v"].to_numpy()


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_is_that_of_numpy_and_duckdb(seed, duck):
    draw = random.Random(seed)
    for _ in range(50):
        sql, theirs, expected = random_arithmetic(draw, 3)
        found = run_at_every_length(sql, slices=3).cast(pl.Float64).to_numpy()
        assert_array_equal(found, expected, err_msg=sql)
        assert_allclose(found, duck(theirs).to_numpy(), rtol=1e-14, err_msg=sql)


# `k` is `n`, which DuckDB must be given as an integer.
AS_IN_DUCKDB = """
    round(z); round(x, 2); round(x * 10, -1); round(x, k); trunc(x, 1); x % 3; mod(x, -2); sign(z)
    log(abs(x)); log(2, abs(x)); ln(abs(x)); log2(abs(x)); exp(z); cbrt(x); atan2(x, z); pi() * x
    sin(x); cos(x); tan(x); cot(x); atan(x); asin(x / 99); acos(x / 99); degrees(x); radians(x)
    CAST(x AS INT); z::BIGINT; CAST(x AS DECIMAL(9, 2)); x::REAL; z::BOOLEAN; b::INT; k & 3; k | 4
    1 - 2 - x * -z / 4 + 2; NOT b OR x > 0 AND z < 1; (x > 0) = b; x + 1 BETWEEN z AND 9 AND b
    x NOT BETWEEN 0 AND z; z IN (2, 3); z NOT IN (2, NULL); z IN (n, 49); s NOT IN ('a', 'abc')
    z <> n; z IS DISTINCT FROM n; z IS NOT DISTINCT FROM n; b IS NOT TRUE; b IS FALSE; s IS NULL
    least(x, z, NULL); greatest(s, r); nullif(z, 2); ifnull(s, r); if(b, x, 1); pow(x, 0); s < r
    CASE n WHEN 1 THEN 'one' WHEN z THEN s END; CASE WHEN b THEN NULL WHEN x > 0 THEN 2 ELSE z END
    s || r || k; concat(s, k, b); concat_ws(r, s, 'x', s); CAST(k AS TEXT); upper(s); reverse(s)
    left(s, k); right(s, k); left('abc', k); substr(s, 2); substr(s, 0, 3); substr(s, 2, abs(k))
    substring(s FROM 2 FOR 2); strpos(s, r); position('b' IN s); strpos('a-b', r); strpos(s, '')
    split_part(s, '-', k); split_part(s, r, 2); replace(s, r, '$0'); replace(s, '', r)
    replace(s, 'b', r); lpad(s, k, 'xy'); rpad(s, 4, '0'); trim(s, 'ac'); ltrim(s, 'a')
    trim(TRAILING 'c' FROM s); trim(' ' || s); starts_with(s, r); ends_with(s, r); trim(s, r)
    s LIKE r; s LIKE 'a._'; s NOT ILIKE 'A_B%'; s ~ '^a.*c$'; TRY_CAST(r AS DOUBLE)
    t > '2024-03-30'; t <= '2024-03-30 12:00+02:00'; t::DATE = DATE '2024-03-30'; t::DATE + k
    t::TIMESTAMP::TIME >= '12:00'; t + INTERVAL '1 month'; t - INTERVAL '1 year 2 days'
    t + INTERVAL 90 MINUTE; t + (t - TIMESTAMPTZ '2024-01-01') * 0
    t - k * INTERVAL '1' DAY; t - TIMESTAMPTZ '2024-01-01' > INTERVAL '89 days'; t::DATE::TEXT
    strftime(t, '%Y-%j %H:%M:%S.%f'); t AT TIME ZONE 'Europe/Rome'; t AT TIME ZONE 'Asia/Kolkata'
    t::TIMESTAMP AT TIME ZONE 'Europe/Rome'; TIMESTAMP '2024-03-31 02:30' AT TIME ZONE 'Europe/Rome'
    TIMESTAMP '2024-10-27 02:30' AT TIME ZONE 'Europe/Rome'; date_part('hours', t)
""".strip().splitlines()
FIELDS = "century decade year isoyear quarter month week day doy dow isodow minute second epoch"
AS_IN_DUCKDB += [f"extract({field} FROM t)" for field in [*FIELDS.split(), "microseconds"]]


@pytest.mark.parametrize("sql", [sql.strip() for line in AS_IN_DUCKDB for sql in line.split(";")])
def test_functions_are_those_of_duckdb(sql, duck):
    sql = re.sub(r"\bk\b", "n::INT", sql)
    found, expected = run_at_every_length(sql, slices=12), duck(sql)
    if found.dtype == pl.Float64:
        assert_allclose(found, expected.cast(pl.Float64), rtol=1e-14)
    else:
        assert found.to_list() == expected.cast(found.dtype).to_list()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("pow(10, 10)", 1e10),
        ("pow(2, 31)", 2.0**31),
        ("pow(2, -1)", 0.5),
        ("1 / 86400.0", 1 / 86400),
        ("2147483647 + 1", 2.0**31),
        ("length('a') - 2", -1),
        ("round(0.49999999999999994)", 0),
        ("-7 // 2", -3),
        ("extract(ms FROM TIME '10:00:01.0025')", 1002.5),
        ("ln(-1) IS NULL AND 0 / 0 IS NULL AND mod(1, 0) IS NULL", True),
        ("substr('abcd', -1, 4)", "ab"),
        ("'z' || 70 / 10", "z7"),
        (
            "strptime('03/04/2024 5:06:07.5', '%d/%m/%Y %H:%M:%S.%f')",
            datetime(2024, 4, 3, 5, 6, 7, 500000),
        ),
        ("(TIMESTAMP '2024-01-01 00:00:01' - DATE '2024-01-01') / 86400", 1 / 86400),
        ("+".join("1" * 3000), 3000),
    ],
    ids=lambda value: str(value)[:40],
)
def test_values(sql, expected):
    assert run(sql).to_list() == [expected] * TABLE.height


@pytest.mark.parametrize("chunk_rows", [1, 2, 1000])
def test_fits_have_exact_arithmetic(chunk_rows):
    x = np.array([3.0, 49, 98, 147])
    derive = {"x / pow(10, 10)": x / 1e10, "x * (1 / 86400.0)": x / 86400, "floor(x / 49)": x // 49}
    for sql, d in derive.items():
        options = {"derive": {"d": sql}, "where": "x < pow(2, 31)", "chunk_rows": chunk_rows}
        model = streamreg.fit({"x": x, "y": 2 * d}, target="y", features="d", **options)
        assert (model.rows, model.coef["d"]) == (4, pytest.approx(2, rel=1e-12))
    assert len(model.predict({"x": x}, where="x / 10 <= 0.3", chunk_rows=chunk_rows)) == 1


def test_a_local_hour(tmp_path):
    rows = ["2024-01-15T08:00:00+01:00,8", "2024-01-16T09:00:00+01:00,9", "2024-07-17T09:00:00Z,11"]
    (tmp_path / "data.csv").write_text("\n".join(["ts,y", *rows]))
    for zones in ("'Europe/Rome'", "'UTC' AT TIME ZONE 'Europe/Rome'"):
        derive = {"h": f"extract(hour from ts AT TIME ZONE {zones})"}
        model = streamreg.fit(tmp_path / "data.csv", target="y", features="h", derive=derive)
        assert model.coef == pytest.approx({"(intercept)": 0, "h": 1})


def test_text_is_a_date_only_with_the_year_first():
    cells = {
        "25/03/2024": None,
        "03/04/2024": None,
        "2024-03-04": datetime(2024, 3, 4),
        "03-04-24": None,
        "2024/3/4 5:06": datetime(2024, 3, 4, 5, 6),
        "2024-03-04T10:00:00.25+01:00": datetime(2024, 3, 4, 9, 0, 0, 250_000),
        "2024-02-30": None,
    }
    table = pl.DataFrame({"s": list(cells)})
    assert run_at_every_length("TRY_CAST(s AS TIMESTAMP)", table).to_list() == [*cells.values()]
    dates = [moment and date(2024, 3, 4) for moment in cells.values()]
    assert run_at_every_length("TRY_CAST(s AS DATE)", table).to_list() == dates
    for sql in ("CAST(s AS DATE)", "s > DATE '2024-01-01'"):
        with pytest.raises(DataError, match=r"'25/03/2024' is not a date.*strptime"):
            run(sql, table)
    with pytest.raises(DataError, match="'2024-03-04' is not in the format"):
        run("strptime(s, '%d/%m/%Y')", table)


@pytest.mark.parametrize(
    "sql",
    [
        "CASE WHEN s <> 'none' THEN s::DOUBLE ELSE 0 END",
        "CASE s WHEN 'none' THEN 0 ELSE s::DOUBLE END",
        "if(s = 'none', 0, s::DOUBLE)",
        "coalesce(CASE WHEN s = 'none' THEN 0 END, s::DOUBLE)",
        "s <> 'none' AND s::DOUBLE = 1",
        "NOT (s = 'none' OR s <> 1)",
    ],
)
def test_a_cast_fails_only_for_rows_that_reach_it(sql):
    assert run_at_every_length(sql, pl.DataFrame({"s": ["none", "1"]})).to_list() == [0, 1]
    with pytest.raises(DataError, match="'other' is not a number"):
        run(sql, pl.DataFrame({"s": ["none", "other"]}))


def test_long_identifiers_are_not_confused():
    table = pl.DataFrame({"x": [1e30, 1.0], "z": [1.0, 1.0]})
    for sql in ("x % 2", "x = 1e30", "x IN (1e30, 2)", "CAST(x AS BIGINT) || ''"):
        with pytest.raises(DataError, match="every digit of 'x'"):
            run(sql, table)
    assert run("x <> 0 AND z % 2 = 1", table).all()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("t > '03/04/2024'", "not a timestamp.*strptime"),
        ("t > DATE '03/04/2024'", "not a date"),
        ("t - DATE '2024-01-01' > 30", "INTERVAL '30 days'"),
        ("t + 1", r"\+ takes"),
        ("t AT TIME ZONE 'Rome/Europe'", "Rome/Europe"),
        ("t AT TIME ZONE '+05:00'", "name a zone"),
        ("strftime(t, s)", "single quotes"),
        ("INTERVAL '1 month'", "no fixed length"),
        ("t + INTERVAL '1 fortnight'", "not an interval"),
        ("extract(season from t)", "not a part of a date"),
        ("x::money", "no type 'money'"),
        ("x ^ 2", r"pow\(x, 2\)"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("nullif(x)", "number of arguments"),
        ("'open", "stray '"),
        ("(" * 5000 + "x" + ")" * 5000, "too many levels"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named_before_any_row_is_read(sql, message):
    with pytest.raises(UsageError, match=message):
        Expression(sql, TABLE.columns, KINDS.get)


def test_random_tokens_give_a_result_or_a_clear_error():
    words = "x s t b 1 'a' NULL ( ) , + - * || = < AND NOT IS IN :: date text CASE WHEN THEN END"
    draw, results = random.Random(0), 0
    words += " round( left( coalesce( greatest( concat( trim( ) ) extract( cast( AS FROM INTERVAL"
    for _ in range(5000):
        with suppress(UsageError, DataError):
            results += len(run(" ".join(draw.choices(words.split(), k=draw.randint(1, 5))))) == 40
    assert results > 150


def test_an_expression_can_be_sent_to_a_worker():
    expression = Expression("X + length(s)", TABLE.columns, KINDS.get)
    assert evaluate(pickle.loads(pickle.dumps(expression)), TABLE).equals(run("x + length(s)"))

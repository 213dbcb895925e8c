"""Each expression must have the same values in a database as in streamreg."""

import math
import random
import re
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from numpy.testing import assert_allclose

from streamreg import UsageError
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects import Dialect, dialect_named
from streamreg.model.sql.translator import Translator
from streamreg.settings import Settings
from streamreg.sources import Kind
from streamreg.sources.values import as_operand
from streamreg.terms.expressions import Expression
from streamreg.terms.expressions.functions import CASTS, FUNCTIONS, GENERIC
from streamreg.terms.recipe import Recipe

KINDS = dict.fromkeys(["x", "z", "n", "big"], Kind.NUMBER) | {"b": Kind.BOOLEAN}
KINDS |= dict.fromkeys(["s", "r", "number", "stamp"], Kind.TEXT) | dict.fromkeys("tud", Kind.DATE)


def random_table(rows=120):
    draw = random.Random(0)

    def moment():
        start = draw.choice([datetime(2024, 3, 31), datetime(2021, 1, 1), datetime(1969, 12, 31)])
        return start + timedelta(hours=draw.choice([0.05, 1, 999]) * draw.uniform(-70, 70))

    cells = {
        "x": lambda: draw.gauss(0, 10),
        "z": [-2.5, -1.0, 0.0, 0.5, 1.5, 2.0, 3.0, 1000.0, -800.0, 2.0**29, math.nan, math.inf],
        "n": lambda: draw.randint(-3, 6),
        "big": [2**31 - 1, -(2**31), 7],
        "s": ["a", "abc", "a-b-c", "héé-b", "A.b%", " b\u00a0a\t", "", "a\\b", "it's", "B", "[a]*"],
        "r": ["a", "-", "b", "é", "a%", "_b%", "a\\b", "[a]*", "A%"],
        "number": ["1", " 2.50", "-1e3", "abc", "1x", ".5", "yes", "0", "F"],
        "stamp": ["2024-03-04", "2024/3/4 5:06", "2024-03-04T23:30:00.25-01:00", "03/04/2024"],
        "b": [True, False],
        "t": lambda: moment().replace(tzinfo=UTC),
        "u": moment,
        "d": lambda: date(2020, 12, 25) + timedelta(days=draw.randint(0, 70)),
    }

    def cell(source):
        if draw.random() < 0.1:
            return None
        return source() if callable(source) else draw.choice(source)

    table = pl.DataFrame({name: [cell(each) for _ in range(rows)] for name, each in cells.items()})
    return table.cast({"n": pl.Int32, "big": pl.Int32})


TABLE = random_table()


def listed(text):
    return [sql.strip() for line in text.strip().splitlines() for sql in line.split(";")]


EVERYWHERE = listed("""
    x; z; n / 2; 7 / n; n / n; big * big + big; x / z; z - z; -z; +x; 1 - (2 - x) - -z; z / 0
    n // 2; x % 3; n % -2; x % n; round(z); round(x); round(x, 2); round(x * 10, -1); round(x, n)
    trunc(x); trunc(x, 1); ceil(x); floor(z); sign(z) / 2; abs(z); x::INT; z::BIGINT
    x::DECIMAL(9, 2); sqrt(z); cbrt(z); exp(z); exp(-z); ln(z); log(z); floor(log(z))
    floor(log2(z)); log(2, z); log1p(z); log1p(x / 1e9); pow(z, 2); pow(z, 3); pow(z, 0); pow(x, n)
    pow(n, z); pow(z, -1); pow(x, 0.5); sin(z); cos(x); tan(x); cot(z); asin(z); acos(z); atan(z)
    atan2(x, z); pi() * x; sind(x); cosd(x); tand(x); cotd(x); asind(z); acosd(z); atand(x)
    atan2d(x, n); degrees(x); radians(x); n & 3; x | 4; n XOR 5; z::BOOLEAN; b::INT / 2; b + b
    least(1 / n, 10); z > 1; coalesce(ln(n), 0); coalesce(z - z, 7); (z * 0) IS NULL; z = z
    greatest(x, z, NULL); least(z, n); NOT b OR x > 0 AND z < 1; (x > 0) = b; b XOR n >= 2
    x BETWEEN z AND 9; z IN (2, 3); z <= n; z NOT IN (2, NULL); s IN ('a', 'it''s', 'a\\b', 'b a')
    z IS DISTINCT FROM n; b IS NOT TRUE; s IS NULL; greatest(s, r); s < r; nullif(z, 2)
    ifnull(s, r); if(b, x, 1); if(b, NULL, NULL) + x; CASE n WHEN 1 THEN 'one' WHEN z THEN s END
    CASE WHEN b THEN 1 WHEN x > 0 THEN 2 ELSE 0 END / 3; s || r || n; concat(s, n, b)
    concat_ws(r, s, 'x', s); 'z' || n / 4; upper(number); lower(number); left(s, n); right(s, n)
    substr(s, n); substr(s, n, 3); substr(s, 2, n); strpos(s, r) / 2; length(s) / 2
    replace(s, r, '$0'); replace(s, '', r); trim(s, 'ac'); ltrim(s, 'a'); rtrim(s, r)
    length(trim(' ' || s || ' ')); length(ltrim(' ' || s)); length(rtrim(s || ' '))
    starts_with(s, r); ends_with(s, r); s LIKE r; s LIKE 'a%'; s ILIKE 'A_B%'
    TRY_CAST(number AS DOUBLE); TRY_CAST(number AS BOOLEAN)
    CASE WHEN number = '1' THEN number::DOUBLE END; t; u; d; t > '2024-03-30'
    u <= '2024-03-30 12:00+02:00'; t::DATE; t::DATE + n; d::DATE - 1; t::TIME; t::TIME >= '12:00'
    extract(time from u); t + INTERVAL 90 MINUTE; INTERVAL '1 day' + u; t - n * INTERVAL '1' DAY
    t - u; (t - d) / 86400; t - u > INTERVAL '89 days'; t::DATE::TEXT; extract(epoch from t - u)
    strftime(t, '%Y-%m ''%d'' %j %T %%'); t::TIME::TEXT; t::DATE < d; u::TIMESTAMP::DATE
    u::TIMESTAMP::TIME; t::DATE::TIMESTAMPTZ; u::TIMESTAMP::TIMESTAMPTZ; extract(hour from t::TIME)
    extract(dow from t::DATE); 1 + 2; 'constant'; DATE '2024-01-01'; NULL
""")
FIELDS = "millennium century decade year isoyear quarter month week day doy dow isodow hour minute"
EVERYWHERE += [
    f"extract({field} FROM t)" for field in [*FIELDS.split(), "sec", "ms", "ns", "epoch"]
]
EVERYWHERE += [" + ".join(["x", "n"] * 200), " OR ".join(f"n = {2 * n}" for n in range(120))]
NOT_IN_SQLITE = listed(r"""
    x::REAL; reverse(s); split_part(s, '-', n); lpad(s, n, 'xy'); rpad(s, 4, '0'); lpad(s, 5) || '|'
    s ~ '^a.*c$'; number ~* '^[a-f]|\d\.'; '|' || rpad(s, 5) || '|'; t + INTERVAL '1 month'; u::TEXT
    t - INTERVAL '1 year 2 days'; d + INTERVAL '-2 months'; t AT TIME ZONE 'Europe/Rome'
    u::TIMESTAMP AT TIME ZONE 'Europe/Rome'; strftime(t, '%a %A %b %B %y %I %p %f')
    TRY_CAST(stamp AS TIMESTAMP); TRY_CAST(stamp AS TIMESTAMPTZ); TRY_CAST(stamp AS DATE)
    (t::TIME::TEXT)::TIME; u::TIMESTAMP::TEXT
""")
ONLY_IN_DUCKDB = ["strptime(strftime(d, '%d/%m/%Y'), '%d/%m/%Y')", r"s ~ '\ba\b'"]
NOWHERE = ["initcap(s)", "regexp_like(s, 'a', 'x')"]


def exported(sql, dialect):
    recipe = Recipe(target="y", terms=(), kinds=KINDS, derive={"v": sql})
    translator = Translator(dialect)
    return translator.without_nan(SqlColumns(recipe, Settings(), translator).operand("v")).text


def assert_same_values(sql, database, dialect=None):
    expression = Expression(sql, KINDS, KINDS.get)
    operands = {name: as_operand(TABLE[name], KINDS[name]) for name in expression.columns}
    expected = as_operand(expression.evaluate(operands, TABLE.height), expression.kind)
    found = database.select(exported(sql, dialect or dialect_named(database.dialect)))
    if expression.kind is Kind.NUMBER:
        assert [each is None for each in found] == expected.is_null().to_list(), sql
        assert_allclose(pl.Series(found, dtype=pl.Float64), expected, rtol=1e-12, err_msg=sql)
    else:
        expected = expected.dt.epoch("us") if expression.kind is Kind.DATE else expected
        assert found == expected.to_list(), sql


@pytest.fixture(scope="module")
def loaded(database):
    database.load(TABLE)
    return database


@pytest.mark.parametrize(
    "sql", EVERYWHERE + NOT_IN_SQLITE + ONLY_IN_DUCKDB + NOWHERE, ids=lambda sql: sql[:40]
)
def test_a_function_has_the_same_values_or_is_refused(sql, loaded):
    refused = {"duckdb": [], "postgres": ONLY_IN_DUCKDB, "sqlite": NOT_IN_SQLITE + ONLY_IN_DUCKDB}
    if sql in refused[loaded.dialect] + NOWHERE:
        with pytest.raises(UsageError, match=f"{loaded.dialect} cannot give the same values"):
            exported(sql, dialect_named(loaded.dialect))
    else:
        assert_same_values(sql, loaded)


def test_those_cases_cover_every_function():
    cases = EVERYWHERE + NOT_IN_SQLITE + ONLY_IN_DUCKDB + NOWHERE
    used = {step.name for sql in cases for step in Expression(sql, KINDS, KINDS.get).steps}
    functions = [*CASTS.values(), *(each for named in FUNCTIONS.values() for each in named)]
    assert {*GENERIC, *(each.name for each in functions)} <= used


def test_the_templates_for_warehouses(duckdb_in_utc):
    """No warehouse can run here, so sqlglot writes them for DuckDB instead."""
    duckdb_in_utc.load(TABLE)
    dialect = Dialect("duckdb")
    for sql in EVERYWHERE:
        if not re.search(r"LIKE|strftime|::TEXT|doy|week|round\(x, n", sql):  # Which are refused.
            assert_same_values(sql, duckdb_in_utc, dialect)


def random_arithmetic(draw, depth):
    if not depth or draw.random() < 0.1:
        return draw.choice(["x", "z", "n", "n", "b::INT", "0", "2", "0.3", "length(s)"])
    form = draw.choice(
        listed("""
            ({} + {}); ({} - {}); ({} * {}); ({} / abs({})); ln({}); sqrt({}); exp(least({}, 9))
            pow({}, 2); greatest({}, {}); coalesce({}, {}); if({} < {}, 1, 0.5); sign({}); atan({})
        """)
    )
    return form.format(*(random_arithmetic(draw, depth - 1) for _ in range(form.count("{}"))))


def test_random_arithmetic_has_the_same_infinities_and_nulls(loaded):
    draw = random.Random(0)
    for _ in range(60):
        assert_same_values(random_arithmetic(draw, 3), loaded)


def test_sql_that_would_grow_without_bound_is_refused():
    with pytest.raises(UsageError, match="so many functions within each other"):
        exported("ln(" * 30 + "x" + ")" * 30, dialect_named("postgres"))

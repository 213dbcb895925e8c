"""A polars LazyFrame, run again for each pass with only the columns that the pass needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import polars as pl
import polars.selectors as cs

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import Piece, Reading, Source
from streamreg.sources.files.copies import open_tables
from streamreg.sources.tables import NAME, MemorySource, Table, digest_of
from streamreg.sources.typed import Cutter, Loaded, piece_rows

# The steps of a plan, and of its expressions, that give the same rows in the same order each time.
_STEADY_STEPS = {"Scan", "DataFrameScan", "Select", "SimpleProjection", "HStack", "Filter"}
_STEADY_STEPS |= {"Slice", "Cache", "Union", "HConcat", "MapFunction"}
_STEADY_EXPRESSIONS = {"Column", "Literal", "Alias", "BinaryExpr", "Cast", "Ternary", "Function"}
_STEADY_FAMILIES = {"BooleanFunction", "StringFunction", "StructFunction", "TemporalFunction"}
_STEADY_FUNCTIONS = {
    *("abs", "negate", "sign", "ceil", "floor", "round", "clip", "pow", "sqrt", "cbrt"),
    *("exp", "log", "log1p", "sin", "cos", "tan", "fill_null", "coalesce", "shift"),
    *("min_horizontal", "max_horizontal", "sum_horizontal", "fused", "replace"),
}


def open_lazy(frame: pl.LazyFrame, settings: Settings) -> Source:
    """A query that may give other rows when it is run again is run once, and copied."""
    with _query_errors():
        if _plan_passes(_is_steady, frame):
            return LazySource(frame, settings)
        # The holdout and the folds are drawn by a row's position, which must then be repeatable.
        if (settings.holdout or settings.penalized) and _plan_passes(_is_unordered, frame):
            frame = frame.sort(~(cs.nested() | cs.object()))
        return open_tables(_run(frame, 2**16), settings)


def _plan_passes(test: Callable[[Any], bool], frame: pl.LazyFrame) -> bool:
    """Whether the query's plan passes a test. One with a Python function is opaque, and fails."""
    try:
        # With more optimizing, a union becomes one scan, which hides that it has no order.
        return test(frame._ldf.with_optimizations(pl.QueryOptFlags._eager()._pyoptflags).visit())
    except (NotImplementedError, AttributeError):
        return False


def _inputs(plan: Any) -> Iterator[Any]:
    """The plan is a cursor, which this moves to each input of its current step."""
    for node in plan.get_inputs():
        plan.set_node(node)
        yield plan


def _is_steady(plan: Any) -> bool:
    step = plan.view_current_node()
    return (
        type(step).__name__ in _STEADY_STEPS
        and getattr(step, "maintain_order", True)
        and all(_is_steady_expression(plan, each.node) for each in plan.get_exprs())
        and all(map(_is_steady, _inputs(plan)))
    )


def _is_steady_expression(plan: Any, node: int) -> bool:
    expression = plan.view_expression(node)
    for function in getattr(expression, "function_data", ())[:1]:
        if type(function).__name__ not in _STEADY_FAMILIES and function not in _STEADY_FUNCTIONS:
            return False
    links = ("expr", "left", "right", "predicate", "truthy", "falsy")
    parts = [getattr(expression, link) for link in links if hasattr(expression, link)]
    return type(expression).__name__ in _STEADY_EXPRESSIONS and all(
        _is_steady_expression(plan, part) for part in [*parts, *getattr(expression, "input", ())]
    )


def _is_unordered(plan: Any) -> bool:
    """Whether the query leaves the order of its rows to chance."""
    with suppress(NotImplementedError):
        step = plan.view_current_node()
        match type(step).__name__:
            case "Sort":
                return False
            case "Union" | "GroupBy" if not step.maintain_order:
                return True
            case "Join" if step.options[-1] == "none":
                return True
            case "Distinct" if not step.options[2]:
                return True
    return any(map(_is_unordered, _inputs(plan)))


@contextmanager
def _query_errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"The LazyFrame's query failed: {reason}") from error


def _run(frame: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    with _query_errors():
        yield from frame.collect_batches(chunk_size=rows, maintain_order=True)


class LazySource(MemorySource):
    """Its columns are those of an empty table, and its rows come from running the query."""

    def __init__(self, frame: pl.LazyFrame, settings: Settings) -> None:
        self._frame = frame
        self._empty = Table(pl.DataFrame(schema=frame.collect_schema()))
        super().__init__([self._empty], settings)

    @property
    def estimated_rows(self) -> int:
        return self._rows

    @cached_property
    def _rows(self) -> int:
        with _query_errors():
            return int(self._frame.select(pl.len()).collect(engine="streaming").item())

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        positions = self._empty.header.positions(reading)
        wanted = [pl.nth(position).alias(name) for name, position in positions.items()]
        cutter, first_row = Cutter(reading, self._notation, NAME), 0
        for frame in _run(self._frame.select(wanted or pl.first()), piece_rows(reading) // 2):
            table = Table(frame)
            columns = {name: table.column(name) for name in positions}
            yield Loaded(cutter, columns, frame.height, first_row)
            first_row += frame.height

    def fingerprint(self) -> str:
        frames = _run(self._frame, 2**16)
        return digest_of(batch for frame in frames for batch in Table(frame).batches())

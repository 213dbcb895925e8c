"""A target that is given apart from its features, as `y`."""

from collections.abc import Collection, Mapping
from typing import Any

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.bags import FEATURES, bags_of_matrix, is_sparse
from streamreg.sources.base import find_column
from streamreg.sources.records import as_record
from streamreg.sources.tables import is_table


def with_y(data: Any, y: Any, settings: Settings) -> tuple[Any, Settings]:
    """The data with `y` as its target column, and settings that name that column."""
    data = named_columns(data)
    if y is None:
        return data, settings
    if isinstance(data, list | tuple) and all(isinstance(x, Mapping) for x in data[:1]):
        if len(y) != len(data):
            raise DataError(f"There are {len(data):,} records, but y has {len(y):,} values.")
        settings = naming_target(settings, data[0] if data else ())
        pairs = zip(map(as_record, data), y, strict=True)
        return [replacing(record, settings.target, value) for record, value in pairs], settings
    if not is_table(data):
        raise UsageError(
            "y goes with a table, a matrix or a list of records. "
            "For files, name the target's column with target."
        )
    names = data if isinstance(data, Mapping) else getattr(data, "column_names", None)
    columns = {name: data[name] for name in (data.columns if names is None else names)}
    settings = naming_target(settings, columns)
    return replacing(columns, settings.target, y), settings


def named_columns(data: Any) -> Any:
    """A numpy matrix as the columns x0, x1 and so on, and a sparse one as one column of bags.

    Any other data is left as it is.
    """
    if is_sparse(data):
        return {FEATURES: bags_of_matrix(data)}
    if getattr(data, "ndim", None) != 2 or is_table(data) or not hasattr(data, "__array__"):
        return data
    return {f"x{at}": column for at, column in enumerate(data.__array__().T)}


def naming_target(settings: Settings, columns: Collection[Any]) -> Settings:
    """Settings with a name for `y`, which the user need not have given."""
    if settings.target is None:
        taken = [*map(str, columns), *settings.derive]
        free = (name for name in ("y", "target", "(target)") if not find_column(name, taken))
        return settings.replace(target=next(free))
    if find_column(settings.target, settings.derive):
        raise UsageError(f"The target {settings.target!r} is derived, so leave out y.", "target")
    return settings


def replacing(columns: Mapping[Any, Any], name: str | None, y: Any) -> dict[Any, Any]:
    """`columns` with `y` under the target's name, however they spelled that."""
    spelled = find_column(name or "", (key for key in columns if isinstance(key, str)))
    return {key: value for key, value in columns.items() if key != spelled} | {name: y}

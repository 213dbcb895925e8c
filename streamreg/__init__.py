"""Linear models on Parquet and CSV data larger than memory, and on streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamreg.errors import DataError, FitError, StorageError, StreamregError, UsageError

if TYPE_CHECKING:
    from streamreg.api import GroupModels, Model, fit, load, merge
    from streamreg.description import describe
    from streamreg.experiments import run
    from streamreg.online import OnlineRegressor
    from streamreg.report import write_report

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "FitError",
    "GroupModels",
    "Model",
    "OnlineRegressor",
    "StorageError",
    "StreamregError",
    "UsageError",
    "describe",
    "fit",
    "load",
    "merge",
    "run",
    "write_report",
]

# Public names load on demand, so that `streamreg --help` imports neither numba nor polars.
_HOMES = {
    "OnlineRegressor": "online",
    "describe": "description",
    "run": "experiments",
    "write_report": "report",
}


if not TYPE_CHECKING:  # A type checker would take any misspelled name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__

"""Opening the data of a command."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from streamreg.errors import UsageError
from streamreg.model.record import Fit
from streamreg.passes.driver import Driver
from streamreg.settings import TEXT_FILES, Settings
from streamreg.sources import open_source, reads_database
from streamreg.sources.base import Source

_ONLY_FOR_TEXT = [name for name in TEXT_FILES if name not in ("format", "na_values")]


@contextmanager
def opened(
    data: Any, settings: Settings, given: Mapping[str, Any], fit: Fit | None = None
) -> Iterator[Source]:
    """Open `data`, and refuse any of the `given` settings that its kind of source would ignore.

    `fit` is the model that will be applied to it, if there is one.
    """
    if fit is not None:  # Unless features are named, the path's own partition keys are hidden.
        settings = settings.replace(features=fit.predictor.recipe.columns)
    if given.get("query") is not None and not reads_database(data):
        raise UsageError("query has no effect without a sqlite:// or postgresql:// URL.", "query")
    bags = fit.predictor.recipe.inputs("entries") if fit else ()
    with open_source(data, settings, bags) as source:
        for name in _ONLY_FOR_TEXT:
            if given.get(name) not in (None, (), []) and not source.parsed:
                raise UsageError(
                    f"{name} has no effect, as {source.name} is not a text file.", name
                )
        yield source


@contextmanager
def later_data(
    fit: Fit, command: str, data: Any, given: Mapping[str, Any], by: Sequence[str] = ()
) -> Iterator[tuple[Source, Settings, Driver]]:
    """What a command needs to apply a fit to `data`, with the `given` settings."""
    settings = fit.settings.for_later_data(given)
    if command == "predict" and (settings.scheduler is not None or settings.checkpoint):
        raise UsageError(
            "predict writes its rows in order, so it takes no scheduler or checkpoint."
        )
    with (
        opened(data, settings, given, fit) as source,
        Driver([source], settings, [command, fit.digest, *by]) as driver,
    ):
        yield source, settings, driver

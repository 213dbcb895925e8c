"""Checking the runs against the data's columns, before any pass."""

from collections.abc import Iterator

from streamreg.errors import StreamregError, UsageError
from streamreg.experiments.runs import Run
from streamreg.settings import COLUMN_LISTS, ONE_COLUMN, Settings
from streamreg.settings.fields import CUTS
from streamreg.sources.base import Source, find_column, require_column
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.recipe import Recipe


def unfit_runs(runs: list[Run], source: Source, test: Source | None) -> dict[str, StreamregError]:
    """The runs that the columns do not allow, each with an error that says where in the file."""
    errors = {run.name: _misnamed(run, source) or _unencodable(run, source, test) for run in runs}
    return {name: error for name, error in errors.items() if error}


def _misnamed(run: Run, source: Source) -> StreamregError | None:
    derive = run.settings.derive
    known = dict.fromkeys([*source.columns, *derive])
    for key, name in _named_columns(run.settings):
        if name not in known and not find_column(name, derive):
            try:
                require_column(name, known, source.name)
            except StreamregError as error:
                unbracketed = key in COLUMN_LISTS and "," in name
                hint = f" A list is written [{name}]." if unbracketed else ""
                return _placed(type(error)(f"{error}{hint}"), run, key)
    return None


def _named_columns(settings: Settings) -> Iterator[tuple[str, str]]:
    yield from ((key, name) for key in ONE_COLUMN if (name := getattr(settings, key)))
    yield from ((key, name) for key in COLUMN_LISTS for name in getattr(settings, key) or ())
    yield from ((key, name) for key in CUTS for name in getattr(settings, key))


def _unencodable(run: Run, source: Source, test: Source | None) -> StreamregError | None:
    settings = run.settings
    try:
        design = Design(Recipe.plan(source, settings))
        Encoder(source, design, settings, "training")
        if test:
            Encoder(test, design, settings, "all")
    except StreamregError as error:
        blamed = error.setting if isinstance(error, UsageError) else None
        return _placed(error, run, blamed or _quoted_setting(settings, str(error)))
    return None


def _quoted_setting(settings: Settings, message: str) -> str | None:
    """The setting whose SQL a message is about."""
    texts = {getattr(settings, key): key for key in ("where", "holdout_where", "offset")}
    texts |= dict.fromkeys(settings.derive.values(), "derive")
    return next((key for text, key in texts.items() if text and repr(text) in message), None)


def _placed(error: StreamregError, run: Run, key: str | None) -> StreamregError:
    key = key if key in run.places else "formula"  # A formula may have given that setting.
    return type(error)(f"{run.places[key]}, {key}: {error}") if key in run.places else error

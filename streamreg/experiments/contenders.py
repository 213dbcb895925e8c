"""Saved models that are ranked beside the runs, and are not trained."""

from typing import NamedTuple

import msgspec

from streamreg.errors import StreamregError
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.settings import Settings

CHOOSING_ROWS = ("where", "holdout", "holdout_where", "split_by", "seed")


class Contender(NamedTuple):
    name: str
    path: str
    place: str  # Where in the experiment file it is named.


def load_contenders(
    contenders: list[Contender],
) -> tuple[dict[str, Fit], dict[str, StreamregError]]:
    """The fits by name, and the errors of those whose files cannot be opened."""
    fits, errors = dict[str, Fit](), dict[str, StreamregError]()
    for name, path, place in contenders:
        try:
            fits[name] = file.load(path)
        except StreamregError as error:
            errors[name] = type(error)(f"{place}, model: {error}")
    return fits, errors


def on_rows_of(fit: Fit, settings: Settings) -> Fit:
    """The saved fit, changed to hold out the rows that these settings do."""
    recipe = fit.predictor.recipe
    # The conditions may use columns that only the experiment file derives.
    derive = recipe.derive | (settings.derive | recipe.derive)  # Its own come first, and win.
    predictor = msgspec.structs.replace(fit.predictor, recipe=recipe.replace(derive=derive))
    choices = {name: getattr(settings, name) for name in CHOOSING_ROWS}
    chosen = fit.settings.replace(**choices, cluster=(), missing=None)
    return fit.replace(predictor=predictor, settings=chosen)

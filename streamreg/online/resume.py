"""A learner from a model file: one that a learner saved, or a batch fit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from streamreg.errors import DataError
from streamreg.model import file
from streamreg.online import format1, options, restore
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.snapshot import Online
from streamreg.settings import Settings
from streamreg.storage import AnyPath, redact


class Resumed(NamedTuple):
    settings: Settings
    automatic: bool
    learner: Learner | None
    unlearned: Unlearned


def load(path: AnyPath, given: Mapping[str, Any]) -> Resumed:
    fit = file.load(path)
    features, automatic = fit.predictor.recipe.features, given.get("solver") is None
    if "online" not in fit.private_state:
        exact = "gram" in fit.state and not (fit.settings.penalized or fit.predictor.recipe.bags)
        exact &= given.get("solver") != "sgd"
        saved = options.inherited(fit.settings, "exact" if exact else "sgd")
        settings = options.resumed(saved, features, given)
        unlearned = Unlearned(skipped=fit.rows_skipped, missing=fit.missing)
        return Resumed(
            settings, automatic, restore.after_batch(fit, settings, automatic), unlearned
        )

    saved = options.inherited(fit.settings, fit.settings.solver)
    with _damage_reported(path):
        plain = fit.state["online"]
        online = msgspec.convert(plain if "automatic" in plain else format1.online(fit), Online)
    automatic &= online.automatic
    if online.learner is None:  # Nothing has been learned, so no setting is settled.
        settings = options.parse(saved.record() | options.converted(given))
        return Resumed(settings, automatic, None, online.unlearned)
    settings = options.resumed(saved.replace(reference=online.learner.reference), features, given)
    with _damage_reported(path):
        learner = restore.continued(fit, settings, automatic, online.learner)
    return Resumed(settings, automatic, learner, online.unlearned)


@contextmanager
def _damage_reported(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise DataError(
            f"The model file {redact(path)} is damaged: its learner does not match its terms."
        ) from None

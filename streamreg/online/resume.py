"""A learner from a model file: one that a learner saved, or a batch fit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from streamreg.errors import DataError, UsageError
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.online import format1, options, restore
from streamreg.online.intake import Intake
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.snapshot import Online
from streamreg.settings import Settings
from streamreg.storage import AnyPath, redact
from streamreg.terms.recipe import Recipe


class Resumed(NamedTuple):
    settings: Settings
    automatic: bool
    learner: Learner | None
    intake: Intake


def load(path: AnyPath, given: Mapping[str, Any]) -> Resumed:
    fit = file.load(path)
    if "online" not in fit.private_state:
        return _after_batch(fit, given)
    with _damage_reported(path):
        return _continued(fit, given)


def _after_batch(fit: Fit, given: Mapping[str, Any]) -> Resumed:
    options.refuse_panels(fit.settings, "The saved model")
    recipe, automatic = fit.predictor.recipe, given.get("solver") is None
    exact = "gram" in fit.state and not (fit.settings.penalized or recipe.bags)
    exact &= given.get("solver") != "sgd"
    saved = options.inherited(fit.settings, "exact" if exact else "sgd")
    settings = options.resumed(saved, recipe.features, given)
    intake = Intake(settings, Unlearned(skipped=fit.rows_skipped, missing=fit.missing), fit.rows)
    return Resumed(settings, automatic, restore.after_batch(fit, settings, automatic), intake)


def _continued(fit: Fit, given: Mapping[str, Any]) -> Resumed:
    plain, own = fit.state["online"], fit.state.get("intake", {})
    online = msgspec.convert(plain if "automatic" in plain else format1.online(fit), Online)
    saved = options.inherited(fit.settings, fit.settings.solver)
    automatic, learner = online.automatic and given.get("solver") is None, None
    if online.learner:
        saved = saved.replace(reference=online.learner.reference)
        settings = options.resumed(saved, fit.predictor.recipe.features, given)
        learner = restore.continued(fit, settings, automatic, online.learner)
    elif "recipe" in own:  # Records are held, and none has been learned.
        recipe = msgspec.convert(own["recipe"], Recipe)
        settings = options.resumed(saved, recipe.features, given)
        learner = Learner(recipe, settings, automatic, own["guessed"])
    else:  # No setting is settled yet.
        settings = options.parse(saved.record() | options.converted(given))

    intake = Intake(settings, unlearned := online.unlearned, fit.rows)
    if own:
        intake.restore(own, learner)
    else:  # An earlier version wrote the file.
        others = unlearned.skipped + unlearned.unlabelled + unlearned.weightless
        intake.counts.lines = fit.rows + others
    return Resumed(settings, automatic, learner, intake)


@contextmanager
def _damage_reported(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise DataError(
            f"The model file {redact(path)} is damaged: its learner does not match its terms."
        ) from None

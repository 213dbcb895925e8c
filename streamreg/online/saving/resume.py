"""A live model from a model file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.online import layout as at
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.online import options
from streamreg.online.intake.intake import Intake
from streamreg.online.intake.ledger import Counts
from streamreg.online.intake.monitor import Monitor
from streamreg.online.learner.learner import Learner
from streamreg.online.live import LiveModel
from streamreg.online.saving import format1
from streamreg.online.saving.snapshot import Online, Progress, unpacked
from streamreg.online.saving.warm_start import warm_start
from streamreg.settings import Settings
from streamreg.storage import AnyPath, redact
from streamreg.terms.recipe import Recipe


def load(path: AnyPath, given: Mapping[str, Any]) -> LiveModel:
    fit = file.load(path)
    if "online" not in fit.private_state:
        return warm_start(fit, given)
    with _damage_reported(path):
        return _continued(fit, given)


def _continued(fit: Fit, given: Mapping[str, Any]) -> LiveModel:
    plain, own = fit.state["online"], fit.state.get("intake", {})
    online = msgspec.convert(plain if "automatic" in plain else format1.online(fit), Online)
    saved = options.inherited(fit.settings, fit.settings.solver)
    automatic, learner = online.automatic and given.get("solver") is None, None
    if online.learner:
        saved = saved.replace(reference=online.learner.reference)
        settings = options.resumed(saved, fit.predictor.recipe.features, given)
        learner = _learner(fit, settings, automatic, online.learner)
    elif "recipe" in own:  # Records are held, and none has been learned.
        recipe = msgspec.convert(own["recipe"], Recipe)
        settings = options.resumed(saved, recipe.features, given)
        learner = Learner(recipe, settings, automatic, own["guessed"])
    else:  # No setting is settled yet.
        settings = options.parse(saved.record() | options.converted(given))

    intake = Intake(settings, fit.rows)
    intake.ledger.unlearned = unlearned = online.unlearned
    if own:
        _restore_intake(intake, own, learner)
    else:  # Format 1 did not count the lines.
        others = unlearned.skipped + unlearned.unlabelled + unlearned.weightless
        intake.ledger.counts.lines = fit.rows + others
    return LiveModel(settings, automatic, intake, learner)


def _restore_intake(intake: Intake, saved: dict[str, Any], learner: Learner | None) -> None:
    intake.ledger.counts = msgspec.convert(saved["counts"], Counts)
    intake.ledger.monitor = msgspec.convert(saved["monitor"], Monitor)
    intake.day_first = saved["day_first"]
    if intake.clock and saved["clock"] is not None:
        intake.clock.state[:] = saved["clock"]
    if learner and saved["held"]:
        intake.late_labels(learner).held.restore(saved["held"])


def _learner(fit: Fit, settings: Settings, automatic: bool, progress: Progress) -> Learner:
    recipe = fit.predictor.recipe.replace(classes=tuple(progress.classes))
    learner = Learner(recipe, settings, automatic, progress.guessed, fit.predictor.levels)
    learner.switched_at, state = progress.switched_at, learner.state
    used = int(progress.learned[0][at.SCALARS, at.USED])
    progress.tables = [list(map(unpacked, tables)) for tables in progress.tables]
    if len(progress.counts) == at.SCORE_BINS:  # Older files have half as many bins for the AUC.
        progress.counts = progress.counts.reshape(-1, 2, 2).repeat(2, axis=0).reshape(-1, 2) / 2
    _check(learner, progress, used)
    state.widen(used + len(state.blocks))
    unchanged = settings.half_life == fit.settings.half_life
    for own, learned, tables in zip(state.members, progress.learned, progress.tables, strict=True):
        own.array[: at.LEARNED_ROWS, : learned.shape[1]] = learned
        for table, saved in zip(own.tables, tables, strict=True):
            table[: len(saved)] = saved
        if not unchanged:  # The next review may have been far off.
            own.scalars[[at.REMEMBERED, at.FORGOTTEN, at.DUE, at.NOW]] = 0.0, 0.0, 0.0, at.HUGE
    for places, saved in zip(state.places, progress.places, strict=True):
        places[: len(saved)] = saved
    state.counts[:] = progress.counts
    if learner.least_squares:
        state.array[at.INVERSE : at.INVERSE + used, :used] = progress.inverse.reshape(used, used)
        learner.least_squares.restore(Sums.of_fit(fit))
        if not unchanged:
            state.scalars[at.TRACKING] = False
            learner.least_squares.rebuild()
    return learner


def _check(learner: Learner, progress: Progress, used: int) -> None:
    """Refuse a damaged file, as the kernel trusts its arrays' sizes and its levels' places."""
    state = learner.state
    sizes = [learner.sizes[block.factor] for block in state.blocks]
    places = np.concatenate([[], *progress.places])
    shapes = [
        (at.LEARNED_ROWS, max(used, state.least_width)),
        *((size, at.FIELDS) for size in sizes),
    ]
    members = [
        [own, *tables] for own, tables in zip(progress.learned, progress.tables, strict=True)
    ]
    scalars = progress.learned[0][at.SCALARS]
    if (
        any([array.shape for array in arrays] != shapes for arrays in members)
        or [len(own) for own in progress.places] != sizes * state.exact
        or progress.counts.shape != state.counts.shape
        or used != state.padded + sum(sizes) * state.exact
        or (state.exact and not np.array_equal(np.sort(places), np.arange(state.padded, used)))
        or not scalars[at.ROWS] >= 1
        or scalars[at.CLASSES] != len(progress.classes) * state.family.per_class
        or not all(
            np.isfinite(a).all() for a in chain([progress.inverse, progress.counts], *members)
        )
    ):
        raise ValueError


@contextmanager
def _damage_reported(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError):
        raise DataError(
            f"The model file {redact(path)} is damaged: its learner does not match its terms."
        ) from None

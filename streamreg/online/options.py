"""Which settings a learner takes, and which of a saved model's it may change."""

from collections.abc import Mapping
from typing import Any

from streamreg.errors import UsageError
from streamreg.passes.budget import Budget
from streamreg.settings import GROUPS, LOSSES, ONLINE, TEXT_FILES, Settings, convert_all
from streamreg.sources.base import find_column

_CHANGEABLE = (*GROUPS["Online"], "memory", *TEXT_FILES)
_LAYOUT = ("format", "header", "separator", "encoding")  # Not inherited: the next input may differ.


def parse(values: Mapping[str, Any]) -> Settings:
    """Without a `solver`, it is exact where the loss allows."""
    given = converted(values)
    is_quadratic = LOSSES[given.get("loss", "squared")].quadratic
    if not is_quadratic and given.setdefault("solver", "sgd") != "sgd":
        raise UsageError(f"Online, loss: {given['loss']} needs solver: sgd.", "loss")
    if given.get("solver", "exact") not in ("exact", "sgd"):
        raise UsageError("Online, the solver is exact or sgd.", "solver")
    settings = Settings.parse(given)
    refuse_panels(settings, "The formula")
    if settings.samples_cuts:
        raise UsageError(
            "A learner cannot look ahead to place a spline's knots or the edges of bins. "
            "List them in place of their count, or start from a batch model."
        )
    return _checked(settings)


def id_and_time(settings: Settings) -> list[str]:
    """The names of those two columns, as far as they are set."""
    return [name for name in (settings.id, settings.time) if name]


def require_target(settings: Settings) -> None:
    if settings.target is None:
        raise UsageError("Give y, or name the column that holds it with target.", "target")


def refuse_panels(settings: Settings, owner: str) -> None:
    for name in ("by", "absorb", "endogenous"):
        if getattr(settings, name):
            raise UsageError(f"{owner} has {name}, which cannot be learned online.", name)


def converted(values: Mapping[str, Any]) -> dict[str, Any]:
    given = convert_all(values)
    for name in given:
        if name not in ONLINE:
            raise UsageError(f"{name} has no effect on online learning.", name)
    return given


def inherited(settings: Settings, solver: str) -> Settings:
    """The part of a saved model's settings that a learner goes on with."""
    # A learner has no robust or clustered errors. It keeps `se` and `cluster` only so that it
    # gives no classical errors in their place.
    names = (*ONLINE, "unseen", *(("se", "cluster") if solver == "exact" else ()))
    kept = {name: getattr(settings, name) for name in names if name not in _LAYOUT}
    return Settings(**kept).replace(solver=solver)


def resumed(saved: Settings, features: tuple[str, ...], values: Mapping[str, Any]) -> Settings:
    """`saved` with a user's `values`. Those that cannot change must agree with it."""
    given = converted(values)
    for name in sorted(given.keys() - {*_CHANGEABLE}):
        value, settled = given[name], features if name == "features" else getattr(saved, name)
        if name == "formula" and value.replace(" ", "") == (saved.formula or "").replace(" ", ""):
            continue
        same = {*value} == {*settled} if isinstance(settled, tuple) else value == settled
        if not same:
            raise UsageError(
                f"{name} cannot be {value!r}: the saved model has {settled!r}. "
                "Leave it out, or start a new model file.",
                name,
            )
    changes = {name: given[name] for name in _CHANGEABLE if name in given}
    online = {name: getattr(saved, name) for name in GROUPS["Online"]}
    Settings.parse(online | changes)  # This refuses settings that do not go together.
    return _checked(saved.replace(**changes))


def _checked(settings: Settings) -> Settings:
    if settings.format not in (None, "csv", "ndjson", "svmlight"):
        raise UsageError("A stream's format is csv, ndjson or svmlight.", "format")
    for role in ("id", "time"):
        name = getattr(settings, role)
        if name and find_column(name, settings.derive):
            raise UsageError(f"{role} must be a column of the records, not a derived one.", role)
        if name and find_column(name, [settings.target or ""]):
            raise UsageError(f"The target {name!r} cannot be the {role} too.", role)
    if settings.default_label is not None and find_column(settings.target or "", settings.derive):
        raise UsageError("default_label needs a target that is not derived.", "default_label")
    if settings.memory is not None:
        if settings.id is None and settings.loss != "multinomial":
            raise UsageError(
                "Online, memory has no effect without id or loss: multinomial.", "memory"
            )
        Budget(settings.memory)  # This refuses a budget that is too small.
    return settings

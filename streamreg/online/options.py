"""Which settings a learner takes, and which of a saved model's it may change."""

from collections.abc import Mapping
from typing import Any

from streamreg.errors import UsageError
from streamreg.settings import LOSSES, ONLINE, TEXT_FILES, Settings, convert_all

_CHANGEABLE = ("half_life", *TEXT_FILES)
_LAYOUT = ("format", "header", "separator", "encoding")  # Never carried to the next input.


def parse(values: Mapping[str, Any]) -> Settings:
    """Without a `solver`, it is exact where the loss allows."""
    given = converted(values)
    is_quadratic = LOSSES[given.get("loss", "squared")].quadratic
    if not is_quadratic and given.setdefault("solver", "sgd") != "sgd":
        raise UsageError(f"Online, loss: {given['loss']} needs solver: sgd.", "loss")
    if given.get("solver", "exact") not in ("exact", "sgd"):
        raise UsageError("Online, the solver is exact or sgd.", "solver")
    if given.get("format", "csv") not in ("csv", "ndjson", "svmlight"):
        raise UsageError("A stream's format is csv, ndjson or svmlight.", "format")
    return Settings.parse(given)


def converted(values: Mapping[str, Any]) -> dict[str, Any]:
    given = convert_all(values)
    for name in given:
        if name not in ONLINE:
            raise UsageError(f"{name} has no effect on online learning.", name)
    return given


def inherited(settings: Settings, solver: str) -> Settings:
    """The part of a saved model's settings that a learner goes on with."""
    # A learner cannot compute these errors, but they tell it not to give classical ones instead.
    names = (*ONLINE, "unseen", *(("se", "cluster") if solver == "exact" else ()))
    kept = {name: getattr(settings, name) for name in names if name not in _LAYOUT}
    return Settings(**kept).replace(solver=solver)


def resumed(saved: Settings, features: tuple[str, ...], values: Mapping[str, Any]) -> Settings:
    """`saved` with a user's `values`, which may repeat it, or name the `features` that it found."""
    given = converted(values)
    for name in sorted(given.keys() - {*_CHANGEABLE}):
        value, settled = given[name], features if name == "features" else getattr(saved, name)
        same = {*value} == {*settled} if isinstance(settled, tuple) else value == settled
        if not same:
            raise UsageError(
                f"{name} cannot be {value!r}: the saved model has {settled!r}. "
                "Leave it out, or start a new model file.",
                name,
            )
    changes = {name: given[name] for name in _CHANGEABLE if name in given}
    parse(changes)  # Which refuses a format that no stream has.
    return saved.replace(**changes)

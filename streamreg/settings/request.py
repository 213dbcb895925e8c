"""A user's values, checked together and frozen."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec

from streamreg.errors import UsageError
from streamreg.settings.fields import LATER_DATA, RUNNING, Fields, Names
from streamreg.settings.rules import idle_among, refuse_clashes
from streamreg.settings.values import convert

if TYPE_CHECKING:
    from streamreg.settings.formula import Formula

_DEFAULTS = msgspec.to_builtins(Fields())
# The settings that a command on new data does not take over from the model.
_NOT_CARRIED = ("where", "format", "header", "separator", "encoding", "query", *RUNNING)


class Settings(Fields, frozen=True):
    """A frozen request. Build one from a user's values with `Settings.parse`."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, allow_idle: bool = False) -> Self:
        """Check a user's values. Unless `allow_idle`, each must have an effect with the others."""
        given = convert_all(values)
        if "formula" in given:
            given |= convert_all(_formula(given["formula"]).settings(given))
        implied: dict[str, Any] = {"optimizer": "plain"} if "learning_rate" in given else {}
        settings = cls(**implied | given)
        if not allow_idle:
            for name, need in idle_among(given, settings).items():
                raise UsageError(f"{name} has no effect without {need}.", name)
        refuse_clashes(settings)
        return settings

    def with_dot_as(self, columns: Sequence[str]) -> tuple[list[str], Names]:
        """The formula's `features` and `interact`, once it is known what its dot stands for."""
        assert self.formula
        return _formula(self.formula).expanded(columns)

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def for_later_data(self, values: Mapping[str, Any]) -> Self:
        """A model's settings for a command on new data, with that command's own `values`.

        What a cell means (`na_values`, `decimal`, `date_format`) carries over from training.
        How a file is laid out, and which of its rows to use, does not.
        """
        given = convert_all(values)
        for name in values:
            if name not in LATER_DATA:
                raise UsageError(f"{name} was settled when the model was fitted.", name)
        settings = self.replace(**{name: _DEFAULTS[name] for name in _NOT_CARRIED} | given)
        if settings.by:
            refuse_clashes(settings)
        return settings

    def stored(self) -> Self:
        """The settings that shape a result: a model keeps these, and none about how it was run."""
        return self.replace(**dict.fromkeys(RUNNING))

    def record(self) -> dict[str, Any]:
        """Those of the stored settings that differ from their defaults, as plain data."""
        plain = msgspec.to_builtins(self.stored())
        return {name: value for name, value in plain.items() if value != _DEFAULTS[name]}


def _formula(text: str) -> "Formula":
    from streamreg.settings.formula import Formula  # Its parser imports pandas, which is slow.

    return Formula(text)


def convert_all(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the values that are None, which stands for the default."""
    converted = {name: convert(name, value) for name, value in values.items()}
    return {name: value for name, value in converted.items() if value is not None}

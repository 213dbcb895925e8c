"""The command that looks at data before a fit."""

from typing import Any

from streamreg.cli.command import Options, add_command, as_json, data_of
from streamreg.cli.flags import add_settings, given_settings
from streamreg.settings import DESCRIBING


def add_describe(commands: Any) -> None:
    add_settings(add_command(commands, describe, "DATA...", "data", "json"), DESCRIBING)


def describe(options: Options) -> None:
    """Summarize each column, and point out what would spoil a fit.

    examples:
      streamreg describe trips/
      streamreg describe trips.csv --target fare
    """
    from streamreg.description import description_of

    description = description_of(data_of(options), given_settings(options))
    print(as_json(description.result()) if options.json else description.summary())

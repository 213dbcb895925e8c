"""What the commands share: how one is declared, its common arguments, and JSON output."""

import argparse
import inspect
import json
from collections.abc import Callable
from typing import Any

import msgspec

Options = argparse.Namespace

# The arguments that several commands take. Those without flags are positional.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": "A model file."},
    "data": {
        "nargs": "+",
        "metavar": "DATA",
        "help": "Files, globs, folders or URLs; - for stdin.",
    },
    "output": {"metavar": "FILE", "help": "Save the model here."},
    "json": {"action": "store_true", "help": "Print the result as a JSON object."},
    "keep": {
        "action": "append",
        "default": [],
        "metavar": "A,B",
        "help": "Columns to copy to the output.",
    },
}
_FLAGS = {"output": ["-o", "--output"], "json": ["--json"], "keep": ["--keep"]}


def add_command(
    commands: Any, action: Callable[[Options], int | None], usage: str, *arguments: str
) -> argparse.ArgumentParser:
    """Add the command that runs `action`, with these of the `_ARGUMENTS`.

    It has the function's name, and its docstring for help: a line of summary, and then examples.
    """
    about = inspect.getdoc(action) or ""
    parser: argparse.ArgumentParser = commands.add_parser(
        action.__name__,
        help=about.partition("\n")[0],
        description=about,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage=f"%(prog)s {usage} [options]",
    )
    parser.set_defaults(command=action)
    for name in arguments:
        parser.add_argument(*_FLAGS.get(name, [name]), **_ARGUMENTS[name])
    return parser


def data_of(options: Options) -> Any:
    return options.data[0] if len(options.data) == 1 else options.data


def as_json(result: object) -> str:
    """In ASCII, which stays JSON in any terminal's encoding. msgspec makes NaN null."""
    return json.dumps(json.loads(msgspec.json.encode(result)))

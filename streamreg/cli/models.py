"""The commands that make and use model files."""

import argparse
import json
import logging
from collections.abc import Callable
from typing import Any

import msgspec

import streamreg
from streamreg.cli.flags import add_settings, given_settings, split_lists
from streamreg.settings import FITTING, LATER_DATA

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
    """A command with its function's name and docstring, and these of the `_ARGUMENTS`."""
    parser: argparse.ArgumentParser = commands.add_parser(
        action.__name__,
        help=action.__doc__,
        description=action.__doc__,
        usage=f"%(prog)s {usage} [options]",
    )
    parser.set_defaults(command=action)
    for name in arguments:
        parser.add_argument(*_FLAGS.get(name, [name]), **_ARGUMENTS[name])
    return parser


def add_fit(commands: Any) -> None:
    parser = add_command(commands, fit, "DATA... --target COLUMN", "data", "output", "json")
    parser.add_argument(
        "--table", metavar="FILE", help="With --by: write every coefficient to a .parquet or .csv."
    )
    add_settings(parser, FITTING)


def fit(options: Options) -> None:
    """Fit a model and print its summary."""
    settings = given_settings(options)
    if options.table:
        from streamreg.api.groups import check_table  # Slow to import, for --help.

        check_table(options.table, "by" in settings)
    model = streamreg.fit(data_of(options), output=options.output, **settings)
    if options.table:
        model.save(options.table)
    _print(model, options)


def add_predict(commands: Any) -> None:
    parser = add_command(commands, predict, "MODEL DATA...", "model", "data", "keep")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="A .csv, .parquet, .ndjson or .arrow file (default: CSV on stdout).",
    )
    parser.add_argument(
        "--interval", type=float, metavar="LEVEL", help="Add a prediction interval, such as 0.95."
    )
    add_settings(parser, {*LATER_DATA} - {"scheduler", "checkpoint"})


def predict(options: Options) -> None:
    """Write a prediction for each row."""
    streamreg.load(options.model, with_state=options.interval is not None).predict_to(
        data_of(options),
        options.output,
        keep=split_lists(options.keep),
        interval=options.interval,
        **given_settings(options),
    )


def add_evaluate(commands: Any) -> None:
    parser = add_command(commands, evaluate, "MODEL DATA...", "model", "data", "json")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="A,B",
        help="Measure each group of these columns, or of SQL such as 'extract(month from day)'.",
    )
    add_settings(parser, LATER_DATA)


def evaluate(options: Options) -> None:
    """Measure a model on data that has the target."""
    model = streamreg.load(options.model, with_state=False)
    settings = given_settings(options)
    if by := settings.pop("by"):
        from streamreg.model.breakdown import as_text  # Slow to import, for --help.

        table = model.evaluate(data_of(options), by=list(by), **settings)
        print(as_json(table.to_dicts()) if options.json else as_text(table))
    else:
        result = model.evaluate(data_of(options), by=None, **settings)
        print(as_json(vars(result)) if options.json else result.summary())


def add_update(commands: Any) -> None:
    parser = add_command(commands, update, "MODEL DATA...", "model", "data", "output", "json")
    add_settings(parser, LATER_DATA)


def update(options: Options) -> None:
    """Add new data to an exact fit, passing over the files that it already has."""
    old = streamreg.load(options.model)
    _print(old.update(data_of(options), output=options.output, **given_settings(options)), options)
    if options.output is None:
        logging.getLogger("streamreg").info("Nothing was saved. To keep the result, give -o.")


def add_merge(commands: Any) -> None:
    parser = add_command(commands, merge, "MODEL...", "output", "json")
    parser.add_argument("models", nargs="+", metavar="MODEL", help="Model files of exact fits.")


def merge(options: Options) -> None:
    """Combine exact fits that were made apart."""
    _print(streamreg.merge(options.models, output=options.output), options)


def data_of(options: Options) -> Any:
    return options.data[0] if len(options.data) == 1 else options.data


def _print(model: "streamreg.Model", options: Options) -> None:
    print(as_json(model.record.result()) if options.json else model.summary())


def as_json(result: object) -> str:
    """In ASCII, which stays JSON in any terminal's encoding. msgspec makes NaN null."""
    return json.dumps(json.loads(msgspec.json.encode(result)))

"""The commands, each with the function that adds it to the parser."""

from collections.abc import Sequence

import streamreg
from streamreg.cli import describe, experiments, export, models, show, stream
from streamreg.cli.flags import Parser

_COMMANDS = {
    "describe": describe.add_describe,
    "fit": models.add_fit,
    "predict": models.add_predict,
    "evaluate": models.add_evaluate,
    "show": show.add_show,
    "update": models.add_update,
    "merge": models.add_merge,
    "export": export.add_export,
    "stream": stream.add_commands,
    "run": experiments.add_run,
    "report": experiments.add_report,
}


def build_parser(words: Sequence[str] = ()) -> Parser:
    """If `words` begin with a command, only that one is added, as adding them all takes 8 ms."""
    parser = Parser(
        prog="streamreg",
        description="Linear models on Parquet and CSV data larger than memory, and on streams.",
        epilog="For example: streamreg fit 'trips/*.parquet' --target fare -o model.json",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {streamreg.__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", prog=parser.prog, required=True
    )
    for name in _COMMANDS.keys() & words[:1] or _COMMANDS:
        _COMMANDS[name](commands)
    return parser

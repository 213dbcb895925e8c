"""The commands. Each module that is listed here adds its own."""

import argparse

import streamreg
from streamreg.cli import experiments, models, stream
from streamreg.cli.flags import Parser

_MODULES = (models, stream, experiments)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object, **also: object) -> None:
        print("streamreg", streamreg.__version__)
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(
        prog="streamreg",
        description="Linear models on Parquet and CSV data larger than memory, and on streams.",
        epilog="For example: streamreg fit 'trips/*.parquet' --target fare -o model.json",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _MODULES:
        module.add_commands(commands)
    return parser

"""The commands that run experiments and make reports."""

import argparse
from typing import Any

import msgspec

import streamreg
from streamreg.cli.command import Options, add_command, as_json, data_of
from streamreg.cli.flags import add_settings, given_settings
from streamreg.settings import LATER_DATA
from streamreg.storage import redact


class _Schema(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object, **also: object) -> None:
        from streamreg.experiments.schema import config_schema

        print(msgspec.json.format(msgspec.json.encode(config_schema())).decode())
        parser.exit()


def add_run(commands: Any) -> None:
    parser = add_command(commands, run, "FILE", "json")
    parser.add_argument("config", metavar="FILE", help="An experiment file, in YAML.")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="Override a key of the file, such as holdout=0.1 or experiments.curved.degree=3.",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="Show the runs and their passes, and fit nothing."
    )
    parser.add_argument(
        "--schema", action=_Schema, nargs=0, help="Print the file's JSON Schema and exit."
    )


def run(options: Options) -> int:
    """Run the experiments of a YAML file and rank them.

    example:
      streamreg run configs/quickstart.yaml --set holdout=0.1
    """
    from streamreg.experiments.config import parse_override

    overrides = dict(map(parse_override, options.set))
    outcome = streamreg.run(options.config, overrides, dry_run=options.dry_run)
    print(as_json(outcome.result()) if options.json else outcome.summary())
    return 1 if outcome.failures else 0


def add_report(commands: Any) -> None:
    parser = add_command(commands, report, "MODEL [DATA...]", "model")
    parser.add_argument(
        "data", nargs="*", metavar="DATA", help="Data to measure and plot the model on."
    )
    parser.add_argument(
        "-o",
        "--output",
        default="report.html",
        metavar="FILE",
        help="The HTML file to write (default: report.html).",
    )
    add_settings(parser, LATER_DATA)


def report(options: Options) -> None:
    """Write a model's report, as one HTML file.

    example:
      streamreg report model.json test/ -o report.html
    """
    model, data = streamreg.load(options.model, with_state=False), data_of(options) or None
    streamreg.write_report(model, data, options.output, **given_settings(options))
    print(f"Report: {redact(options.output)}")

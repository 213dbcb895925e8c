"""The command that writes a model as SQL."""

import sys
from typing import Any

import streamreg
from streamreg.cli.command import Options, add_command
from streamreg.cli.flags import add_settings, given_settings
from streamreg.storage import atomic_output


def add_export(commands: Any) -> None:
    parser = add_command(commands, export, "MODEL --sql DIALECT", "model")
    parser.add_argument(
        "--sql",
        required=True,
        metavar="DIALECT",
        help="duckdb, postgres, sqlite, or a warehouse such as bigquery or snowflake.",
    )
    parser.add_argument(
        "--probability-of", metavar="CLASS", help="Give a classifier's probability of this class."
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="A .sql file (default: stdout).")
    add_settings(parser, ["unseen"])


def export(options: Options) -> None:
    """Write a model as one SQL expression that gives its predictions.

    example:
      streamreg export model.json --sql postgres -o fare.sql
    """
    from streamreg.model.overwrite import OutputKind, check_output

    if options.output is not None:
        check_output(options.output, OutputKind.beginning("a model's SQL", rb"CASE\n  WHEN "))
    model = streamreg.load(options.model, with_state=False)
    sql = model.to_sql(
        options.sql, probability_of=options.probability_of, **given_settings(options)
    )
    content = f"{sql}\n".encode()  # In UTF-8 whatever the terminal's encoding, to keep every label.
    if options.output is None:
        sys.stdout.buffer.write(content)
    else:
        with atomic_output(options.output) as out:
            out.write(content)

"""The command that prints saved models."""

import sys
from typing import Any

import streamreg
from streamreg.cli.command import Options, add_command, as_json
from streamreg.cli.flags import split_lists
from streamreg.errors import UsageError
from streamreg.storage import redact

_FORMATS = ("text", "markdown", "csv")


def add_show(commands: Any) -> None:
    parser = add_command(commands, show, "MODEL...", "json")
    parser.add_argument("models", nargs="+", metavar="MODEL", help="Model files.")
    parser.add_argument(
        "--terms",
        action="append",
        default=[],
        metavar="A,B",
        help="Show only these terms, or those of these columns; '*' shows every one.",
    )
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        metavar="|".join(_FORMATS),
        help="How to print it (default: text).",
    )
    parser.add_argument(
        "--effects", action="store_true", help="Print one model's absorbed effects, as CSV."
    )


def show(options: Options) -> None:
    """Print a model's summary, or several models side by side.

    examples:
      streamreg show model.json --terms borough
      streamreg show linear.json curved.json --format markdown
    """
    from streamreg.model import outputs, side_by_side

    terms = split_lists(options.terms)
    if options.json and (terms or options.format):
        raise UsageError("--json prints the whole result, so it takes no --terms or --format.")
    if options.effects and (terms or options.format or options.json or options.models[1:]):
        raise UsageError("--effects takes one model, and no other option.")
    models = {redact(path): streamreg.load(path, with_state=False) for path in options.models}
    fits = {name: model.record for name, model in models.items()}
    first, *others = models.values()
    if options.effects:
        effects = first.effects()
        with outputs.table_writer(sys.stdout.buffer, "", effects.columns) as writer:
            writer.write(writer.render(effects))
    elif options.json:
        results = {name: fit.result() for name, fit in fits.items()}
        print(as_json(results if others else first.record.result()))
    elif options.format == "csv" and first.record.predictor.by and not others:
        side_by_side.write_groups(first.record, terms, sys.stdout.buffer)
    elif options.format == "csv":
        sys.stdout.buffer.write(side_by_side.as_csv(fits, terms))
    elif options.format == "markdown":
        print(side_by_side.as_markdown(fits, terms))
    else:
        print(side_by_side.as_text(fits, terms) if others else first.summary(terms))

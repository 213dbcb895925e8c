"""The command that learns from standard input."""

from typing import Any

from streamreg.cli.command import Options, add_command
from streamreg.cli.flags import add_settings, given_settings, split_lists
from streamreg.settings import ONLINE


def add_commands(commands: Any) -> None:
    parser = add_command(commands, stream, "--target COLUMN --model FILE < RECORDS", "keep")
    parser.add_argument(
        "--model", metavar="FILE", help="Resume from this model file if it exists, and save to it."
    )
    parser.add_argument(
        "--metrics",
        metavar="FILE",
        help="Add a JSON line of counts and metrics every two seconds, and at each alarm of drift.",
    )
    add_settings(parser, ONLINE)


def stream(options: Options) -> None:
    """Predict each NDJSON, CSV or svmlight record on standard input, then learn from it.

    example:
      streamreg stream --target fare --model live.json < trips.ndjson
    """
    from streamreg.online.stream.loop import serve

    serve(options.model, split_lists(options.keep), options.metrics, given_settings(options))

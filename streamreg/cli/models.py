"""The commands that make and use model files."""

import logging
from typing import Any

import streamreg
from streamreg.cli.command import Options, add_command, as_json, data_of
from streamreg.cli.flags import add_settings, given_settings, split_expressions, split_lists
from streamreg.errors import UsageError
from streamreg.settings import FITTING, LATER_DATA
from streamreg.storage import redact


def add_fit(commands: Any) -> None:
    parser = add_command(commands, fit, "DATA... --target COLUMN", "data", "output", "json")
    parser.add_argument(
        "--table", metavar="FILE", help="With --by: write every coefficient to a .parquet or .csv."
    )
    add_settings(parser, FITTING)


def fit(options: Options) -> None:
    """Fit a model and print its summary.

    examples:
      streamreg fit trips/ --target fare --holdout 0.2 -o model.json
      streamreg fit trips/ --formula 'log(fare) ~ ns(distance, 4) + borough'
      streamreg fit policies/ --target claims --loss poisson --offset 'ln(exposure)'
      streamreg fit wages/ --target wage --absorb worker,firm --cluster firm
      streamreg fit sales/ --target units --features price --by store
    """
    settings = given_settings(options)
    if options.table:
        _check_table(options.table, "by" in settings)
    model = streamreg.fit(data_of(options), output=options.output, **settings)
    if options.table:
        model.save(options.table)
    _print(model, options)


def _check_table(path: str, grouped: bool) -> None:
    from streamreg.api.groups import check_group_output
    from streamreg.model.outputs import is_table_name

    if not (grouped and is_table_name(redact(path))):
        raise UsageError("--table goes with --by, and takes a name such as x.parquet or x.csv.")
    check_group_output(path)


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
    """Write a prediction for each row.

    example:
      streamreg predict model.json trips/ --keep trip_id -o fares.parquet
    """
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
        dest="groups",
        action="append",
        default=[],
        metavar="A,B",
        help="Measure each group of these columns, or of SQL such as 'extract(month from day)'.",
    )
    add_settings(parser, LATER_DATA)


def evaluate(options: Options) -> None:
    """Measure a model on data that has the target.

    examples:
      streamreg evaluate model.json test/
      streamreg evaluate model.json test/ --by 'borough,round(distance, -1)'
    """
    model = streamreg.load(options.model, with_state=False)
    settings = given_settings(options)
    if by := split_expressions(options.groups):
        from streamreg.model.breakdown import as_text

        table = model.evaluate(data_of(options), by=by, **settings)
        print(as_json(table.to_dicts()) if options.json else as_text(table))
    else:
        result = model.evaluate(data_of(options), by=None, **settings)
        print(as_json(vars(result)) if options.json else result.summary())


def add_update(commands: Any) -> None:
    parser = add_command(commands, update, "MODEL DATA...", "model", "data", "output", "json")
    add_settings(parser, LATER_DATA)


def update(options: Options) -> None:
    """Add new data to an exact fit, passing over the files that it already has.

    example:
      streamreg update model.json trips/ -o model.json
    """
    old = streamreg.load(options.model)
    _print(old.update(data_of(options), output=options.output, **given_settings(options)), options)
    if options.output is None:
        logging.getLogger("streamreg").info("Nothing was saved. To keep the result, give -o.")


def add_merge(commands: Any) -> None:
    parser = add_command(commands, merge, "MODEL...", "output", "json")
    parser.add_argument("models", nargs="+", metavar="MODEL", help="Model files of exact fits.")


def merge(options: Options) -> None:
    """Combine exact fits that were made apart.

    example:
      streamreg merge north.json south.json -o model.json
    """
    _print(streamreg.merge(options.models, output=options.output), options)


def _print(model: "streamreg.Model", options: Options) -> None:
    print(as_json(model.record.result()) if options.json else model.summary())

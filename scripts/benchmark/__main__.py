"""Time streamreg beside its peers and check its targets. Needs Linux and the `bench` extra."""

import argparse
import compileall
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from . import markdown
from .data.dataset import Store
from .groups import GROUPS
from .measure import ALLOWANCE, ROOT, TIMEOUT, measure


def parse_arguments() -> argparse.Namespace:
    listing = {group: [case.name for case in cases] for group, cases in GROUPS.items()}
    parser = argparse.ArgumentParser(
        prog="python -m scripts.benchmark",
        description=__doc__,
        epilog="\n".join(f"{group}: {' '.join(names)}" for group, names in listing.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="GROUP or CASE", help="what to run (default: everything)")
    add("--repeats", type=int, default=3, help=f"the most runs of each, within {ALLOWANCE:.0f} s")
    add("--scale", type=float, default=1.0, help="a factor on the number of rows")
    add(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir(), "streamreg-benchmark"),
        metavar="DIR",
        help="where the generated data is kept (%(default)s)",
    )
    add("--patience", type=float, default=TIMEOUT, metavar="S", help="stop a peer after S seconds")
    add("--only-ours", action="store_true", help="leave out the peers")
    add("--only-data", action="store_true", help="generate the data and stop")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    arguments = parser.parse_args()
    known = {name for group, names in listing.items() for name in (group, *names)}
    if unknown := sorted({*arguments.names} - known):
        parser.error(f"there is no group or case {', '.join(unknown)}; --help lists them")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    store = Store(arguments.data.resolve(), arguments.scale)
    cases = [
        case
        for group, members in GROUPS.items()
        for case in members
        if not arguments.names or {group, case.name} & {*arguments.names}
    ]
    for case in cases:
        for label in case.contenders:
            store.job(case.data_of(label), case.settings)
    if arguments.only_data:
        return

    compileall.compile_dir(ROOT / "streamreg", quiet=1)  # An install does, as it did for the peers.
    print(markdown.heading(arguments.scale))
    verdicts, record = [], {}
    for case in cases:
        if case.needs and not os.environ.get(case.needs):
            print(f"### {case.name}\n\nSkipped: {case.needs} is not set.\n")
            continue
        outcome = measure(case, store, arguments.repeats, arguments.only_ours, arguments.patience)
        print(markdown.section(case, outcome), flush=True)
        found = markdown.verdicts(case, outcome)
        verdicts += found
        record[case.name] = asdict(outcome) | {"targets": [asdict(verdict) for verdict in found]}
        if arguments.json:
            arguments.json.write_text(json.dumps(record, indent=1))
    print(markdown.summary(verdicts))


if __name__ == "__main__":
    main()

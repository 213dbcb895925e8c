"""The tables of docs/benchmarks.md, from `--json` files: `python -m ...digest FILE...`."""

import json
import sys
from pathlib import Path
from typing import Any

from .groups import GROUPS
from .markdown import table
from .targets import US


def timings(case: dict[str, Any]) -> str:
    finished = [
        f"{label} {facts['seconds']:.3g} s, {facts['peak_mb']:,.0f} MB"
        for label, facts in case["results"].items()
    ]
    return "; ".join(finished + [f"{label}: {why}" for label, why in case["failures"].items()])


def verdict(target: dict[str, str]) -> str:
    text = target["target"].removeprefix(f"{US}: ")
    figure = f"{text} {target['measured'] or 'not measured'} ({target['bound']})"
    return f"**{figure}, missed**" if target["status"] == "MISSED" else figure


def main(paths: list[str]) -> None:
    record = {
        name: case for path in paths for name, case in json.loads(Path(path).read_text()).items()
    }
    for group, cases in GROUPS.items():
        rows = [
            [
                f"`{case.name}`: {case.about} {case.data.rows:,} rows.",
                timings(record[case.name]) if case.timed else "",
                "<br>".join(map(verdict, record[case.name]["targets"])),
            ]
            for case in cases
            if case.name in record
        ]
        print(f"## {group.capitalize()}\n\n{table(['Case', 'Time, peak', 'Targets'], rows)}")


if __name__ == "__main__":
    main(sys.argv[1:])

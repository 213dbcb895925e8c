"""Rewrite the page's figures: `python -m scripts.benchmark.page FILE...`. Later files win."""

import json
import re
import sys
from pathlib import Path

from ..measure import ROOT
from . import chart, contents, tables

_TABLE = re.compile(r"(<!-- (?P<name>[\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def main(paths: list[str]) -> None:
    record = {
        name: case for path in paths for name, case in json.loads(Path(path).read_text()).items()
    }
    texts = {name: tables.races(jobs, record) for name, jobs in contents.RACES.items()}
    texts |= {name: tables.checks(rows, record) for name, rows in contents.CHECKS.items()}
    texts["interfaces"] = tables.interfaces(record)
    for page in (ROOT / "docs/benchmarks.md", ROOT / "README.md"):
        filled = _TABLE.sub(
            lambda old: f"{old[1]}\n{texts[old['name']]}\n{old[3]}", page.read_text()
        )
        page.write_text(filled)
    chart.draw(contents.CHARTED, record, ROOT / "docs/benchmarks.png")


main(sys.argv[1:])

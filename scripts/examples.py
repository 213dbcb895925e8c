"""Run the manual's examples, and bring the output that it shows up to date.

    python -m scripts.examples docs/batch.md docs/sql.md

The `python` and `sh` blocks of a page run in order, in a folder that has the demo's data and
configs/. An `output` block shows what the example before it prints, with a command's notes. In it,
a line that is only "…" stands for any lines. An example may fail only if its output shows the
error. tests/test_docs.py checks that no page needs refreshing.
"""

import argparse
import io
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from decimal import Decimal
from difflib import SequenceMatcher
from pathlib import Path

from scripts.make_demo_data import write_trips
from scripts.make_example_data import write_all
from streamreg import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(?P<language>python|sh|output)\n(?P<text>.*?)^```", re.M | re.S)
GAP = "…"
ERROR = "streamreg: error:"

_PROGRESS = re.compile(r"streamreg: (Compiling kernels.*|.*: [\d,]+ of about [\d,]+ rows\.)")
_NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
_SECONDS = re.compile(r"[\d.]+ (µs|ms|s)\b")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_PLAIN_COMMAND = re.compile(r"streamreg (?!stream\b)[^|&;<>$`*?#]*(#.*)?")


def prepare(folder: Path) -> None:
    """Give a folder what a reader's clone has after scripts/demo has written its data."""
    write_trips(folder / "data/trips")
    write_all(folder / "data")
    shutil.copytree(ROOT / "configs", folder / "configs")


def refreshed(page: str, folder: Path) -> str:
    """A page's text, with each output that is out of date replaced by the real one."""
    names: dict[str, object] = {}
    blocks = list(BLOCK.finditer(page))
    outputs = {}
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block["language"] == "output":
            continue
        shown = following if following and following["language"] == "output" else None
        with chdir(folder):
            status, printed = _run(block["language"], block["text"], names)
        if bool(status) != bool(shown and ERROR in shown["text"]):
            raise RuntimeError(f"This example has status {status}:\n{block['text']}\n{printed}")
        if shown:
            outputs[shown.start()] = updated(shown["text"], printed)

    def rewrite(block: re.Match[str]) -> str:
        if block["language"] != "output":
            return block[0]
        return f"```output\n{outputs[block.start()]}```"

    return BLOCK.sub(rewrite, page)


def updated(shown: str, printed: str) -> str:
    """`shown` if it agrees with what was printed, and otherwise the lines that it should show."""
    lines = [line.rstrip() for line in printed.splitlines() if not _PROGRESS.fullmatch(line)]
    old = shown.splitlines()
    new = list(_excerpt(lines, old))
    if len(old) == len(new) and all(map(_agree, old, new)):
        return shown
    return "".join(f"{line}\n" for line in new)


def _excerpt(lines: list[str], shown: list[str]) -> Iterator[str]:
    """The lines, with gaps in the places where `shown` has them."""
    start = 0
    for at, line in enumerate(shown):
        if line != GAP:
            continue
        end = _find(shown[at - 1], lines, start) + 1 if at else 0
        yield from lines[start:end]
        yield GAP
        start = _find(shown[at + 1], lines, end) if at + 1 < len(shown) else len(lines)
    yield from lines[start:]


def _find(wanted: str, lines: list[str], start: int) -> int:
    """The place of the line that is most like the wanted one, from `start` on."""

    def likeness(at: int) -> tuple[bool, float, float]:
        pair = [" ".join(line.split()) for line in (wanted, lines[at])]
        words = [_NUMBER.sub("", line) for line in pair]
        ratios = (SequenceMatcher(None, *texts).ratio() for texts in (words, pair))
        return (_agree(*pair), *ratios)

    return max(range(start, len(lines)), key=likeness, default=start)


def _agree(first: str, second: str) -> bool:
    """Whether two lines are the same, apart from their spacing, timings and last digits."""
    one, other = (_NUMBER.split(" ".join(_SECONDS.sub("", x).split())) for x in (first, second))
    return one[::2] == other[::2] and all(map(_close, one[1::2], other[1::2]))


def _close(first: str, second: str) -> bool:
    """Whole numbers must be equal. Others may differ in the last digit, or after the fifth."""
    one, other = (Decimal(text.replace(",", "")) for text in (first, second))
    last_place = min(int(number.as_tuple().exponent) for number in (one, other))
    if last_place == 0:
        return one == other
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=max(1.5 * 10.0**last_place, 1e-10))


def _run(language: str, code: str, names: dict[str, object]) -> tuple[int, str]:
    """An example's exit status, and what it prints."""
    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    commands = code.replace("\\\n", "").splitlines()
    status = 0
    if language == "python":
        with redirect_stdout(printed):
            exec(code, names)
    elif all(_PLAIN_COMMAND.fullmatch(_QUOTED.sub("", command)) for command in commands):
        # These need no shell. Running them in this process saves a second of start-up for each.
        with redirect_stdout(printed), redirect_stderr(printed):
            for command in commands:
                status = status or cli.main(shlex.split(command, comments=True)[1:])
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", code],
            env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return done.returncode, done.stdout.decode()
    printed.seek(0)
    return status, printed.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES, help="by default, all")
    for page in parser.parse_args().pages:
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder))
            old = page.read_text(encoding="utf-8")
            new = refreshed(old, Path(folder))
        if new != old:
            page.write_text(new, encoding="utf-8")
            print(f"Refreshed {page}")


if __name__ == "__main__":
    main()

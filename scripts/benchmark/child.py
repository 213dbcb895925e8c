"""One run of one contender, in a process of its own: `python -m ...child FOLDER`."""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .job import Facts, Job


def run(contender: Callable[..., Facts | None], job: dict[str, Any], options: Facts) -> Facts:
    with tempfile.TemporaryDirectory() as scratch:
        work = Job(**job | {"scratch": scratch})
        with work.timed():
            facts = contender(work, **options)
    return (facts or {}) | work.timing


def main(folder: Path) -> None:
    order = json.loads((folder / "order.json").read_text())
    module, name = order["function"].rsplit(".", 1)
    contender = getattr(importlib.import_module(f".{module}", __package__), name)
    if order["warm_up"]:
        # A tiny sample may have no answer (a logistic fit can separate it), yet it loads the code.
        with suppress(Exception):
            run(contender, order["warm_up"], order["options"])
    start = time.perf_counter()
    facts = run(contender, order["job"], order["options"])
    facts["untimed"] = time.perf_counter() - start - facts["seconds"]
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

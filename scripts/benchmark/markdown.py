"""The results as Markdown."""

import os
import platform
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from .case import Case
from .measure import Outcome

COLUMNS = {
    "rows": ("Rows", "{:,}"),
    "seconds": ("Time, s", "{:.3f}"),
    "total": ("With start-up, s", "{:.2f}"),
    "peak_mb": ("Peak, MB", "{:,.0f}"),
    "runs": ("Runs", "{}"),
    "passes": ("Passes", "{}"),
    "excess": ("Excess MSE", "{:.1e}"),
    "mae": ("Progressive MAE", "{:.3f}"),
    "open_files": ("Open files", "{}"),
}


@dataclass(frozen=True)
class Verdict:
    case: str
    target: str
    bound: str
    measured: str
    status: str

    @property
    def cells(self) -> list[str]:
        return [self.target, self.bound, self.measured, self.status]


def verdicts(case: Case, outcome: Outcome) -> list[Verdict]:
    """A target is missed when our side fails, and not measured when only a peer is absent."""
    failed = {label for label in outcome.failures if case.contenders[label].ours}
    found = []
    for target in case.targets:
        finished = tuple(label for label in target.labels if label not in outcome.stopped)
        compared = replace(target, labels=finished) if len(finished) > 1 else target
        value = compared.measure(outcome.results)
        if value is None:
            measured, status = "", "MISSED" if failed & {*target.labels} else "not measured"
        else:
            measured, status = (
                target.form.format(value),
                "met" if target.is_met(value) else "MISSED",
            )
        found.append(Verdict(case.name, target.text, target.bound, measured, status))
    return found


def heading(scale: float) -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ("streamreg", "numpy", "numba", "polars", "pyarrow", "scikit-learn")
    text = (
        f"# Benchmark\n\n{len(os.sched_getaffinity(0))} cores of "
        f"{named[1] if named else platform.machine()}; Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in libraries)}. Figures are medians.\n"
    )
    if scale != 1:
        text += f"\nThe data is at scale {scale:g}; the targets are for scale 1.\n"
    return text


def section(case: Case, outcome: Outcome) -> str:
    results = outcome.results
    shown = {name: COLUMNS[name] for name in COLUMNS if any(name in r for r in results.values())}
    rows = [
        [label, *(form.format(facts[n]) if n in facts else "" for n, (_, form) in shown.items())]
        for label, facts in results.items()
    ]
    parts = [
        f"### {case.name}\n\n{case.about}\n",
        table(["", *(title for title, _ in shown.values())], rows),
        *(f"{label} failed, `{reason}`\n" for label, reason in outcome.failures.items()),
        table(["Target", "Bound", "Measured", ""], [v.cells for v in verdicts(case, outcome)]),
    ]
    return "\n".join(part for part in parts if part)


def summary(found: Sequence[Verdict]) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(v.status for v in found).items())
    missed = [[v.case, *v.cells] for v in found if v.status == "MISSED"]
    shown = table(["Case", "Target", "Bound", "Measured", ""], missed)
    return f"## Summary\n\nTargets: {counts or 'none'}.\n\n{shown}"


def table(titles: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows] if rows else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)

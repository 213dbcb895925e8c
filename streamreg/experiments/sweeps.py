"""The runs that differ in one number only, which the report plots against that number."""

from itertools import groupby
from typing import Any

from streamreg.experiments.runs import Run, label_of_value
from streamreg.report.ranking import Sweep


def sweeps_among(runs: list[Run]) -> list[Sweep]:
    sweeps: dict[tuple[str, str], dict[str, float]] = {}
    for experiment, group in groupby(runs, lambda run: run.experiment):
        own = list(group)
        along = _axis_of(own)
        for run in own:
            if along and (found := _number(along, run.swept[along])):
                setting, value = found
                others = (f"{k}={label_of_value(v)}" for k, v in run.swept.items() if k != along)
                title = ", ".join([experiment, *others])
                sweeps.setdefault((title, setting), {})[run.name] = value
    return [Sweep(*names, values) for names, values in sweeps.items() if len(values) > 1]


def _axis_of(runs: list[Run]) -> str | None:
    """Of the settings that an experiment sweeps, the one that takes the most numbers."""

    def count(key: str) -> int:
        return len({_number(key, run.swept[key]) for run in runs} - {None})

    return max(runs[0].swept, key=count, default=None)


def _number(key: str, value: Any) -> tuple[str, float] | None:
    """What to call a swept value, and its number: that may be one column's, as in {age: 5}."""
    if isinstance(value, dict) and len(value) == 1:
        ((column, value),) = value.items()
        key = f"{key} of {column}"
    return (key, value) if type(value) in (int, float) else None

"""Short tables for a reader: our time, the best peer's, their ratio, and the memory."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..groups import GROUPS
from ..job import Facts
from ..markdown import table
from ..targets import US

Record = Mapping[str, Any]  # By case: what `--json` wrote.

_CASES = {case.name: case for cases in GROUPS.values() for case in cases}
_READERS = ("peers.decoding.parquet", "peers.polars.parse")  # They fit no model.
_INTERFACES = ("Python", "command line", "YAML", "scikit-learn")


class Race(NamedTuple):
    """A case, and which of our contenders runs against its peers."""

    case: str
    title: str
    who: str = US
    clock: str = "seconds"  # Or "total", which counts start-up.


class Check(NamedTuple):
    """The figure of the first of a case's targets that has these words."""

    case: str
    title: str
    words: str


class Result(NamedTuple):
    ours: Facts
    peer: str | None
    theirs: Facts | None  # None if every peer was stopped, or there is none.
    reading: float | None


def result(race: Race, record: Record) -> Result:
    contenders, outcome = _CASES[race.case].contenders, record[race.case]
    others = {
        name: facts for name, facts in outcome["results"].items() if not contenders[name].ours
    }
    readers = [name for name in others if contenders[name].function in _READERS]
    reading = min((others.pop(name)["seconds"] for name in readers), default=None)
    stopped = next(iter(outcome["stopped"]), None)
    peer = min(others, key=lambda name: others[name][race.clock], default=stopped)
    return Result(outcome["results"][race.who], peer, others.get(peer), reading)


def races(jobs: Sequence[Race], record: Record) -> str:
    rows = []
    for race in jobs:
        ours, peer, theirs, reading = result(race, record)
        cells = {"Job": race.title, "streamreg": _time(ours[race.clock])}
        memory = f"{ours['peak_mb']:,.0f}"
        if theirs:
            cells["Best peer"] = f"{_time(theirs[race.clock])}, {peer}"
            cells["Speed-up"] = speed_up(theirs[race.clock] / ours[race.clock])
            memory += f" / {theirs['peak_mb']:,.0f}"
        elif peer:
            cells["Best peer"] = f"{peer}: {record[race.case]['failures'][peer]}"
        cells["Peak MB, ours / peer's" if peer else "Peak MB"] = memory
        if reading:
            cells["Time over reading"] = f"{ours['seconds'] / reading:.2f}×"
        rows.append(cells)
    titles = list(dict.fromkeys(title for cells in rows for title in cells))
    return table(titles, [[cells.get(title, "") for title in titles] for cells in rows])


def checks(rows: Sequence[Check], record: Record) -> str:
    def figure(check: Check) -> str:
        targets = record[check.case]["targets"]
        return next(target["measured"] for target in targets if check.words in target["target"])

    return table(["What is measured", "Result"], [[row.title, figure(row)] for row in rows])


def interfaces(record: Record) -> str:
    """Each cell of an interface has its speed-up on the large data, and then on 100 rows."""
    rows = []
    for case in GROUPS["interfaces"]:
        results = dict(record[case.name]["results"])
        ours = results.pop(US)
        for peer, theirs in results.items():
            best = {size: min(theirs[size].values()) for size in ("large", "small")}
            cells = [
                ", ".join(speed_up(best[size] / ours[size][name]) for size in best)
                if name in ours["large"]
                else ""
                for name in _INTERFACES
            ]
            title = f"`{case.name.removeprefix('every-')}`: {case.about}"
            rows.append([title, _time(ours["seconds"]), peer, *cells])
    return table(["Job", "Time", "Best peer", *(n[0].upper() + n[1:] for n in _INTERFACES)], rows)


def speed_up(ratio: float) -> str:
    """A loss is in bold."""
    if ratio < 1:
        return f"**{ratio:.2f}×**"
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.2g} ms" if seconds < 0.0995 else f"{seconds:.3g} s"

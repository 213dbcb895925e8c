"""Targets: a figure computed from the contenders' results, and its bound."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from .job import Facts

US = "streamreg"
Results = Mapping[str, Facts]  # by label; a contender that failed or did not run is absent


@dataclass(frozen=True)
class Target:
    text: str
    labels: tuple[str, ...]  # the contenders whose facts `figure` takes
    figure: Callable[..., float]
    form: str  # how to print the figure
    least: float = -math.inf
    most: float = math.inf
    timed: bool = False

    def measure(self, results: Results) -> float | None:
        if not all(label in results for label in self.labels):
            return None
        return float(self.figure(*(results[label] for label in self.labels)))

    def is_met(self, value: float) -> bool:
        return self.least <= value <= self.most

    @property
    def bound(self) -> str:
        if self.least > -math.inf:
            return "≥ " + self.form.format(self.least)
        return "≤ " + self.form.format(self.most)


def faster(times: float, *peers: str, who: str = US, clock: str = "seconds") -> Target:
    """`who` is `times` as fast as the fastest of `peers`."""
    return Target(
        f"{who}: speed against {_best(peers)}" + (", with start-up" if clock == "total" else ""),
        (who, *peers),
        lambda ours, *others: min(other[clock] for other in others) / ours[clock],
        "{:.2f}×",
        least=times,
        timed=True,
    )


def within(times: float, *baselines: str, who: str = US) -> Target:
    """`who` takes at most `times` as long as the fastest of `baselines`."""
    return Target(
        f"{who}: time over {_best(baselines)}",
        (who, *baselines),
        lambda ours, *others: ours["seconds"] / min(other["seconds"] for other in others),
        "{:.2f}×",
        most=times,
        timed=True,
    )


def at_most(limit: float, fact: str, text: str, form: str = "{:.3g}", who: str = US) -> Target:
    return Target(f"{who}: {text}", (who,), lambda ours: ours[fact], form, most=limit)


def at_least(limit: float, fact: str, text: str, form: str = "{:.3g}", who: str = US) -> Target:
    return Target(f"{who}: {text}", (who,), lambda ours: ours[fact], form, least=limit)


def whole_command(seconds: float, who: str = US) -> Target:
    text = f"{who}: time with start-up"
    return Target(text, (who,), lambda ours: ours["total"], "{:.2f} s", most=seconds, timed=True)


def rate(millions: float, who: str = US) -> Target:
    def figure(ours: Facts) -> float:
        return ours["rows"] / ours["seconds"] / 1e6

    return Target(f"{who}: rows a second", (who,), figure, "{:.1f}M", least=millions, timed=True)


def memory(megabytes: float = 512, who: str = US) -> Target:
    return at_most(megabytes, "peak_mb", "peak memory", "{:,.0f} MB", who)


def excess(limit: float, who: str = US) -> Target:
    return at_most(limit, "excess", "MSE over the exact fit's, minus 1", "{:.1e}", who)


def ratio(limit: float, fact: str, text: str, *others: str, who: str = US) -> Target:
    """`who`'s `fact` is at most `limit` times the lowest among `others`."""
    return Target(
        f"{who}: {text} over {_best(others)}",
        (who, *others),
        lambda ours, *rest: ours[fact] / min(other[fact] for other in rest),
        "{:.2f}×",
        most=limit,
    )


def flat_memory(smaller: str, who: str = US) -> Target:
    """No growth, allowing a tenth for the allocators' own variation."""
    return ratio(1.1, "peak_mb", "peak memory", smaller, who=who)


def agree(digits: float, *peers: str, who: str = US, fact: str = "coef") -> Target:
    """Every value that a peer reports under `fact` equals `who`'s to this many digits."""

    def figure(ours: Facts, *others: Facts) -> float:
        pairs = ((ours[fact].get(k, 0.0), v) for other in others for k, v in other[fact].items())
        return common_digits(pairs)

    text = f"{who}: digits of `{fact}` shared with {', '.join(peers)}"
    return Target(text, (who, *peers), figure, "{:.1f}", least=digits)


def common_digits(pairs: Iterable[tuple[float, float]]) -> float:
    """NIST's log relative error, for the worst pair of a value and its reference."""
    errors = [abs(value - truth) / (abs(truth) or 1.0) for value, truth in pairs]
    return -math.log10(max(*errors, 1e-15)) if all(map(math.isfinite, errors)) else 0.0


def _best(labels: tuple[str, ...]) -> str:
    return labels[0] if len(labels) == 1 else f"the best of {', '.join(labels)}"

"""A bar for each kind of job: how many times as fast as its best peer."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .tables import Race, Record, result, speed_up


def draw(jobs: Sequence[Race], record: Record, path: Path) -> None:
    bars = []
    for race in jobs:
        ours, peer, theirs, _ = result(race, record)
        bars.append((theirs[race.clock] / ours[race.clock], race.title.replace("`", ""), peer))
    ratios, titles, peers = zip(*sorted(bars), strict=True)
    figure = Figure(figsize=(9, 0.9 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6fb0" if ratio >= 1 else "#c8552b" for ratio in ratios]
    drawn = axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for bar, ratio, peer in zip(drawn, ratios, peers, strict=True):
        label, middle = f" {speed_up(ratio).strip('*')} {peer}", bar.get_center()[1]
        axes.text(max(ratio, 1), middle, label, va="center", size=9)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set(xlim=(min(0.9, 0.8 * ratios[0]), 3 * ratios[-1]), ylim=(-0.6, len(bars) - 0.4))
    axes.set_xlabel("Speed-up over the best peer; left of 1× is a loss")
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})

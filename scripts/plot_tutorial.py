"""Draw the plots of docs/tutorial.md from the models that its examples fit. It needs matplotlib.

python -m scripts.plot_tutorial
"""

import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from PIL import Image

import streamreg
from scripts.examples import BLOCK, ROOT, prepare

FOLDER = ROOT / "docs/tutorial"
GREY = "#8a8f98"
STYLE = {
    "axes.prop_cycle": plt.cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7"]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}
FARE_AXES = {"xlabel": "distance (miles)", "ylabel": "fare ($)"}


def line(page: SimpleNamespace, axes: Axes) -> None:
    axes.scatter(page.x[::20], page.y[::20], s=6, color=GREY, label="every 20th trip")
    ends = [0.0, page.x[::20].max()]
    axes.plot(ends, page.line.predict({"distance": ends}), label="the fitted line")
    axes.set(**FARE_AXES)
    axes.legend()


def cost(page: SimpleNamespace, axes: Axes) -> None:
    _contours(page, axes)
    axes.plot(5, 4, "o", label="the guess")
    axes.legend(loc="lower left", frameon=True)


def descents(page: SimpleNamespace, axes: Axes) -> None:
    for solver, model in page.descents.items():
        _cost_curve(page, axes, model, solver)
    _cost_axes(page, axes)


def rates(page: SimpleNamespace, axes: Axes) -> None:
    for rate, model in page.rates.items():
        _cost_curve(page, axes, model, f"α = {rate}")
    _cost_axes(page, axes)


def scaling(page: SimpleNamespace, *panels: Axes) -> None:
    for axes, (scale, rate) in zip(panels, page.scalings.items(), strict=True):
        settings = {"target": "fare", "features": "distance", "solver": "batch", "scale": scale}
        fits = [
            streamreg.fit(page.trips, **settings, learning_rate=rate, epochs=epochs)
            for epochs in range(1, page.descent["epochs"] + 1)
        ]
        steps = np.array([(0, 0), *(list(fit.coef.values()) for fit in fits)])
        centre, spread = (page.x.mean(), page.x.std()) if scale == "standard" else (0, 1)
        _contours(page, axes, centre, spread)
        axes.plot(steps[:, 0] + centre * steps[:, 1], spread * steps[:, 1], "o-", markersize=3)
        axes.set(title=f"scale: {scale}, α = {rate}", aspect="equal")


def polynomials(page: SimpleNamespace, fits: Axes, errors: Axes) -> None:
    distances = np.linspace(0.2, 30, 300)
    fits.scatter(page.few["distance"], page.few["fare"], s=14, color=GREY)
    for degree in (1, 2, 12):
        fares = page.curves[degree].predict({"distance": distances})
        fits.plot(distances, fares, label=f"degree {degree}")
    fits.set(**FARE_AXES, ylim=(0, 110))
    fits.legend(loc="upper left")

    degrees, models = list(page.curves), page.curves.values()
    errors.plot(degrees, [model.metrics["rmse"] for model in models], "ko--", label="training")
    tests = [model.evaluate(page.february)["rmse"] for model in models]
    errors.plot(degrees, tests, "o-", color="C3", label="test")
    errors.set(xlabel="degree", ylabel="RMSE ($)")
    _logarithmic(errors)
    errors.legend()


def _contours(page: SimpleNamespace, axes: Axes, centre: float = 0, spread: float = 1) -> None:
    """The cost of a line, over its coefficients for the feature (distance − centre) / spread."""
    intercept, slope = page.line.coef.values()
    best = intercept + centre * slope, spread * slope
    intercepts, slopes = np.meshgrid(*(np.linspace(-1, 1.7 * top + 1.5, 80) for top in best))
    costs = np.vectorize(page.cost)(intercepts - centre * slopes / spread, slopes / spread)
    levels = [5, 7, 12, 25, 50, 100, 150]
    axes.clabel(axes.contour(intercepts, slopes, costs, levels, colors=GREY, linewidths=0.8))
    axes.plot(*best, "k*", markersize=11, label="least squares", zorder=3)
    axes.set(xlabel="intercept θ₀", ylabel="slope θ₁")


def _cost_curve(page: SimpleNamespace, axes: Axes, model: streamreg.Model, label: str) -> None:
    start = (0, page.cost(0, 0))  # Every descent starts with all its coefficients at zero.
    axes.plot(*zip(start, *model.descent.trace, strict=True), label=label)


def _cost_axes(page: SimpleNamespace, axes: Axes) -> None:
    axes.axhline(page.exact.metrics["mse"] / 2, color="k", linestyle=":", label="the minimum")
    axes.set(xlabel="epochs", ylabel="cost")
    _logarithmic(axes)
    axes.legend(loc="center right")


def _logarithmic(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())


def run_examples() -> SimpleNamespace:
    """The variables that the tutorial's examples leave."""
    names: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        prepare(Path(folder))
        for block in BLOCK.finditer((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")):
            if block["language"] == "python":
                exec(block["text"], names)
    return SimpleNamespace(**names)


def main() -> None:
    page = run_examples()
    plt.rcParams.update(STYLE)
    FOLDER.mkdir(exist_ok=True)
    for draw, panels in {
        line: 1,
        cost: 1,
        descents: 1,
        rates: 1,
        scaling: 2,
        polynomials: 2,
    }.items():
        figure, grid = plt.subplots(1, panels, figsize=(4 + 2.5 * panels, 3.4), squeeze=False)
        draw(page, *grid[0])
        path = FOLDER / f"{draw.__name__}.png"
        figure.savefig(path, dpi=110)
        Image.open(path).convert("RGB").quantize(128).save(path)  # A third of the size.


if __name__ == "__main__":
    main()

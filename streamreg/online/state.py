"""The arrays that the kernel learns in, and what can be read from them."""

import numpy as np

from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import HUBER_THRESHOLD
from streamreg.kernels.simd import LANES
from streamreg.losses import Loss
from streamreg.online.levels import Levels
from streamreg.passes.accumulators.metrics import Figures, figures_of
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.terms.design import Design
from streamreg.terms.levels import JOIN
from streamreg.terms.names import Terms

_RECENT_ROWS = 1000  # The half-life of the recent figures, unless the learner has its own.
# The tracker's least step costs it a tenth more squared error than the best fit, which averaging
# removes. With any other loss that noise also biases the average, so the step falls further.
_STEP_FLOOR, _TOTAL_STEP_FLOOR, _OTHER_LOSSES = 0.01, 0.2, 0.2
_TOTAL_FIRST_STEP = 2.0
_FASTEST_SCALE_RATE = 1 / 128  # A scale from fewer rows is too noisy to divide by.


class State:
    """`kernels.online_layout` says what is where in `array` and `layout`."""

    def __init__(self, design: Design, settings: Settings, levels: Levels) -> None:
        recipe = design.recipe
        self.design, self._exact = design, settings.solver == "exact"
        self._loss = Loss.from_settings(settings)
        self.limit = 10.0 ** (90 / max(recipe.degree, 2 if recipe.pairs else 1))
        wanted = sorted(design.position[monomial] for monomial in design.wanted_monomials)
        self.dense = np.array([0] * settings.intercept + wanted, np.int64)  # The model's own terms.
        self.layout = _layout(design, settings, levels, self._loss)

        self.array = np.zeros((0, 0))
        self.reserve(max(levels.end, at.SCALAR_COUNT))
        self.array[at.WANTED, wanted] = self.array[at.TERM, 0] = 1.0
        self.array[at.HELD, : levels.first] = at.TINY
        self.array[at.MOVABLE, : len(recipe.numbers) + 1] = _movable(design, self.dense)
        self.scalars[[at.USED, at.GROWTH]] = levels.first, 1.0
        self._set_up(settings, terms=max(1, len(self.dense) + 2 * len(levels.blocks)))

    def _set_up(self, settings: Settings, terms: int) -> None:
        floor = min(_STEP_FLOOR, _TOTAL_STEP_FLOOR / terms)
        floor *= 1.0 if settings.loss == "squared" else _OTHER_LOSSES
        decay = 0.5 ** (1 / settings.half_life) if settings.half_life else 1.0
        setup = self.array[at.SETUP]
        setup[at.LIMIT], setup[at.LOSS_PARAMETER] = self.limit, self._loss.parameter
        setup[at.STEP], setup[at.STEP_FLOOR] = _TOTAL_FIRST_STEP / terms, max(floor, 1 - decay)
        setup[at.FORGETTING], setup[at.GROWTH_RATE] = 1 - decay, 1 / decay
        setup[at.RECENT_DECAY] = 0.5 ** (1 / (settings.half_life or _RECENT_ROWS))
        if not self._exact:  # There a jump in a scale costs a rebuild, so it must stay rare.
            setup[at.SCALE_RATE] = min(1 - decay, _FASTEST_SCALE_RATE)

    @property
    def scalars(self) -> Array:
        scalars: Array = self.array[at.SCALARS]
        return scalars

    @property
    def rows(self) -> int:
        return int(self.array[at.SCALARS, at.ROWS])

    @property
    def shift(self) -> Array:
        shift: Array = self.array[at.SHIFT, : len(self.design.recipe.numbers) + 1].copy()
        return shift

    @property
    def coefficients(self) -> Array:
        """Those of the model that answers."""
        coefficients: Array = self.array[at.FAST if self.scalars[at.TRACKING] else at.MAIN]
        return coefficients

    @property
    def loss(self) -> Loss:
        if self._loss.name != "huber" or self._loss.parameter:
            return self._loss
        return Loss("huber", float(HUBER_THRESHOLD * self.scalars[at.TYPICAL]))

    def reserve(self, places: int) -> None:
        height, width = self.array.shape
        if places > width:
            size = -(-max(places, width + width // 4) // LANES) * LANES
            larger = _aligned_zeros(at.INVERSE + size * self._exact, size)
            larger[:height, :width] = self.array
            self.array = larger

    def figures(self, which: int) -> Figures:
        return figures(self.loss, self.scalars[which : which + at.FIGURES])

    def moments(self) -> Moments:
        """The running statistics of the columns, as a batch fit keeps them."""
        columns = [*range(1, len(self.shift)), self.design.target]
        mean, variance, low, high = self.array[at.MEAN : at.HIGH + 1, columns]
        moments = Moments(len(columns))
        moments.weight = float(self.scalars[at.WEIGHT])
        moments.mean, moments.low, moments.high = (part + self.shift for part in (mean, low, high))
        moments.squares, moments.fractional = variance * moments.weight, np.ones(len(columns))
        return moments

    def assume(self, moments: Moments, rows: int, shift: Array) -> None:
        """Begin with a batch fit's statistics. A product's are guessed from its columns'."""
        self.array[at.SHIFT, : len(shift)] = shift
        self.scalars[[at.ROWS, at.AVERAGED, at.WEIGHT]] = rows, rows, moments.weight
        self.array[[at.MEAN, at.LOW, at.HIGH], 0] = 1.0
        mean, low, high = moments.centre - shift, moments.low - shift, moments.high - shift
        for m, monomial in enumerate(self.design.monomials[1:], start=1):
            if len(monomial) == 1:
                (j,) = monomial
                guess = mean[j], moments.variance[j], low[j], high[j]
            else:
                square = (moments.variance + mean**2).take(monomial).prod()
                guess = mean.take(monomial).prod(), square, -(square**0.5), square**0.5
            self.array[at.MEAN : at.HIGH + 1, m] = guess

    def swap_classes(self) -> None:
        """Make the other class of a logistic target the positive one."""
        self.array[[at.FAST, at.MAIN]] *= -1
        target = [at.MEAN, at.LOW, at.HIGH], self.design.target  # All alike so far.
        self.array[target] = 1 - self.array[target] - 2 * self.shift[-1]
        for start in (at.OVERALL, at.RECENT):
            shares = self.scalars[start + at.FIRST_ERROR : start + at.TARGET_MEAN + 1]
            both, predicted, actual = shares  # Of the rows that are positive.
            shares[:] = 1 - actual - predicted + both, 1 - predicted, 1 - actual


def figures(loss: Loss, sums: Array) -> Figures:
    weight, *means, target_mean, target_variance = sums.tolist()
    found = figures_of(loss, np.array(means), target_mean, target_variance)
    return found if weight else dict.fromkeys(found)


def _layout(design: Design, settings: Settings, levels: Levels, loss: Loss) -> Array:
    sizes = {
        at.NUMBERS: len(design.recipe.numbers),
        at.WIDTH: design.width,
        at.PADDED: levels.first,
        at.BLOCKS: len(levels.blocks),
        at.LOSS: loss.kind,
        at.EXACT: settings.solver == "exact",
        at.INTERCEPT: settings.intercept,
        at.FILLS: settings.missing == "mean",
    }
    layout = np.zeros((at.OFFSET + 1, max(design.width, len(levels.blocks), len(sizes))), np.int64)
    layout[at.SIZES, list(sizes)] = list(sizes.values())
    layout[[at.PARENT, at.COLUMN], : design.width] = design.basis(np.empty(0))[1:]
    for k, (block, offset) in enumerate(zip(levels.blocks, levels.offsets, strict=True)):
        layout[[at.FACTOR, at.MULTIPLIER, at.OFFSET], k] = block.factor, block.multiplier, offset
    return layout


def _movable(design: Design, dense: Array) -> Array:
    """Which columns can be shifted, in a model that has a term for every level."""
    terms = Terms(design, [[JOIN.join("0" * len(parts))] for parts in design.factors], Settings())
    starts = zip(design.blocks, terms.blocks[:, 2], strict=True)
    levels = [start for block, start in starts if block in design.wanted_blocks]
    return terms.movable(np.array([*dense, *levels], np.int64))


def _aligned_zeros(height: int, width: int) -> Array:
    """Lanes that straddle two cache lines are slower to store."""
    flat = np.zeros(height * width + LANES)
    return flat[-flat.ctypes.data // 8 % LANES :][: height * width].reshape(height, width)

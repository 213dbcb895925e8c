"""The arrays that the kernel learns in, and what can be read from them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.families import Family, Figures, family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.effects import FIRST_PRIOR, point_to, read_effects
from streamreg.kernels.simd import LANES
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.terms.design import Design
from streamreg.terms.entries import Entries
from streamreg.terms.levels import Levels

MOST_EXACT_TERMS = 256  # Unless exact was asked for. Here a record takes it ten times sgd's time.

_RECENT_ROWS = 1000  # The half-life of the recent figures, unless the learner has its own.
# The tracker's least step costs it a tenth more squared error than the best fit, which averaging
# removes. With any other loss that noise also biases the average, so the step falls further.
_STEP_FLOOR, _TOTAL_STEP_FLOOR, _OTHER_LOSSES = 0.01, 0.2, 0.2
_TOTAL_FIRST_STEP = 2.0
_FASTEST_SCALE_RATE = 1 / 128  # A scale from fewer rows is too noisy to divide by.


class State:
    """`kernels.online.layout` says what is where in `array`, `layout` and `tables`."""

    def __init__(self, design: Design, settings: Settings, automatic: bool) -> None:
        self.design, self.half_life = design, settings.half_life
        self.exact, self._family = settings.solver == "exact", family_for(settings)
        self.blocks = sorted(design.wanted_blocks)
        self.limit = 10.0 ** (90 / max(design.degree, 2 if self._multiplied else 1))
        wanted = sorted(design.position[monomial] for monomial in design.wanted_monomials)
        self.dense = np.array([0] * settings.intercept + wanted, np.int64)  # The model's own terms.
        self.padded, self.inputs = (
            _in_lanes(design.width),
            _in_lanes(len(design.recipe.numbers) + 2),
        )
        # Where a record has its codes, and where each bag.
        self.codes = slice(self.inputs + at.CODES, self.inputs + at.CODES + design.first_bag)
        self.record_size = self.codes.stop + at.BAG_FIELDS * len(design.bag_blocks)
        starts = range(self.codes.stop, self.record_size, at.BAG_FIELDS)
        self.bags = [slice(start, start + at.BAG_FIELDS) for start in starts]
        self.tables = [np.zeros((0, at.FIELDS)) for _ in self.blocks]
        self._lay_out(settings)

        self.array = np.zeros((0, 0))
        self.widen(self.least_width)
        self.array[at.WANTED, wanted] = self.array[at.TERM, 0] = 1.0
        self.array[at.HELD, : self.padded] = at.TINY
        self.array[at.PRIOR, : len(self.blocks)] = FIRST_PRIOR
        self.array[at.MOVABLE, self.columns] = self._movable()
        self.scalars[[at.USED, at.GROWTH]] = self.padded, 1.0
        self._set_up(automatic)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._point()

    @property
    def _multiplied(self) -> bool:
        return any(block.multiplier for block in self.blocks)

    def _lay_out(self, settings: Settings) -> None:
        design = self.design
        sizes = {
            at.NUMBERS: len(design.recipe.numbers),
            at.INPUTS: self.inputs,
            at.WIDTH: design.width,
            at.PADDED: self.padded,
            at.BLOCKS: len(self.blocks),
            at.FIRST_BAG: len(self.blocks) - len(self.bags),
            at.MULTIPLIED: self._multiplied,
            at.EXACT: self.exact,
            at.INTERCEPT: settings.intercept,
            at.FILLS: settings.missing == "mean",
            at.LINKED: self._family.score_name is not None,
            at.CORNER: self._family.has_corner,
        }
        width = max(design.width, len(self.blocks), max(sizes) + 1)
        self.layout = layout = np.zeros((at.TABLE + 1, width), np.int64)
        layout[at.SIZES, list(sizes)] = list(sizes.values())
        layout[[at.PARENT, at.COLUMN], : design.width] = design.basis(np.empty(0))[1:]
        positions = [*range(self.codes.start, self.codes.stop), *(bag.start for bag in self.bags)]
        for k, (factor, multiplier) in enumerate(self.blocks):
            layout[[at.POSITION, at.MULTIPLIER], k] = positions[factor], multiplier
        self._point()

    def _point(self) -> None:
        """Addresses hold only in this process, and only until a table is replaced."""
        formulas = self._family.derivatives.address, self._family.errors.address
        self.layout[at.SIZES, [at.DERIVATIVES, at.ERRORS]] = formulas
        self.layout[at.TABLE, : len(self.tables)] = [table.ctypes.data for table in self.tables]

    def _set_up(self, automatic: bool) -> None:
        family, terms = self._family, max(1, len(self.dense) + 2 * len(self.blocks))
        floor = min(_STEP_FLOOR, _TOTAL_STEP_FLOOR / terms)
        floor *= 1.0 if family.quadratic else _OTHER_LOSSES
        halvings = 1 / (self.half_life or math.inf)
        decay, setup = 0.5**halvings, self.array[at.SETUP]
        setup[at.LIMIT] = self.limit
        setup[at.MOST_PLACES] = MOST_EXACT_TERMS if automatic else math.inf
        setup[at.PARAMETER] = family.parameter
        setup[at.PARAMETER_PER_ERROR] = family.parameter_per_error
        setup[[at.LEAST_GAIN, at.GAIN_PER_ERROR, at.ERROR_CAP]] = family.step_scale
        setup[at.STEP], setup[at.STEP_FLOOR] = _TOTAL_FIRST_STEP / terms, max(floor, 1 - decay)
        setup[[at.HALVINGS, at.FORGETTING, at.GROWTH_RATE]] = halvings, 1 - decay, 1 / decay
        setup[at.RECENT_DECAY] = 0.5 ** (1 / (self.half_life or _RECENT_ROWS))
        # With least squares a jump in a scale costs a rebuild, so it must stay rare.
        setup[at.SCALE_RATE] = 0.0 if self.exact else min(1 - decay, _FASTEST_SCALE_RATE)

    def _movable(self) -> Array:
        """Which columns can be shifted, in a model that has a term for every level."""
        design, sizes = self.design, [1] * len(self.design.factors)
        starts = zip(design.blocks, design.offsets(sizes), strict=False)
        levels = [start for block, start in starts if block in design.wanted_blocks]
        return design.movable(sizes, np.array([*self.dense, *levels], np.int64))

    @property
    def least_width(self) -> int:
        return max(self.padded, at.SCALAR_COUNT, len(self.blocks))

    @property
    def columns(self) -> slice:
        """Where the numbers and the target are, in a record and in the rows that go by one."""
        return slice(1, len(self.design.recipe.numbers) + 2)

    @property
    def scalars(self) -> Array:
        scalars: Array = self.array[at.SCALARS]
        return scalars

    @property
    def rows(self) -> int:
        return int(self.array[at.SCALARS, at.ROWS])

    @property
    def is_full(self) -> bool:
        return bool(self.scalars[at.USED] > self.array[at.SETUP, at.MOST_PLACES])

    @property
    def shift(self) -> Array:
        shift: Array = self.array[at.SHIFT, self.columns].copy()
        return shift

    @property
    def coefficients(self) -> Array:
        """Those of the dense terms, in the model that answers."""
        coefficients: Array = self.array[at.FAST if self.scalars[at.TRACKING] else at.MAIN]
        return coefficients

    @property
    def family(self) -> Family:
        """The loss, with its parameter as it is now."""
        if not self._family.needs_scale:
            return self._family
        typical = float(self.scalars[at.TYPICAL])
        return self._family.with_parameter(self._family.parameter_per_error * typical)

    def reserve(self, levels: Sequence[Levels]) -> None:
        """Make room for as many levels as their indexes have room for."""
        capacities = self.design.sizes([range(own.capacity) for own in levels])
        for k, block in enumerate(self.blocks):
            old, capacity = self.tables[k], capacities[block.factor]
            if len(old) < capacity:
                self.tables[k] = np.zeros((capacity, at.FIELDS))
                self.tables[k][: len(old)] = old
                self._point()
        if self.exact:
            places = self.padded + sum(len(levels[block.factor]) for block in self.blocks)
            most = max(self.array[at.SETUP, at.MOST_PLACES], self.scalars[at.USED])
            self.widen(int(min(places, most + len(self.blocks))))

    def attach(self, records: Array, bags: Sequence[Entries]) -> None:
        """Point the records to their entries, which the caller must keep until it has run them."""
        for bag, columns in zip(bags, self.bags, strict=True):
            point_to(bag.sparse, records[:, columns])
        self.widen(len(self.blocks) + sum(int(bag.counts.max(initial=0)) for bag in bags))

    def widen(self, places: int) -> None:
        height, width = self.array.shape
        if places > width:
            size = _in_lanes(max(places, width + width // 4))
            larger = _aligned_zeros(at.INVERSE + size * self.exact, size)
            larger[:height, :width] = self.array
            self.array = larger

    def place_levels(self, levels: Sequence[Levels]) -> None:
        """Give all these levels their places in least squares, as if they had come in order."""
        for block, table in zip(self.blocks, self.tables, strict=True):
            count = len(levels[block.factor])
            table[:count, at.PLACE] = self.scalars[at.USED] + np.arange(count)
            self.scalars[at.USED] += count
        self.reserve(levels)

    def arrivals(self, factor: int) -> Array:
        """With least squares: the codes of the factor's learned levels, as they first came."""
        for block, table in zip(self.blocks, self.tables, strict=True):
            if block.factor == factor:
                codes = np.flatnonzero(table[:, at.PLACE])
                return codes[np.argsort(table[codes, at.PLACE])]
        return np.empty(0, int)  # It is only part of a product.

    def effects(self, block: int, count: int) -> Array:
        """Those of a block's first `count` levels, as the tracker has them."""
        effects = np.empty(count)
        read_effects(self.array, self.layout, block, self.tables[block], effects)
        return effects

    def assume_effects(self, block: int, effects: Array, weights: Array) -> None:
        """Begin a block with the effects that its levels' rows, of these weights, have shown."""
        m, table = self.blocks[block].multiplier, self.tables[block][: len(effects)]
        mean, variance, held = self.array[[at.MEAN, at.VARIANCE, at.HELD], m]
        row = variance + mean**2 + held if m else 1.0
        precision = row * weights * self.rows / self.scalars[at.TOTAL]
        table[:, at.EVIDENCE] = effects * (precision + row * self.array[at.PRIOR, block])
        table[:, at.PRECISION], table[:, at.SEEN] = precision, self.rows
        if not self.exact:
            table[:, at.LEVEL_WEIGHT] = weights

    def go_on_by_sgd(self, level_weights: Sequence[Array]) -> None:
        """Hand least squares' coefficients to the tracker, and let go of its matrix."""
        arrivals = [self.arrivals(block.factor) for block in self.blocks]
        old, self.exact, self.array = self.array, False, np.zeros((0, 0))
        self.widen(self.least_width)
        self.array[:] = old[: at.INVERSE, : self.array.shape[1]]
        self.array[[at.FAST, at.MAIN, at.CENTRE]] = 0.0
        self.array[[at.FAST, at.MAIN], : self.padded] = old[at.MAIN, : self.padded]
        self.layout[at.SIZES, at.EXACT] = False
        self.scalars[[at.USED, at.AVERAGED]] = self.padded, self.rows
        self.scalars[[at.WATCHED, at.TRACKING, at.DUE]] = 0.0
        self._set_up(automatic=False)
        for k, (codes, weights) in enumerate(zip(arrivals, level_weights, strict=True)):
            effects = old[at.MAIN, self.tables[k][codes, at.PLACE].astype(int)]
            self.assume_effects(k, np.bincount(codes, effects), np.bincount(codes, weights))

    def figures(self, which: int) -> Figures:
        return figures(self.family, self.scalars[which : which + at.FIGURES])

    def moments(self) -> Moments:
        """The running statistics of the columns, as a batch fit keeps them."""
        columns = [*range(1, len(self.shift)), self.design.target]
        mean, variance, low, high = self.array[at.MEAN : at.HIGH + 1, columns]
        moments = Moments(len(columns))
        moments.weight = float(self.scalars[at.TOTAL])
        moments.mean, moments.low, moments.high = (part + self.shift for part in (mean, low, high))
        moments.squares, moments.fractional = variance * moments.weight, np.ones(len(columns))
        return moments

    def assume(self, moments: Moments, rows: int, shift: Array) -> None:
        """Begin with a batch fit's statistics. A product's are guessed from its columns'."""
        self.array[at.SHIFT, self.columns] = shift
        self.scalars[[at.ROWS, at.AVERAGED, at.TOTAL]] = rows, rows, moments.weight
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
        """Make the other class of the target the positive one."""
        self.array[[at.FAST, at.MAIN]] *= -1
        for table in self.tables:
            table[:, at.EVIDENCE] *= -1
        target = [at.MEAN, at.LOW, at.HIGH], self.design.target  # All alike so far.
        self.array[target] = 1 - self.array[target] - 2 * self.shift[-1]
        for start in (at.OVERALL, at.RECENT):
            shares = self.scalars[start + at.FIRST_ERROR : start + at.TARGET_MEAN + 1]
            both, predicted, actual = shares  # Of the rows that are positive.
            shares[:] = 1 - actual - predicted + both, 1 - predicted, 1 - actual


def figures(family: Family, sums: Array) -> Figures:
    weight, *means, target_mean, target_variance = sums.tolist()
    found = family.figures(np.array(means), target_mean, target_variance)
    return found if weight else dict.fromkeys(found)


def _in_lanes(count: int) -> int:
    return math.ceil(count / LANES) * LANES


def _aligned_zeros(height: int, width: int) -> Array:
    """Lanes that straddle two cache lines are slower to store."""
    flat = np.zeros(height * width + LANES)
    return flat[-flat.ctypes.data // 8 % LANES :][: height * width].reshape(height, width)

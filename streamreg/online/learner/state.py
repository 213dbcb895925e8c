"""The arrays that the kernel learns in: their sizes, their first values, and their growth."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from streamreg.families import Family, family_for, family_named
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.effects import FIRST_PRIOR
from streamreg.kernels.online.loop import learn_records
from streamreg.kernels.online.records import point_to
from streamreg.kernels.simd import LANES
from streamreg.settings import Settings
from streamreg.settings.durations import seconds_in
from streamreg.terms.design import Design
from streamreg.terms.entries import Entries
from streamreg.terms.levels import Levels

# With more terms, an automatic solver switches to sgd. With this many, exact is ten times slower.
MOST_EXACT_TERMS = 256

_RECENT_ROWS = 1000  # The half-life of the recent figures, unless the learner has its own.
# The tracker's steps: the first and the least are shared among the terms, and no term's least step
# is over _STEP_FLOOR. Their noise adds a tenth to the squared error, which averaging removes.
_TOTAL_FIRST_STEP, _TOTAL_STEP_FLOOR, _STEP_FLOOR = 2.0, 0.2, 0.01
_OTHER_LOSSES = 0.2  # A factor on the least step: with these losses, noise also biases the average.
_LARGEST_LOG = 200.0  # Of a prediction, so that the square of a slope is still finite.


class State:
    """`kernels.online.layout` says what is where in `array`, `layout`, `tables` and `counts`."""

    def __init__(self, design: Design, settings: Settings, automatic: bool) -> None:
        self.design, span = design, settings.half_life
        self.half_life = seconds_in(span) if isinstance(span, str) else span  # Or in rows.
        self.exact, self._family = settings.solver == "exact", family_for(settings)
        self.blocks = sorted(design.wanted_blocks)
        # The largest number allowed, so that sums of products of terms stay within float64.
        self.limit = 10.0 ** (90 / max(design.degree, 2 if self._multiplied else 1))
        wanted = sorted(design.position[monomial] for monomial in design.wanted_monomials)
        self.dense = np.array([0] * settings.intercept + wanted, np.int64)  # The model's own terms.
        self.padded = _in_lanes(design.width)
        self.inputs = _in_lanes(len(design.recipe.numbers) + 2)
        # Where a record has its codes, and where each bag.
        self.codes = slice(self.inputs + at.CODES, self.inputs + at.CODES + design.first_bag)
        self.record_size = self.codes.stop + at.BAG_FIELDS * len(design.bag_blocks)
        starts = range(self.codes.stop, self.record_size, at.BAG_FIELDS)
        self.bags = [slice(start, start + at.BAG_FIELDS) for start in starts]
        self.tables: list[Array] = [np.zeros((0, at.FIELDS)) for _ in self.blocks]
        # With least squares, the place of each level, or zero until it has been learned.
        self.places: list[Array] = [np.zeros(0, np.int64) for _ in self.blocks if self.exact]
        has_auc = self._family.classifies and not self._family.per_class
        self.counts = np.zeros((2 * at.SCORE_BINS * has_auc, 2))
        self.array = np.zeros((0, 0))
        self._lay_out(settings)

        self.widen(self.least_width)
        self.array[at.WANTED, wanted] = self.array[at.TERM, 0] = 1.0
        self.array[at.HELD, : self.padded] = at.TINY
        self.array[at.PRIOR, : len(self.blocks)] = FIRST_PRIOR
        self.array[at.MOVABLE, self.columns] = self._movable()
        self.scalars[[at.USED, at.NOW]] = self.padded, at.HUGE
        self.scalars[[at.GROWTH, at.LEVEL_GROWTH, at.COUNT_GROWTH, at.SIGN]] = 1.0
        self._set_up(automatic)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._point()

    @property
    def _multiplied(self) -> bool:
        return any(block.multiplier for block in self.blocks)

    def _lay_out(self, settings: Settings) -> None:
        design, family = self.design, self._family
        link = at.LOG if family.log_link else at.LOGIT if family.classifies else at.IDENTITY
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
            at.TIMED: isinstance(settings.half_life, str),
            at.LINK: link,
            at.CORNER: family.has_corner,
        }
        width = max(design.width, len(self.blocks), at.SIZE_COUNT)
        self.layout = layout = np.zeros((at.PLACES + 1, width), np.int64)
        layout[at.SIZES, list(sizes)] = list(sizes.values())
        layout[[at.PARENT, at.COLUMN], : design.width] = design.basis(np.empty(0))[1:]
        positions = [*range(self.codes.start, self.codes.stop), *(bag.start for bag in self.bags)]
        for k, (factor, multiplier) in enumerate(self.blocks):
            layout[[at.POSITION, at.MULTIPLIER], k] = positions[factor], multiplier
        self._point()

    def _point(self) -> None:
        """Write the addresses in `layout`. A copy, or a table that has grown, needs new ones."""
        family = family_named("logistic", 0.0) if self._family.per_class else self._family
        formulas = family.derivatives.address, family.errors.address
        self.layout[at.SIZES, [at.DERIVATIVES, at.ERRORS]] = formulas
        self.layout[at.SIZES, [at.COUNTS, at.COUNTS_LENGTH]] = _location(self.counts)
        for k, table in enumerate(self.tables):
            self.layout[at.TABLE, k], self.layout[at.CAPACITY, k] = _location(table)
        self.layout[at.PLACES, : len(self.places)] = [own.ctypes.data for own in self.places]

    def _set_up(self, automatic: bool) -> None:
        family, terms = self._family, max(1, len(self.dense) + 2 * len(self.blocks))
        floor = min(_STEP_FLOOR, _TOTAL_STEP_FLOOR / terms)
        floor *= 1.0 if family.quadratic else _OTHER_LOSSES
        setup = self.array[at.SETUP]
        setup[at.LIMIT] = self.limit
        setup[at.LARGEST_SCORE] = _LARGEST_LOG if family.log_link else at.HUGE
        setup[at.MOST_PLACES] = MOST_EXACT_TERMS if automatic else math.inf
        setup[at.PARAMETER] = family.parameter
        setup[at.PARAMETER_PER_ERROR] = family.parameter_per_error
        setup[[at.LEAST_GAIN, at.GAIN_PER_ERROR, at.ERROR_CAP]] = family.step_scale
        setup[[at.STEP, at.LEAST_STEP]] = _TOTAL_FIRST_STEP / terms, floor
        setup[at.HALVINGS] = 1 / (self.half_life or math.inf)
        setup[[at.GROWTH_RATE, at.RECENT_DECAY]] = 1.0, 0.5 ** (1 / _RECENT_ROWS)

    def _movable(self) -> Array:
        """Which columns can be shifted, in a model that has a term for every level."""
        design, sizes = self.design, [1] * len(self.design.factors)
        starts = zip(design.blocks, design.offsets(sizes), strict=False)
        levels = [start for block, start in starts if block in design.wanted_blocks]
        return design.movable(sizes, np.array([*self.dense, *levels], np.int64))

    @property
    def members(self) -> "list[State]":
        """The state of each of the model's scores."""
        return [self]

    @property
    def least_width(self) -> int:
        return max(self.padded, at.SCALAR_COUNT, len(self.blocks))

    @property
    def columns(self) -> slice:
        """Where the numbers and the target are: in a record, and in rows such as SHIFT."""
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
        """Whether least squares has so many terms that it should switch to sgd."""
        return bool(self.scalars[at.USED] > self.array[at.SETUP, at.MOST_PLACES])

    @property
    def shift(self) -> Array:
        shift: Array = self.array[at.SHIFT, self.columns].copy()
        return shift

    @property
    def answering(self) -> int:
        """The row that has the dense terms' coefficients in the model that answers."""
        return at.FAST if self.scalars[at.TRACKING] else at.MAIN

    @property
    def family(self) -> Family:
        """The loss, with its parameter as it is now."""
        if not self._family.needs_scale:
            return self._family
        typical = float(self.scalars[at.TYPICAL])
        return self._family.with_parameter(self._family.parameter_per_error * typical)

    def blank_record(self) -> Array:
        record = np.zeros(self.record_size)
        unknown = [at.TIME, at.SERVED, at.SCORE, at.PREDICTION, at.ROW_COST]
        record[[0, self.inputs + at.WEIGHT]], record[self.inputs + np.array(unknown)] = 1.0, np.nan
        return record

    def run(self, records: Array) -> int:
        """As `learn_records`."""
        return learn_records(records, self.array, self.layout)

    def copy(self, sizes: Sequence[int], spare: Iterator[Array]) -> Self:
        """A copy with only this many levels of each factor, and its tables in `spare` ones."""
        other, counts = copy.copy(self), [sizes[block.factor] for block in self.blocks]
        other.array = _aligned_zeros(*self.array.shape)
        other.array[:] = self.array
        other.layout, other.counts = self.layout.copy(), self.counts.copy()
        tables = zip(self.tables, counts, strict=True)
        other.tables = [_copied(own[:count], next(spare, None)) for own, count in tables]
        other.places = [own[:count].copy() for own, count in zip(self.places, counts, strict=False)]
        other._point()
        return other

    def reserve(self, levels: Sequence[Levels]) -> None:
        """Make room for as many levels as their indexes have room for."""
        capacities = self.design.sizes([range(own.capacity) for own in levels])
        wanted = [capacities[block.factor] for block in self.blocks]
        if short := [k for k, table in enumerate(self.tables) if len(table) < wanted[k]]:
            for k in short:
                self.tables[k] = _lengthened(self.tables[k], wanted[k])
                if self.exact:
                    self.places[k] = _lengthened(self.places[k], wanted[k])
            self._point()
        if self.exact:
            places = self.padded + sum(len(levels[block.factor]) for block in self.blocks)
            most = max(self.array[at.SETUP, at.MOST_PLACES], self.scalars[at.USED])
            self.widen(int(min(places, most + len(self.blocks))))

    def attach(self, records: Array, bags: Sequence[Entries]) -> None:
        """Point the records to their entries, which the caller must keep until it has run them."""
        for bag, columns in zip(bags, self.bags, strict=True):
            point_to(bag.sparse, records[:, columns])

    def widen(self, places: int) -> None:
        """Give `array` at least this many columns."""
        height, width = self.array.shape
        if places > width:
            size = _in_lanes(max(places, width + width // 4))
            larger = _aligned_zeros(at.INVERSE + size * self.exact, size)
            larger[:height, :width] = self.array
            self.array = larger

    def place_levels(self, levels: Sequence[Levels]) -> None:
        """Give all these levels their places in least squares, as if they had come in order."""
        for block, places in zip(self.blocks, self.places, strict=True):
            count = len(levels[block.factor])
            places[:count] = self.scalars[at.USED] + np.arange(count)
            self.scalars[at.USED] += count
        self.reserve(levels)

    def arrivals(self, factor: int) -> Array:
        """With least squares: the codes of the factor's learned levels, as they first came."""
        for block, places in zip(self.blocks, self.places, strict=True):
            if block.factor == factor:
                codes = np.flatnonzero(places)
                return codes[np.argsort(places[codes])]
        return np.empty(0, int)  # The factor is only part of a product.

    def switch_to_sgd(self) -> None:
        """Let go of least squares' matrix, and give its dense coefficients to the tracker."""
        old = self.array
        self.exact, self.array, self.places = False, np.zeros((0, 0)), []
        self.widen(self.least_width)
        self.array[:] = old[: at.INVERSE, : self.array.shape[1]]
        self.array[[at.FAST, at.MAIN, at.CENTRE]] = 0.0
        self.array[[at.FAST, at.MAIN], : self.padded] = old[at.MAIN, : self.padded]
        self.layout[at.SIZES, at.EXACT] = False
        self.scalars[[at.USED, at.AVERAGED]] = self.padded, self.rows
        self.scalars[[at.TRACKING, at.DUE]] = 0.0
        self._set_up(automatic=False)


def _location(array: Array) -> tuple[int, int]:
    return array.ctypes.data, len(array)


def _copied(table: Array, spare: Array | None) -> Array:
    if spare is None or len(spare) < len(table):
        return table.copy()
    spare[: len(table)] = table
    return spare[: len(table)]


def _lengthened(array: Array, length: int) -> Array:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def _in_lanes(count: int) -> int:
    return math.ceil(count / LANES) * LANES


def _aligned_zeros(height: int, width: int) -> Array:
    """Lanes that straddle two cache lines are slower to store."""
    flat = np.zeros(height * width + LANES)
    return flat[-flat.ctypes.data // 8 % LANES :][: height * width].reshape(height, width)

"""From what a pass has gathered to the description of each column."""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from streamreg.description.encoder import BatchEncoder, classes_as_numbers
from streamreg.description.profile import LabelCounts, Profile, entries_of, for_display
from streamreg.kernels import figures
from streamreg.kernels.compiler import Array
from streamreg.kernels.distinct import DEPTH, Sketch
from streamreg.sources.base import Kind
from streamreg.terms.levels import Levels

_FEWEST_REPEATS = 5  # In the sample, for a value to be called the commonest.
_EXACT_INTEGERS = 2.0**53


@dataclass
class Described:
    """One column. The fields up to `notes` are public, and None where they do not apply."""

    column: str
    type: str
    rows: int
    missing: int | None = None
    mean: float | None = None
    sd: float | None = None
    min: float | None = None
    max: float | None = None
    levels: int | None = None
    commonest: str | None = None
    commonest_rows: int | None = None
    estimated: bool = False
    correlation: float | None = None
    notes: list[str] = field(default_factory=list)

    infinite: int = 0
    padded_number: str | None = None  # A cell with a leading zero.
    values: Array | None = None  # All the distinct numbers, or a sample of them.
    labels: pl.Series | None = None  # All the distinct labels, or those of a sample.

    @property
    def present(self) -> int:
        return self.rows - (self.missing or 0) - self.infinite

    @property
    def is_whole(self) -> bool:
        return self.values is not None and bool((self.values == np.floor(self.values)).all())

    @property
    def has_lost_digits(self) -> bool:
        """Whether it may hold whole numbers that float64 cannot tell apart."""
        size = max(abs(self.min or 0), abs(self.max or 0))
        return self.is_whole and _EXACT_INTEGERS <= size <= 2.0**128


def described(encoder: BatchEncoder, profile: Profile) -> dict[str, Described]:
    samples = profile.sample.columns()
    found = {
        name: Described(name, kind.value, profile.rows) for name, kind in encoder.kinds.items()
    }
    for at, name in enumerate(encoder.numbers):
        _add_numbers(found[name], profile, at, samples[at])
        found[name].padded_number = encoder.padded_numbers.get(name)
    label_samples = samples[len(samples) - len(encoder.labels) :]
    for name, counts, sample in zip(encoder.labels, profile.labels, label_samples, strict=True):
        _add_labels(found[name], counts, sample)
    if encoder.target and (sign := _direction_of(found[encoder.target])):
        _add_correlations(found, encoder, profile, sign)
    return found


def spelled(value: float, type_: str) -> str:
    """A value in full, as the data may have it."""
    if type_ == Kind.BOOLEAN and value in (0, 1):
        return "true" if value else "false"
    if type_ == Kind.DATE and -719_162 <= value < 2_932_896:  # Python's years, from 1 to 9999.
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
        return str(moment).removesuffix(" 00:00:00")
    return str(np.float32(value) if type_ == Kind.SINGLE else value).removesuffix(".0")


def _add_numbers(column: Described, profile: Profile, at: int, sample: pl.Series) -> None:
    moments, extent, infinite = (own[at] for own in profile.figures)
    rows, mean, _, squares, _, _ = moments[figures.ALONE].tolist()
    column.infinite = int(infinite)
    column.missing = column.rows - int(rows) - column.infinite
    keys, counts = entries_of(profile.sketch(at))
    _add_levels(column, profile.sketch(at), len(keys))
    if rows:
        (low, high), column.values = extent.tolist(), keys.view(np.float64)
        column.min, column.max, column.mean = low, high, mean
        column.sd = math.sqrt(max(squares, 0) / (rows - 1)) if rows > 1 else None
        if commonest := _commonest(column, pl.Series(column.values), counts, sample):
            column.commonest = spelled(commonest[0], column.type)
            column.commonest_rows = commonest[1]
    if column.has_lost_digits and column.type != Kind.SINGLE:
        column.levels = column.commonest = column.commonest_rows = None
    if column.type == Kind.SINGLE:
        column.type = Kind.NUMBER.value


def _add_labels(column: Described, counts: LabelCounts, sample: pl.Series) -> None:
    keys, rows = entries_of(counts.sketch)
    present = keys != 0
    if column.type != Kind.BAG:
        column.missing = int(rows[~present].sum())
        column.type = "text" if column.type == Kind.TEXT else "category"
    _add_levels(column, counts.sketch, int(present.sum()))
    labels = for_display(counts.texts).filter(present) if counts.is_exact else sample
    column.labels = labels.unique().sort()
    if commonest := _commonest(column, labels, rows[present], sample):
        column.commonest, column.commonest_rows = commonest


def _add_levels(column: Described, sketch: Sketch, keys: int) -> None:
    """An estimate is no less than the sketch has room for, and no more than there are values."""
    state, entries, _ = sketch
    column.levels, column.estimated = keys, bool(state[DEPTH])
    if column.estimated:
        estimate = max(keys << int(state[DEPTH]), len(entries))
        column.levels = estimate if column.type == Kind.BAG else min(estimate, column.present)


def _commonest(
    column: Described, values: pl.Series, counts: Array, sample: pl.Series
) -> tuple[Any, int] | None:
    """The commonest value, or the least of several, and its count."""
    if not column.estimated:
        most = int(counts.max(initial=0))
        return (values.filter(counts == most).min(), most) if most else None
    repeats = Counter(sample.to_list())
    if (most := max(repeats.values(), default=0)) < _FEWEST_REPEATS:
        return None
    value = min(value for value, count in repeats.items() if count == most)
    return value, round(most * column.present / len(sample))


def _direction_of(target: Described) -> float:
    """The sign by which to multiply correlations with the target, or zero if they mean nothing.

    Two classes were given arbitrary numbers, and the later one in order should count as the higher.
    """
    if (target.levels or 2) < 2 or not target.present:
        return 0
    if target.labels is None:
        return 1
    if target.levels != 2:
        return 0
    first, second = classes_as_numbers(Levels(target.labels).sorted().labels)[[0, -1]]
    return float(np.sign(second - first))


def _add_correlations(
    columns: dict[str, Described], encoder: BatchEncoder, profile: Profile, sign: float
) -> None:
    """Pearson's correlation for numbers, and the correlation ratio for labels."""
    moments = profile.figures[0]
    for name, own in zip(encoder.numbers, moments[:, figures.PAIRED], strict=False):
        scale = math.sqrt(own[figures.XX]) * math.sqrt(own[figures.YY])
        if 0 < scale < math.inf and columns[name].sd:
            columns[name].correlation = min(max(sign * float(own[figures.XY]) / scale, -1.0), 1.0)
    target = moments[-1, figures.ALONE]
    for name, counts in zip(encoder.labels, profile.labels, strict=True):
        rows, sums = counts.target[:, counts.target[0] > 0]
        # The means of levels that have a row or two would match the target by chance.
        if counts.is_exact and 1 < len(rows) <= rows.sum() / 2:
            between = rows @ (sums / rows - target[figures.MEAN_X]) ** 2
            columns[name].correlation = math.sqrt(min(between / target[figures.XX], 1.0))

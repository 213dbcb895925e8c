"""One fit to be made, and the steps that every solver's plan shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamreg.accumulators.base import Bundle, Starts
from streamreg.accumulators.metrics import Figures
from streamreg.accumulators.sample import Lottery, Sample
from streamreg.accumulators.spool import Quota, Spool, buckets_for
from streamreg.accumulators.statistics import Moments, Tally
from streamreg.errors import DataError, FitError
from streamreg.features.design import Design, identifier_advice
from streamreg.features.encoder import Encoder
from streamreg.features.rows import Rows
from streamreg.features.space import Space
from streamreg.features.terms import Terms
from streamreg.fitted.record import Fit, Predictor
from streamreg.fitted.summary import by_column
from streamreg.kernels.compiler import Array
from streamreg.losses import Loss
from streamreg.passes.plan import Feed, Plan, Replay, Request
from streamreg.settings import Settings
from streamreg.sources.base import Source, find_column
from streamreg.sources.spool import SpoolFile

_SAMPLE_BYTES = 12 << 20
_SAMPLE_ROWS = 1 << 17
_ROW_SETTINGS = ("where", "missing", "holdout", "holdout_where", "split_by", "seed", "cluster")


def rows_key(settings: Settings) -> list[Any]:
    """Fits with one recipe and the same key train on the same rows."""
    return [getattr(settings, name) for name in _ROW_SETTINGS]


@dataclass(frozen=True)
class Survey:
    """What the first pass found, and how to read the same rows again."""

    totals: Bundle
    levels: list[list[str]]
    feed: Feed
    sample_size: int

    def sample(self) -> Rows:
        """Random rows, or all if they are few. A shuffled spool holds some already."""
        if "sample" in self.totals.parts:
            rows: Rows = self.totals["sample"].rows()
        else:
            spool = self.totals["spool"]
            rows = spool.read_range((0, buckets_for(self.sample_size, spool.offered)), 0)
        return rows

    @property
    def again(self) -> Feed:
        """The cheapest way to the rows, without their grouping columns."""
        spool = self.totals.parts.get("spool")
        return Feed(Replay(spool)) if isinstance(spool, Spool) and not spool.quota else self.feed


@dataclass(frozen=True)
class Task:
    source: Source
    settings: Settings
    design: Design
    spool_file: Callable[[], SpoolFile]
    requests: dict[bytes, Request] = field(default_factory=dict)  # Shared by fits run together.

    @property
    def sample_size(self) -> int:
        words = len(self.design.recipe.numbers) + len(self.design.factors) + 4
        return min(_SAMPLE_ROWS, _SAMPLE_BYTES // (8 * words))

    def survey(self, starts: Starts, purpose: Any = None) -> Plan[Survey]:
        """The first pass: it finds the levels and the running statistics, and fills `starts`.

        Fits share the pass if their rows, accumulators' names and `purpose` are all the same.
        """
        recipe, settings = self.design.recipe, self.settings
        key = msgspec.json.encode([recipe, rows_key(settings), list(starts), purpose])
        if key not in self.requests:
            feed = Feed(self.source, Encoder(self.source, self.design, settings, "training"))
            always: Starts = {"tally": Tally, "moments": partial(Moments, len(recipe.numbers) + 1)}
            self.requests[key] = Request(feed, partial(Bundle, {**always, **starts}), "Reading")
        request = self.requests[key]
        totals = yield request
        assert request.feed.encoder
        if "spool" in totals.parts:
            totals["spool"].flush()
        return Survey(totals, request.feed.encoder.levels, request.feed, self.sample_size)

    def for_iterating(self, sample: bool, wanted: int | None = None) -> Starts:
        """The accumulators that make later passes cheap: a sample, and a spool if it pays.

        If only about `wanted` shuffled rows will be read, only text needs the others spooled.
        """
        settings, starts = self.settings, dict[str, Any]()
        if settings.stochastic and settings.shuffle:
            partly = wanted and not self.source.parsed
            quota = Quota(max(wanted or 0, self.sample_size)) if partly else None
            return {"spool": partial(Spool, self.spool_file(), settings.seed, quota)}
        if sample:
            starts["sample"] = partial(Sample, Lottery(self.sample_size, settings.seed))
        if self.source.parsed and settings.scheduler is None:
            starts["spool"] = partial(Spool, self.spool_file(), None)
        return starts

    def check(self, tally: Tally, moments: Moments, levels: list[list[str]]) -> None:
        """Refuse data that would give a model nobody wanted."""
        settings, recipe = self.settings, self.design.recipe
        if tally.skipped > tally.rows and (settings.missing is None or not tally.rows):
            choice = "mean to fill them in" + " or to drop to go on without them" * bool(tally.rows)
            raise DataError(
                f"{tally.skipped:,} of {tally.skipped + tally.rows:,} rows have a missing value "
                f"({by_column(tally.missing)}). Exclude those columns, or set missing to {choice}."
            )
        if not moments.weight:
            filters = [
                name for name in ("where", "holdout", "holdout_where") if getattr(settings, name)
            ]
            after = f" left after {' and '.join(filters)}" if filters else " to fit"
            raise DataError(
                f"{self.source.name} has no rows{' of positive weight' if tally.rows else after}."
            )
        if recipe.classes and moments.low[-1] == moments.high[-1]:
            raise DataError(f"Every training row has the same value of {recipe.target!r}.")
        for name, labels in zip(recipe.categories, levels, strict=False):
            named = settings.features is not None or find_column(name, settings.categorical)
            share = 0.5 if len(labels) > 100 else 0.9 if len(labels) >= 8 else 1.0
            if not named and len(labels) > share * tally.rows:
                raise DataError(
                    f"Column {name!r} has {len(labels):,} different values in {tally.rows:,} rows. "
                    + identifier_advice(name)
                )
        size = np.maximum(np.abs(moments.low), np.abs(moments.high))
        degrees = [recipe.degree if not recipe.pairs else max(2, recipe.degree)] * len(
            recipe.numbers
        )
        with np.errstate(divide="ignore"):
            extreme = (size > 0) & (np.abs(np.log10(size)) * [*degrees, 1] > 140)
        for at in np.flatnonzero(extreme):
            raise DataError(
                f"Column {[*recipe.numbers, recipe.target][at]!r} reaches {size[at]:g}, and "
                "its terms' squares would leave the range of float64. "
                "Rescale it with derive."
            )


def assemble(
    terms: Terms,
    kept: Array,
    space: Space,
    beta: Array,
    loss: Loss,
    tally: Tally,
    moments: Moments,
    level_weights: Array,
    metrics: Figures,
    raw: Array | None = None,
) -> Fit:
    """A fit from coefficients in a space's basis. `kept` says which of the terms were fitted."""
    raw = space.raw(beta) if raw is None else raw
    if not np.isfinite(raw).all():
        raise FitError("The coefficients overflow. Rescale the largest columns with derive.")
    recipe, settings = terms.design.recipe, terms.settings
    names = np.array(terms.names, object)
    shares = level_weights / moments.weight
    return Fit(
        target=recipe.target,
        rows=tally.rows,
        rows_skipped=tally.skipped,
        missing=tally.missing,
        coef=dict(zip(names[kept], (raw[terms.places[kept]] + 0.0).tolist(), strict=True)),
        dropped=names[~kept].tolist(),
        metrics=metrics,
        alpha=None if settings.alpha == "cv" else settings.alpha,
        settings=settings.stored(),
        predictor=Predictor(recipe, loss, list(map(list, terms.levels)), space.shift, beta, shares),
        state={"moments": moments.state()},
    )

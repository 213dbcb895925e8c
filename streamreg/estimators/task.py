"""One fit to be made, and the first pass that every solver's plan begins with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import msgspec

from streamreg.families import Family, family_for
from streamreg.passes.accumulators.base import Bundle, Starts
from streamreg.passes.accumulators.classes import ClassCounts
from streamreg.passes.accumulators.comoments import table_width
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.passes.budget import Need
from streamreg.passes.plan import Feed, Plan, Replay, Request
from streamreg.passes.spool import Quota, Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.terms.classes import score_count
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.levels import Levels
from streamreg.terms.rows import Rows
from streamreg.terms.targets import refuse_empty_classes

_SAMPLE_BYTES = 12 << 20
_SAMPLE_ROWS = 1 << 17
_JUDGING_ROWS = 1 << 13  # Textbook descent needs a sample only to say how far off it has ended.
# Measured peaks. An exact fit holds matrices of terms² entries, and descent only vectors and names.
_SOLVE_BYTES, _FOLD_BYTES, _SANDWICH_BYTES, _NEWTON_BYTES = 56, 20, 32, 56  # For each entry.
_TERM_BYTES = 400
_GROUP_BYTES, _RESULT_BYTES = 24, 24  # With `by`: for each of a group's sums, and of its terms.


@dataclass(frozen=True)
class Survey:
    """What the first pass found, and how to read the same rows again."""

    totals: Bundle
    levels: list[Levels]
    feed: Feed
    sample_size: int

    def sample(self) -> Rows:
        """Random rows, or all if they are few. A shuffled spool holds some already."""
        if "sample" in self.totals.parts:
            rows: Rows = self.totals["sample"].rows()
        else:
            rows = self.totals["spool"].sample(self.sample_size)
        return rows

    @property
    def again(self) -> Feed:
        """The cheapest way to the rows, without their grouping columns."""
        spool = self.totals.parts.get("spool")
        if isinstance(spool, Spool) and spool.complete:
            return Feed(Replay(spool))
        return replace(self.feed, copied=False)


@dataclass(frozen=True)
class Task:
    source: Source
    settings: Settings
    design: Design
    spool_file: Callable[[], SpoolFile]
    requests: dict[bytes, Request] = field(default_factory=dict)  # Shared by fits run together.

    @cached_property
    def loss(self) -> Family:
        return family_for(self.settings)

    @property
    def _row_bytes(self) -> int:
        return 8 * (len(self.design.recipe.numbers) + len(self.design.factors) + 4)

    @property
    def sample_size(self) -> int:
        tunes = self.loss.needs_scale or self.settings.cross_validated
        only_judges = self.settings.optimizer != "auto" and not tunes
        return min(_JUDGING_ROWS if only_judges else _SAMPLE_ROWS, _SAMPLE_BYTES // self._row_bytes)

    def training_feed(self, design: Design) -> Feed:
        """An iterative fit copies rows into samples and spools."""
        settings = self.settings
        encoder = Encoder(self.source, design, settings, "training")
        lean, scores = settings.solver != "exact", score_count(self.loss, design)
        return Feed(self.source, encoder, not settings.closed_form, lean=lean, scores=scores)

    def survey(self, starts: Starts, purpose: Any = None, folds: int = 0) -> Plan[Survey]:
        """The first pass: it finds the levels and the running statistics, and fills `starts`.

        Fits share the pass if their rows, accumulators' names, `purpose` and `folds` are the same.
        A loss bears on the rows by the targets that it accepts, and by where it puts the offset.
        """
        recipe, settings, loss = self.design.recipe, self.settings, self.loss
        rows = [recipe, settings.rows_key, loss.targets, loss.score_name, loss.per_class]
        key = msgspec.json.encode([rows, list(starts), purpose, folds])
        if key not in self.requests:
            feed = self.training_feed(self.design)
            if folds:  # Each chunk's rows are copied to their folds.
                feed = replace(feed, copied=True)
            always: Starts = {"tally": Tally, "moments": partial(Moments, len(recipe.numbers) + 1)}
            if loss.per_class:
                counts = partial(ClassCounts, self.design, settings.solver == "exact")
                always = {**always, "classes": counts}
            # The moments come last, as XᵀX may have found them on its way.
            start, need = partial(Bundle, {**starts, **always}), partial(self._need, feed, folds)
            self.requests[key] = Request(feed, start, "Reading", need)
        request = self.requests[key]
        totals = yield request
        assert isinstance(request.feed.encoder, Encoder)
        request.feed.encoder.gapless = not totals["tally"].missing and recipe.fill is None
        if loss.per_class:
            refuse_empty_classes(recipe.target, recipe.classes, totals["classes"].weights)
        if "spool" in totals.parts:
            totals["spool"].flush()
        return Survey(totals, request.feed.encoder.levels, request.feed, self.sample_size)

    def _need(self, feed: Feed, folds: int) -> Need:
        """The memory for the terms that `feed` has met so far."""
        assert isinstance(feed.encoder, Encoder)
        settings = self.settings
        terms = self.design.offsets(self.design.sizes(feed.encoder.levels))[-1] - 1
        terms *= score_count(self.loss, self.design)
        if settings.by:
            groups = len(feed.encoder.levels[-1])
            size = groups * (_GROUP_BYTES * table_width(terms + 1) + _RESULT_BYTES * terms)
            return Need(size, f"A fit of {terms:,} terms in {groups:,} groups", ", or use fewer")
        if settings.solver != "exact":
            return Need(_TERM_BYTES * terms, f"A fit of {terms:,} terms", ", or use fewer levels")
        entry = _SOLVE_BYTES + _FOLD_BYTES * folds
        if not settings.closed_form:
            entry += _NEWTON_BYTES
        elif settings.se == "robust" or settings.cluster:
            entry += _SANDWICH_BYTES
        remedy = ", give alpha a number" * bool(folds) + ", or use solver: sgd, which needs less"
        return Need(entry * terms**2, f"An exact fit of {terms:,} terms", remedy)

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
        if settings.scheduler is not None:
            return starts
        # Newton's method makes only a few passes, which repay a spool if they look up labels.
        repays = self.design.blocks if settings.solver == "exact" else (settings.epochs or 4) >= 4
        if self.source.parsed or self.design.bag_blocks:
            starts["spool"] = partial(Spool, self.spool_file(), None)
        elif self.source.paths and repays:
            # A spool that stays in the system's cache is read several times faster than Parquet.
            file, size = self.spool_file(), self._row_bytes * self.source.estimated_rows
            starts["spool"] = partial(Spool, file, None, None if file.reserve(size) else Quota(0))
        return starts

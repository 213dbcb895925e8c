"""A live model as a fit to be saved, whose private state has all that is needed to go on."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamreg.families import family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.model.formatting import count_of
from streamreg.model.record import Fit, Live
from streamreg.online.intake.ledger import Unlearned
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.state import State
from streamreg.online.live import LiveModel
from streamreg.online.saving.as_fit import as_fit, empty_fit
from streamreg.terms.levels import Levels

_BAND_BYTES = 1 << 20


class Progress(msgspec.Struct):
    """What a learner needs beyond its model. Its levels are numbered as the model's are."""

    reference: dict[str, str]
    classes: list[str]
    guessed: bool
    switched_at: int | None
    learned: list[Any]  # For each score, the first rows of the kernel's state.
    tables: list[list[Any]]  # For each score, each block's table, to be `unpacked`.
    places: list[Any]
    counts: Any
    inverse: Any


class Online(msgspec.Struct):
    """A learner's part of `Fit.state`."""

    unlearned: Unlearned
    automatic: bool
    learner: Progress | None


def snapshot(
    live: LiveModel, resumable: bool = True, spare: Sequence[Array] = ()
) -> Callable[[], Fit]:
    """A function that gives the model as it is now, on any thread, while it goes on learning.

    Taking a snapshot is quick, and quicker with the learner's `spare_tables`. The function does the
    slow work, and may be called once. Unless it is `resumable`, the fit has only the model itself.
    """
    settings, automatic, unlearned = live.settings, live.automatic, copy.copy(live.ledger.unlearned)
    frozen = [_frozen(live.learner, spare)] if live.learner and live.rows else []
    with_intake = _intake_snapshot(live) if resumable else None

    def build() -> Fit:
        progress = None
        if frozen:
            learner = frozen.pop()()  # Its memory is then free before the fit is saved.
            fit, orders = as_fit(learner, unlearned)
            progress = msgspec.structs.asdict(progress_of(learner, orders)) if resumable else None
        else:
            fit = empty_fit(settings, unlearned)
        online = {"unlearned": dataclasses.asdict(unlearned), "automatic": automatic}
        fit = fit.replace(state=fit.state | {"online": online | {"learner": progress}})
        return with_intake(fit) if with_intake else fit

    return build


def _frozen(learner: Learner, spare: Sequence[Array]) -> Callable[[], Learner]:
    """A function that gives the learner as it is now. Its labels can wait, as none is removed."""
    frozen, sizes = learner.copy(spare), learner.sizes

    def with_own_labels() -> Learner:
        pairs = zip(frozen.levels, sizes, strict=False)
        frozen.levels = [Levels(own.labels_at(np.arange(size))) for own, size in pairs]
        return frozen

    return with_own_labels


def progress_of(learner: Learner, orders: list[Array]) -> Progress:
    state, used = learner.state, int(learner.state.scalars[at.USED])
    members, width = learner.members, max(used, state.least_width)
    return Progress(
        reference=learner.settings.reference,
        classes=list(learner.classes.arrived if learner.classes else ()),
        guessed=learner.guessed,
        switched_at=learner.switched_at,
        learned=[own.array[: at.LEARNED_ROWS, :width].copy() for own in members],
        tables=[list(map(_packed, _reordered(own.tables, state, orders))) for own in members],
        places=_reordered(state.places, state, orders),
        counts=state.counts,
        inverse=state.array[at.INVERSE : at.INVERSE + used, :used].copy(),
    )


def _reordered(arrays: list[Array], state: State, orders: list[Array]) -> list[Array]:
    """Each block's array in the order of the fit's levels. Hashed slots keep their order."""
    pairs = zip(state.blocks, arrays, strict=False)
    return [own.take(orders[block.factor], axis=0) for block, own in pairs] if orders else arrays


def _packed(table: Array) -> list[tuple[int, bytes]]:
    """The size and the compressed bytes of each band of a table.

    Saving copies the state several times over, and meanwhile no other thread can run.
    """
    bands = np.array_split(table, table.nbytes // _BAND_BYTES + 1)
    return [(band.nbytes, pa.compress(band.tobytes(), "zstd", asbytes=True)) for band in bands]


def unpacked(table: Array | list[tuple[int, bytes]]) -> Array:
    """A table of `Progress`. Older files have it as an array."""
    if isinstance(table, np.ndarray):
        return table
    content = bytearray()
    for size, band in table:
        content += memoryview(pa.decompress(band, size, "zstd"))
    return np.frombuffer(content).reshape(-1, at.FIELDS)


def _intake_snapshot(live: LiveModel) -> Callable[[Fit], Fit]:
    """A function that adds to a fit the counts, the clock and the held records, as they are now."""
    intake, learner = live.intake, live.learner
    live.ledger.flush()
    monitor, counts = copy.deepcopy(live.ledger.monitor), copy.copy(live.ledger.counts)
    public = Live(
        records=counts.lines,
        recent=live.figures[1],
        history=monitor.history(family_for(live.settings)),
        drifts=monitor.drifts,
        held=intake.held,
        expired=counts.expired,
        unmatched=counts.unmatched,
        repeated=counts.repeated,
    )
    private: dict[str, Any] = {
        "counts": counts,
        "monitor": monitor,
        "clock": intake.clock and intake.clock.state.copy(),
        "day_first": intake.day_first,
    }
    if learner and not learner.rows:  # Its fit has no terms yet, but its held records do.
        private |= {"recipe": learner.design.recipe, "guessed": learner.guessed}
    note, held = _note(live), intake.late.held.snapshot() if learner and intake.late else None

    def added_to(fit: Fit) -> Fit:
        state = fit.state | {"intake": private | {"held": held and held()}}
        return fit.replace(live=public, notes=[note, *fit.notes], state=state)

    return added_to


def _note(live: LiveModel) -> str:
    ledger = live.ledger
    seen = f"Learned online. It has seen {count_of(ledger.lines, 'record')}"
    if live.settings.id:
        return f"{seen}, {ledger.counts.labels + ledger.counts.unmatched:,} of them late labels."
    unlabelled = ledger.unlearned.unlabelled
    return f"{seen}, {unlabelled:,} of them without a target." if unlabelled else f"{seen}."

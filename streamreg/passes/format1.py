"""Checkpoints of format 1: the finished passes that today's plans would make again alike.

Those are the sums of the data: means, XᵀX with its folds, and the lists of clusters. A pass that
depends on a solver's coefficients cannot be used, as the solvers now take other steps. Nor can an
unfinished one, which counted other pieces.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamreg.passes.accumulators.base import Bundle, Folds, State
from streamreg.passes.accumulators.clusters import Clusters
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.statistics import Means, Moments, Tally
from streamreg.passes.transfer import from_bytes, restored
from streamreg.passes.workers import Job
from streamreg.sources.base import Kind
from streamreg.terms.encoder import Encoder
from streamreg.terms.levels import Levels

MOST_PASSES = 3  # The means, the sums, and the sums in high precision.


class _SavedPass(msgspec.Struct):
    finished: bool
    totals: list[bytes]


class _UnlikeError(ValueError):
    """What was saved does not answer today's request."""


def read_passes(paths: Sequence[Path]) -> list[list[bytes]]:
    """The packed totals of these passes, as far as they are there and finished."""
    passes = []
    with suppress(FileNotFoundError, msgspec.DecodeError):
        for path in paths:
            saved = msgspec.msgpack.decode(path.read_bytes(), type=_SavedPass)
            if not saved.finished:
                break
            passes.append(saved.totals)
    return passes


def totals_of(jobs: Sequence[Job], packed: Sequence[bytes]) -> list[Any] | None:
    """Each job's accumulator, or None if the pass must be made again."""
    try:
        found = [_migrated(job, own) for job, own in zip(jobs, packed, strict=True)]
    except (ValueError, KeyError, TypeError, msgspec.DecodeError):
        return None
    return [restored(job, *own) for job, own in zip(jobs, found, strict=True)]


def _migrated(job: Job, packed: bytes) -> tuple[list[Levels], State]:
    labels, state = from_bytes(packed)
    encoder = job.encoder
    if not isinstance(encoder, Encoder) or not _reads_as_before(encoder):
        raise _UnlikeError
    if len(labels) != (len(encoder.levels) if encoder.discovering else 0):
        raise _UnlikeError
    return list(map(Levels, labels)), _state_for(job.start(), state)


def _reads_as_before(encoder: Encoder) -> bool:
    """The rules for SQL, `na_values` and dates have changed, so their sums may be of other rows."""
    settings = encoder.settings
    if settings.derive or settings.where or settings.holdout_where or settings.na_values:
        return False
    return all(kind is not Kind.DATE for _, kind in encoder.needs)


def _state_for(total: Any, old: State) -> State:
    if type(total) in (Bundle, Folds):
        return {name: _state_for(part, old[name]) for name, part in total.parts.items()}
    if isinstance(total, Tally):
        return old | {"notes": [], "rows": old["rows"] - old["weightless"]}
    if isinstance(total, Clusters):
        return {"keys": old["keys"], "count": len(old["keys"])}
    if isinstance(total, Gram | Means | Moments) and _outline(old) == _outline(total.state()):
        return old
    raise _UnlikeError


def _outline(state: State) -> dict[str, Any]:
    """The sizes that a design fixes."""
    return {
        name: len(value) if isinstance(value, list) else np.shape(value)
        for name, value in state.items()
        if name != "shift"  # It is empty until the first rows come.
    }

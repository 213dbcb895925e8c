"""Reading a chunk of lines for a learner. It changes nothing, so any thread may do it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streamreg.kernels.compiler import Array
from streamreg.online.learner.batch import Batch, Purpose
from streamreg.online.learner.learner import Learner
from streamreg.sources.base import Chunk, Kind
from streamreg.terms.encoder import Encoder
from streamreg.terms.hashing import label_hashes

Need = tuple[str, Kind]
Check = Callable[[Batch], None]  # It may refuse a batch, before anything has changed.


class Reader(NamedTuple):
    learner: Learner
    encoder: Encoder
    purpose: Purpose
    id: str | None
    time: Need | None

    @property
    def needs(self) -> tuple[Need, ...]:
        id_and_time = (self.id, Kind.TEXT) if self.id else None, self.time
        return tuple(dict.fromkeys([*self.encoder.needs, *filter(None, id_and_time)]))

    def read(self, chunk: Chunk) -> "Lines":
        if self.id:
            return Lines(self, chunk, label_hashes(chunk.columns[self.id, Kind.TEXT], 0))
        return Lines(self, chunk, Batch(self.encoder, chunk, self.purpose, self.learner.state))


class Lines(NamedTuple):
    reader: Reader
    chunk: Chunk
    # Their batch; or with `id`, the ids' hashes, as the batch depends on what is held by then.
    prepared: "Batch | Array"


class Answers(NamedTuple):
    batch: Batch
    predictions: Array  # For the batch's rows.
    rows: Array | None  # Each line's row, or −1 for an unmatched label; None if they are the same.


def run_batch(learner: Learner, batch: Batch, times: Array | None, check: Check | None) -> Array:
    if check:
        check(batch)
    if times is not None:
        batch.times[:] = times
    return learner.run(batch)


def as_values(predictions: Array, classes: Sequence[str]) -> list[Any]:
    """A number for each row; or from a matrix, the probabilities of the classes known by then."""
    if predictions.ndim == 1:
        return list(predictions.tolist())
    rows = (zip(classes, row, strict=True) for row in predictions.tolist())
    return [{label: p for label, p in row if not math.isnan(p)} for row in rows]

"""A source's chunks, in order, for a learner."""

from collections.abc import Callable, Generator, Iterator

from streamreg.online.intake import Lines
from streamreg.online.learner import Learner
from streamreg.passes.ordered import prepared_ahead
from streamreg.passes.workers import usable_cores
from streamreg.sources import Chunk, Reading, Source


def chunks_of(source: Source, reading: Reading) -> Iterator[Chunk]:
    return (chunk for piece in source.pieces(reading) for chunk in piece.chunks())


def drained(head: list[Chunk], rest: Iterator[Chunk]) -> Iterator[Chunk]:
    """As `chain`, but the head's chunks are let go once they are used."""
    while head:
        yield head.pop(0)
    yield from rest


def lines_of(
    learner: Learner, chunks: Iterator[Chunk], read: Callable[[Chunk], Lines], is_short: bool
) -> Generator[Lines, None, None]:
    for chunk in chunks:  # How gaps are read depends on the learner, until it has a row.
        yield read(chunk)
        if learner.rows and not is_short:
            yield from prepared_ahead(chunks, read, usable_cores())

"""Chunks for a consumer that takes them in order, made ready by other threads meanwhile."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import TypeVar

from streamreg.sources.base import Chunk
from streamreg.sources.files.download import ahead

Ready = TypeVar("Ready")


def prepared_ahead(
    chunks: Iterator[Chunk], prepare: Callable[[Chunk], Ready], threads: int
) -> Iterator[Ready]:
    """One thread reads, as a piece can only be read in order. The others `prepare`."""

    def finish(read: Future[Chunk | None]) -> Ready | None:
        return None if (chunk := read.result()) is None else prepare(chunk)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(max(1, threads - 1)) as pool:
        started = (pool.submit(finish, reader.submit(next, chunks, None)) for _ in repeat(None))
        results = (future.result() for future in ahead(started, threads))
        yield from takewhile(lambda ready: ready is not None, results)

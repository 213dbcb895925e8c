"""Telling whether two files are the same data: by inode or by content, and by partition."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from isal.isal_zlib import crc32

from streamreg.errors import DataError
from streamreg.sources.file import File, Partitions

Item = TypeVar("Item")

# Models keep these digests, so a change to any of this makes them forget their files.
_WHOLE_BYTES = 2**17
_END_BYTES = 2**15
_SAMPLE_BYTES, _SAMPLE_SPACING, _MOST_SAMPLES = 2**14, 2**25, 16
_HASHED_BYTES = 2**11


class FileIndex(Generic[Item]):
    """Items by their file's identity. Equal files under month=1 and month=2 are different data."""

    def __init__(self) -> None:
        self._items: dict[Hashable, dict[Partitions, list[Item]]] = {}

    def add(self, identity: Hashable, partitions: Partitions, item: Item) -> None:
        self._items.setdefault(identity, {}).setdefault(partitions, []).append(item)

    def find(self, identity: Hashable, partitions: Partitions) -> list[Item]:
        """Those of this identity whose folders give no key another value."""
        copies, own = self._items.get(identity, {}), dict(partitions)
        # If the partitions have the same keys, a look-up spares a search through thousands.
        if partitions in copies or dict(next(iter(copies), ())).keys() == own.keys() != set():
            return copies.get(partitions, [])
        return [
            item
            for theirs, items in copies.items()
            if all(own.get(key, value) == value for key, value in theirs)
            for item in items
        ]


def refuse_repeats(files: Iterable[File]) -> None:
    index = FileIndex[str]()
    for file in files:
        identity = file.inode or file.name
        for name in index.find(identity, file.partitions):
            also = "" if name == file.name else f" (also as {name})"
            raise DataError(
                f"{file.name} is in the data twice{also}, so its rows would count twice. "
                "Give each file once."
            )
        index.add(identity, file.partitions, file.name)


def content_digest(file: File, size: int) -> str:
    """A digest of a file's first `size` bytes: of them all if they are few, or else of samples.

    The samples are the tail (where Parquet and Arrow describe every row group), the head, and
    some evenly between. They miss only an edit that keeps the size and touches none of them.
    """
    ranges = [(0, size)]
    if size > _WHOLE_BYTES:
        samples = min(size // _SAMPLE_SPACING + 1, _MOST_SAMPLES)
        middles = [(size * (at + 1) // (samples + 1), _SAMPLE_BYTES) for at in range(samples)]
        ranges = [(size - _END_BYTES, _END_BYTES), (0, _END_BYTES), *middles]
    digest = hashlib.sha256(b"%d" % size)
    for block in file.read_ranges(ranges):
        # A CRC is ten times as fast, but alone it would confuse some of 10,000 files.
        digest.update(b"%08x%s" % (crc32(block), block[:_HASHED_BYTES]))
        if block.endswith(b"PAR1") and size < _SAMPLE_SPACING:
            break  # A small Parquet file's footer is enough, and saves two reads.
    return digest.hexdigest()[:24]

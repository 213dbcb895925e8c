"""Fetching parts of a remote file: in large ranges, several at a time, into a sparse local copy."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

from streamreg.scratch import Scratch
from streamreg.sources.file import File
from streamreg.storage import storage_errors

Item = TypeVar("Item")

_REQUEST_BYTES = 2**23
_GAP_BYTES = 2**18  # Fetching a gap this small is quicker than another request.

# The requests of all pieces share one pool, which bounds the memory that they hold.
_requests = ThreadPoolExecutor(6, "streamreg-request")
_downloads = ThreadPoolExecutor(8, "streamreg-download")


def fetch_ranges(file: File, ranges: Iterable[tuple[int, int]]) -> Future[Scratch]:
    """A temporary file with these (start, stop) ranges in place. It is deleted when dropped."""
    return _downloads.submit(_download, file, list(_plan(ranges)))


def ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """The same items, each made `count` early, so that the downloads they start overlap."""
    made: deque[Item] = deque()
    for item in items:
        made.append(item)
        if len(made) > count:
            yield made.popleft()
    yield from made


def stamps(files: list[File]) -> list[tuple[str, object]]:
    """Each file's name, with its size and time of modification now."""
    each = _downloads.map if any(file.remote for file in files) else map
    return list(zip((file.name for file in files), each(File.stamp, files), strict=True))


def _plan(ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The offset and size of each request."""
    joined: list[list[int]] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1] + _GAP_BYTES:
            joined[-1][1] = stop
        else:
            joined.append([start, stop])
    for start, stop in joined:
        for offset in range(start, stop, _REQUEST_BYTES):
            yield offset, min(_REQUEST_BYTES, stop - offset)


def _download(file: File, requests: list[tuple[int, int]]) -> Scratch:
    def fetch(request: tuple[int, int]) -> None:
        data = file.read_at(handle, *request)
        with lock:
            copy.seek(request[0])
            copy.write(data)

    lock = Lock()
    with storage_errors(f"make a temporary copy of {file.name}"), file.open() as handle:
        if handle.size() != file.size:
            file.check_unchanged()
        scratch = Scratch()
        with scratch.create_file() as copy:
            copy.truncate(file.size)
            list(_requests.map(fetch, requests))
    return scratch

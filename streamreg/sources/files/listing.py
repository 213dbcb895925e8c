"""From a path, folder, glob or URL to its files, in a fixed order."""

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow.fs import FileSelector

from streamreg import storage
from streamreg.errors import DataError, suggestion
from streamreg.sources.file import File

_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA = (".crc", ".md", ".yaml", ".yml", ".html", ".pdf")


def list_files(pattern: str) -> list[File]:
    with storage.storage_errors(f"read {storage.redact(pattern)}"):
        found = list(_remote(pattern) if storage.is_remote(pattern) else _local(pattern))
    if found:
        return sorted(found, key=lambda file: file.name)
    shown = storage.redact(pattern)
    if _WILDCARD.search(shown):
        raise DataError(f"No file matches {shown}.")
    if storage.exists(pattern):
        raise DataError(f"The folder {shown} holds no data files.")
    folder, name = os.path.split(storage.local_path(pattern))
    neighbours = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK | os.X_OK) else []
    raise DataError(f"There is no file {shown}.{suggestion(name, neighbours)}")


def _hidden(name: str) -> bool:
    """Writers mark their own files and unfinished work so; but _year=2024 is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_data(relative: str) -> bool:
    return not relative.endswith(_NOT_DATA) and not any(map(_hidden, relative.split("/")))


def _fixed_part(pattern: str) -> str:
    """The folder above a glob's first wildcard, with its slash."""
    fixed = _WILDCARD.split(pattern, maxsplit=1)[0]
    return fixed[: fixed.rfind("/") + 1]


def _partitions(relative: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1])
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, equals, value in pairs
        if key and equals
    )


def _local(pattern: str) -> Iterator[File]:
    pattern = storage.local_path(pattern)
    if os.path.isfile(pattern):
        yield File.local(pattern, pattern)
        return
    if os.path.isdir(pattern):
        root, matches = os.path.join(pattern, ""), [pattern]
    else:
        root, matches = _fixed_part(pattern), glob.glob(pattern, recursive=True)
    for path in {path for match in matches for path in _walk(match)}:
        relative = path[len(root) :].replace(os.sep, "/")
        if _is_data(relative):
            yield File.local(path, path, partitions=_partitions(relative))


def _walk(path: str) -> Iterator[str]:
    """Unlike os.walk, this fails on a folder that it may not read, rather than lose its rows."""
    if not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        if not _hidden(name):
            yield from _walk(os.path.join(path, name))


def _remote(url: str) -> Iterator[File]:
    scheme, _, query = storage.split_url(url)
    system, pattern = storage.locate(url)
    if _WILDCARD.search(pattern):
        root = _fixed_part(pattern)
    elif (info := storage.with_retries(lambda: system.get_file_info(pattern.rstrip("/")))).is_file:
        yield File(url, storage.redact(url), info.size, info.mtime_ns)
        return
    else:
        root = pattern.rstrip("/") + "/"
    selector = FileSelector(root.rstrip("/"), recursive=True, allow_not_found=True)
    wanted = [part for part in pattern[len(root) :].split("/") if part]
    for info in storage.with_retries(lambda: system.get_file_info(selector)):
        relative = info.path[len(root) :]
        if info.is_file and _is_data(relative) and _matches(relative.split("/"), wanted):
            path = scheme + info.path + query
            yield File(path, storage.redact(path), info.size, info.mtime_ns, _partitions(relative))


def _matches(parts: list[str], wanted: list[str]) -> bool:
    """Whether a path, or a folder above it, matches a glob."""
    if not wanted or not parts:
        return not wanted
    if wanted[0] == "**":
        return _matches(parts, wanted[1:]) or _matches(parts[1:], wanted)
    return fnmatchcase(parts[0], wanted[0]) and _matches(parts[1:], wanted[1:])

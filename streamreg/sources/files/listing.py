"""From a path, folder, glob or URL to its files, in a fixed order."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileSelector

from streamreg import storage
from streamreg.errors import DataError, suggestion
from streamreg.sources.file import File, Partitions
from streamreg.sources.files import delta
from streamreg.sources.files.table_formats import refuse_local_tables, refuse_remote_tables

_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA = re.compile(
    r"(\.(crc|md|rst|yaml|yml|html|pdf)|(^|/)(readme|licen[cs]e|copying|changelog)(\.txt)?)$",
    re.IGNORECASE,
)
# Uploads in progress, and editors' copies. A lone .part is no sign: Dask names its files 0.part.
_UNFINISHED = re.compile(
    r"(\.[a-z]\w*\.part|\.(partial|filepart|crdownload|tmp|bak|_copying_)|~)$", re.IGNORECASE
)


def list_files(pattern: str) -> list[File]:
    """In the order of their names; those of a Delta table, in the order they were written."""
    with storage.storage_errors(f"read {storage.redact(pattern)}"):
        found = list(_remote(pattern) if storage.is_remote(pattern) else _local(pattern))
    if found and isinstance(found[0], delta.DeltaFile):
        return found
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
    return (name.startswith(".") and name != "..") or (name.startswith("_") and "=" not in name)


def _is_data(relative: str) -> bool:
    is_other = _NOT_DATA.search(relative) or _UNFINISHED.search(relative)
    return not is_other and not any(map(_hidden, relative.split("/")))


def _fixed_part(pattern: str) -> str:
    """The folder above a glob's first wildcard, with its slash."""
    fixed = _WILDCARD.split(pattern, maxsplit=1)[0]
    return fixed[: fixed.rfind("/") + 1]


def _partitions(path: str) -> Partitions:
    pairs = (folder.partition("=") for folder in path.replace(os.sep, "/").split("/")[:-1])
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, equals, value in pairs
        if key and equals
    )


def _local(pattern: str) -> Iterator[File]:
    pattern = storage.local_path(pattern)
    if os.path.isfile(pattern):
        keys = _partitions(os.path.abspath(pattern))
        yield File.local(pattern, pattern, partitions=keys, outer=len(keys), named=True)
        return
    if os.path.isdir(os.path.join(pattern, delta.LOG)):
        yield from delta.list_table(pattern)
        return
    if os.path.isdir(pattern):
        root, matches = os.path.join(pattern, ""), [""]
    else:
        root = _fixed_part(pattern)
        matches = glob.glob(pattern[len(root) :], root_dir=root or None, recursive=True)
    paths = {
        os.path.normpath(path[len(root) :]).replace(os.sep, "/"): path
        for match in matches
        for path in _walk(root + match)
    }
    found = {path: os.path.abspath(path) for relative, path in paths.items() if _is_data(relative)}
    refuse_local_tables([os.path.realpath(root), *map(os.path.dirname, found.values())])
    outer = len(_partitions(os.path.join(os.path.abspath(root), "")))
    for path, absolute in found.items():
        yield File.local(path, path, partitions=_partitions(absolute), outer=outer)


def _walk(path: str) -> Iterator[str]:
    """Unlike os.walk, this fails on a folder that it may not read, rather than lose its rows."""
    if not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        if not _hidden(name):
            yield from _walk(os.path.join(path, name))


def _remote(url: str) -> Iterator[File]:
    scheme, written, query = storage.split_url(url)
    pattern = posixpath.normpath(written)
    system, _ = storage.locate(url)

    def file(info: FileInfo, root: str) -> File:
        path, keys, outer = scheme + info.path + query, _partitions(info.path), _partitions(root)
        return File(path, storage.redact(path), info.size, info.mtime_ns, keys, len(outer))

    if _WILDCARD.search(pattern):
        root = _fixed_part(pattern)
        pattern += "/*" * written.endswith("/")  # As in a shell, */ matches only folders.
    elif (info := storage.with_retries(lambda: system.get_file_info(pattern))).is_file:
        yield file(info, pattern)
        return
    else:
        root = pattern + "/"
    selector = FileSelector(root.rstrip("/"), recursive=True, allow_not_found=True)
    listed = [i for i in storage.with_retries(lambda: system.get_file_info(selector)) if i.is_file]
    wanted = [part for part in pattern[len(root) :].split("/") if part]
    if not wanted and any(info.path.startswith(f"{root}{delta.LOG}/") for info in listed):
        yield from delta.list_table(url)
        return
    relative = ((info, info.path[len(root) :]) for info in listed)
    found = [i for i, path in relative if _is_data(path) and _matches(path.split("/"), wanted)]
    everything, chosen = ([info.path for info in infos] for infos in (listed, found))
    refuse_remote_tables(system, storage.redact(scheme), root.rstrip("/"), everything, chosen)
    yield from (file(info, root) for info in found)


def _matches(parts: list[str], wanted: list[str]) -> bool:
    """Whether a path, or a folder above it, matches a glob."""
    if not wanted or not parts:
        return not wanted
    if wanted[0] == "**":
        return _matches(parts, wanted[1:]) or _matches(parts[1:], wanted)
    return fnmatchcase(parts[0], wanted[0]) and _matches(parts[1:], wanted[1:])

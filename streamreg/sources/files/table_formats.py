"""Refusing the files of a table whose log, and not its folder, says which of them are live."""

import os
import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from pyarrow.fs import FileSelector

from streamreg.errors import DataError

_EXPORT = "Export its current rows to Parquet, and give those files."
# By the folder that holds the log: the format, and how to get at its rows.
_FORMATS = {
    "_delta_log": ("a Delta table", "Give that folder itself, and choose its rows with where."),
    "metadata": ("an Iceberg table", f"{_EXPORT} Or, in Python, give polars.scan_iceberg(path)."),
    ".hoodie": ("a Hudi table", _EXPORT),
    "_spark_metadata": ("a Spark streaming table (it has _spark_metadata)", _EXPORT),
}
# Anyone may name a folder "metadata", so Iceberg's is told by the files in it.
_ICEBERG_LOG = re.compile(r"version-hint\.text|v?\d+[-.].*metadata\.json(\.gz)?")
_ANY_LOG = re.compile(
    rf"/(_delta_log|\.hoodie|_spark_metadata|metadata(?=/(?:{_ICEBERG_LOG.pattern})$))/"
)


def refuse_local_tables(folders: Iterable[str]) -> None:
    """Refuse these absolute folders if a table's log is in one of them, or in a folder above."""
    for folder in _with_parents(folders, os.path):
        for log in _FORMATS:
            path = f"{folder}/{log}"
            if os.access(path, os.R_OK) and os.path.isdir(path) and _is_log(log, os.listdir(path)):
                _refuse(folder, log)


def refuse_remote_tables(
    system: Any, scheme: str, root: str, listed: Iterable[str], keys: Iterable[str]
) -> None:
    """The same for `keys` in a store. Only the logs above `root` are not already `listed`."""

    def probe(folder: str, log: str) -> None:
        with suppress(OSError):  # One may be allowed to list only the data's own folder.
            found = system.get_file_info(FileSelector(f"{folder}/{log}", allow_not_found=True))
            if found and _is_log(log, (info.base_name for info in found)):
                _refuse(scheme + folder, log)

    folders = set(_with_parents([root, *map(posixpath.dirname, keys)], posixpath))
    for key in listed:
        if (found := _ANY_LOG.search(key)) and key[: found.start()] in folders:
            _refuse(scheme + key[: found.start()], found[1])
    above = _with_parents([posixpath.dirname(root)], posixpath)
    with ThreadPoolExecutor(16) as pool:
        for job in [pool.submit(probe, folder, log) for folder in above for log in _FORMATS]:
            job.result()


def _with_parents(folders: Iterable[str], paths: Any) -> list[str]:
    found = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = paths.dirname(folder)
    return sorted(found)


def _is_log(log: str, names: Iterable[str]) -> bool:
    return log != "metadata" or any(map(_ICEBERG_LOG.fullmatch, names))


def _refuse(folder: str, log: str) -> NoReturn:
    format, remedy = _FORMATS[log]
    raise DataError(
        f"{folder} is {format}, whose files include rows that were deleted, replaced or never "
        f"committed. {remedy}"
    )

"""What a model remembers of its data, so that `update` and `merge` count no row twice."""

import hashlib
import logging
import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Self

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.least_squares.sums import Sums
from streamreg.model.formatting import count_of, listed
from streamreg.model.record import Fit
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.sources.file import File, Partitions
from streamreg.sources.files.delta import DeltaFile
from streamreg.sources.files.fileset import FileSet
from streamreg.sources.files.identity import FileIndex, content_digest
from streamreg.storage import is_remote
from streamreg.terms.names import Terms

_KEY = "ledger"  # In `Fit.state`.
_SQL_WORD = re.compile(r"""('[^']*'|"[^"]*")|(\w+|\S)""")
# A remote file's time is trusted only once it is this old: a store counts whole seconds, by its own
# clock, so a file that was just written can change again and keep its time.
_SETTLED_NS = 5 * 10**9

_log = logging.getLogger("streamreg")


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """A file that was learned. `digest` and `partitions` identify it, wherever it is later."""

    name: str  # With the key=value folders directly above it.
    folder: str  # A digest of the rest of its path; empty for a pipe; a Delta table's id.
    size: int
    digest: str
    partitions: Partitions = ()
    where: str | None = None  # None for every row.
    modified: int | None = None  # Of a remote file, which is not fetched again while this holds.


class Ledger(msgspec.Struct, frozen=True):
    files: list[Entry] = []
    parts: list[str] = []  # The `rows_digest` of each fit that was summed to make this one.

    @classmethod
    def of(cls, fit: Fit) -> Self:
        plain = fit.private_state.get(_KEY, {})
        try:
            return msgspec.convert(plain, cls)
        except msgspec.ValidationError as error:
            raise DataError(f"The model's list of its files is damaged: {error}.") from None

    def kept_in(self, fit: Fit) -> Fit:
        """The fit with this ledger, if it has the sums that `update` and `merge` need."""
        if "gram" not in fit.state:
            return fit
        return fit.replace(state=fit.state | {_KEY: msgspec.to_builtins(self)})


def ledgers_for(source: Source, all_settings: Sequence[Settings]) -> list[Ledger]:
    """A ledger for each fit that is about to be made. Only exact least squares lists its files."""
    summable = any(s.closed_form and not (s.by or s.absorb or s.endogenous) for s in all_settings)
    entries = _identify(source, []) if summable else []
    return [Ledger(_filtered(entries, settings.where)) for settings in all_settings]


def pass_over_known(ledger: Ledger, source: Source, where: str | None) -> list[Entry] | None:
    """Leave the files that are in the ledger out of `source`, and return the others' entries.

    Returns None if nothing is left to read.
    """
    if not isinstance(source, FileSet) or not source.files:
        return []
    index = FileIndex[Entry]()
    for old in ledger.files:
        index.add(old.digest, old.partitions, old)
    entries = _filtered(_identify(source, ledger.files), where)
    matches = [index.find(entry.digest, entry.partitions) for entry in entries]
    _refuse_rewritten(ledger.files, source.files, entries)
    _refuse_changed(ledger.files, source.files, entries, matches)

    new, known, again = {}, [], []
    for file, entry, earlier in zip(source.files, entries, matches, strict=True):
        if any(old.where is None or _same_condition(old.where, where) for old in earlier):
            known.append(file.name)
            continue
        if earlier and entry.where is None:
            raise DataError(
                f"The model has the rows of {file.name} where {earlier[0].where}, and they would "
                "count twice. Give a where that leaves them out, or leave out the file."
            )
        new[file] = entry
        again += [file.name] * bool(earlier)
    if known:
        files = count_of(len(known), "file")
        _log.info("Passed over %s that the model already has: %s.", files, listed(known, 3))
    if again:
        _log.info(
            "Reading %s again, under another where. A row that meets both conditions counts twice.",
            listed(again, 3),
        )
    if not new:
        return None
    source.keep_only(list(new))
    return list(new.values())


def is_retry(ledger: Ledger, part: str, settings: Settings) -> bool:
    """Whether an update's rows, whose `rows_digest` is `part`, are those of an earlier query.

    Rows that came another way only get a warning: two small tables may be alike by chance, and
    files that were read are known to be new.
    """
    if part not in ledger.parts:
        return False
    if settings.query is None:
        _log.warning(
            "These rows have the same sums as some that the model already had. If they are the "
            "same rows, they now count twice."
        )
        return False
    _log.info("Passed over the query's rows, which the model already has.")
    return True


def merged(ledgers: Sequence[Ledger], names: Sequence[str]) -> Ledger:
    """The ledger of several models together, which must have no rows in common."""
    index, owners = FileIndex[tuple[str, Entry]](), dict[str, str]()
    for ledger, name in zip(ledgers, names, strict=True):
        for entry in ledger.files:
            for owner, old in index.find(entry.digest, entry.partitions):
                if None in (old.where, entry.where) or _same_condition(old.where, entry.where):
                    raise DataError(
                        f"{owner} and {name} hold the same rows of {entry.name}, "
                        "which would count twice."
                    )
        if part := next((own for own in ledger.parts if own in owners), None):
            raise DataError(
                f"{owners[part]} and {name} hold the same rows, which would count twice."
            )
        for entry in ledger.files:
            index.add(entry.digest, entry.partitions, (name, entry))
        owners |= dict.fromkeys(ledger.parts, name)
    return Ledger([entry for ledger in ledgers for entry in ledger.files], list(owners))


def rows_digest(sums: Sums, settings: Settings, files: Iterable[Entry]) -> str:
    """What tells these rows from others, in whatever order rows and columns came.

    It is wᵀCw, where C is the Gram matrix scaled to a unit diagonal and w is a hash of each term's
    name; with the ranges of the columns, and the partitions that the rows came from.
    """
    # About the minima no sum cancels, so nine digits do not depend on the order of summing.
    matrix = sums.about(sums.moments.low).gram.matrix()[0]
    terms = Terms(sums.design, sums.levels, settings.replace(reference={}))
    weights = np.ones(len(matrix))
    spellings = (repr(sorted(re.split(r"[*:]", name))).encode() for name in terms.names)
    weights[terms.places] += [zlib.crc32(spelling) / 2**32 for spelling in spellings]
    weights /= np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    ranges = zip(sums.moments.low.tolist(), sums.moments.high.tolist(), strict=True)
    outline = [
        sums.tally.rows,
        f"{weights @ matrix @ weights:.9e}",
        sorted(ranges),
        sorted(terms.references_used),
        sorted({repr(entry.partitions) for entry in files if entry.partitions}),
    ]
    return _short_digest(repr(outline))


def _identify(source: Source, known: Iterable[Entry]) -> list[Entry]:
    """An entry for each of the source's files, for all its rows."""
    files = source.files if isinstance(source, FileSet) else []
    unchanged = {(e.folder, e.name, e.size, e.modified): e.digest for e in known}
    lasting, digest_of = set(source.paths), cache(_folder_digest)

    def identify(file: File) -> Entry:
        if isinstance(file, DeltaFile):
            return Entry(file.key, file.table.id, file.size, file.digest)
        remote = file.remote
        folder, name = os.path.split(file.name if remote else file.path)
        while "=" in os.path.basename(folder):
            folder, partition = os.path.split(folder)
            name = f"{partition}/{name}"
        if not remote and file.path not in lasting:
            return Entry("a pipe", "", file.size, content_digest(file, file.size))
        folder = digest_of(folder)
        settled = remote and time.time_ns() - file.modified > _SETTLED_NS
        modified = file.modified if settled else None
        digest = unchanged.get((folder, name, file.size, modified)) if settled else None
        digest = digest or content_digest(file, file.size)
        return Entry(name, folder, file.size, digest, file.partitions, None, modified)

    with ThreadPoolExecutor(16) as pool:
        return list((pool.map if files and files[0].remote else map)(identify, files))


def _folder_digest(folder: str) -> str:
    return _short_digest(folder if is_remote(folder) else os.path.realpath(folder))


def _refuse_rewritten(known: list[Entry], files: list[File], entries: list[Entry]) -> None:
    """A Delta table's new files are new rows only while all its known files are still live."""
    tables = {file.table.id: file.table.name for file in files if isinstance(file, DeltaFile)}
    live = {entry.digest for entry in entries}
    for old in known:
        if old.folder in tables and old.digest not in live:
            raise DataError(
                f"Rows of {tables[old.folder]} have been deleted, changed or compacted since the "
                "model learned them, so its new rows cannot be told apart. Fit the model again."
            )


def _refuse_changed(
    known: list[Entry], files: list[File], entries: list[Entry], matches: list[list[Entry]]
) -> None:
    """Refuse a file with new content if it replaces a known file, or has grown from one."""
    places = {(old.folder, old.name) for old in known if old.folder}
    namesakes = {old.name: old for old in known}
    origins = _former_folders(known, entries, matches)
    for file, entry, earlier in zip(files, entries, matches, strict=True):
        if earlier or entry.name not in namesakes:
            continue
        folders = (entry.folder, origins.get(entry.folder))
        replaced = any((folder, entry.name) in places for folder in folders)
        if replaced or _grew_from(namesakes[entry.name], file):
            raise DataError(
                f"{file.name} has changed since the model learned it, and its old rows cannot be "
                "taken out. Fit the model again; or, if every row in it is new, rename the file."
            )


def _former_folders(
    known: list[Entry], entries: list[Entry], matches: list[list[Entry]]
) -> dict[str, str]:
    """Where each folder was moved from: the one of which it holds a quarter of the bytes or more.

    Less would not do, as unrelated folders often have an empty part in common.
    """
    totals, found = Counter[str](), Counter[tuple[str, str]]()
    for old in known:
        totals[old.folder] += old.size
    for entry, earlier in zip(entries, matches, strict=True):
        for old in earlier:
            if old.name == entry.name and old.folder != entry.folder:
                found[entry.folder, old.folder] += old.size
    return {now: then for (now, then), size in found.items() if 4 * size >= totals[then]}


def _grew_from(old: Entry, file: File) -> bool:
    if old.size >= file.size or content_digest(file, old.size) != old.digest:
        return False
    (head,) = file.read_ranges([(0, min(old.size, 2**20))])
    return b"\n" in head.strip()  # A file that had only a header is the beginning of any other.


def selects(where: str | None) -> bool:
    """Whether a condition may leave rows out."""
    return where is not None and not _same_condition(where, "true")


def _filtered(entries: list[Entry], where: str | None) -> list[Entry]:
    return [msgspec.structs.replace(e, where=where) for e in entries] if selects(where) else entries


@cache
def _same_condition(first: str | None, second: str | None) -> bool:
    """Whether they differ only in spaces, and in case outside quotes."""
    one, other = (
        [quoted or word.casefold() for quoted, word in _SQL_WORD.findall(sql or "")]
        for sql in (first, second)
    )
    return one == other


def _short_digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]

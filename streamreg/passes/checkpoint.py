"""Saving passes, so that an interrupted command can resume.

A plan is deterministic, so resuming is running it again from the start: finished passes come
from their files, and the interrupted one goes on from the last piece that was saved. Everything
saved has a checksum, and a pass that fails it is simply made again.
"""

import logging
import os
import re
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
from isal.isal_zlib import crc32

from streamreg.errors import DataError, StorageError, UsageError
from streamreg.passes import format1
from streamreg.passes.budget import Budget
from streamreg.passes.spool_file import ChecksumError, SpoolFile
from streamreg.passes.transfer import pack, unpack
from streamreg.passes.workers import Job
from streamreg.sources.base import LAYOUT
from streamreg.storage import is_remote, local_path, storage_errors

FORMAT_VERSION = 3
SAVE_SECONDS = 2.0
# Only a power cut or a crash of the system loses what was written but not synced. A shorter pass
# is then made again, which costs less than waiting for the disk to take every pass's rows.
_SYNC_SECONDS = 60.0
_MOST_WAITING = 4
_MANIFEST, _LOCK = "streamreg-checkpoint.json", "streamreg-lock"
_OURS = re.compile(r"\.?streamreg-(checkpoint\.json|pass-\d+|spool(-\d+)?|draft)(\.\w+\.tmp)?")

_log = logging.getLogger("streamreg")


class Manifest(msgspec.Struct):
    format_version: int
    settings: str = ""
    data: str = ""
    checksum: int | None = None

    @classmethod
    def of(cls, settings: str, data: str) -> "Manifest":
        return cls(FORMAT_VERSION, settings, data, crc32(f"{settings} {data}".encode()))


class SavedPass(msgspec.Struct):
    """A pass file holds four bytes of checksum, and then this as MessagePack."""

    pieces: int
    finished: bool
    totals: list[bytes]
    layout: int
    reader_bytes: int
    replayed: bool  # Whether the pieces were a spool's.


class Checkpoint:
    def __init__(
        self, folder: str, settings: str, data: str, budget: Budget, cleanup: ExitStack
    ) -> None:
        """`settings` and `data` are digests of what the passes depend on.

        Where pieces are cut depends on the `budget` too, and so does whether rows are spooled.
        """
        from filelock import FileLock, Timeout

        if is_remote(folder):
            raise UsageError("checkpoint must be a local or mounted folder.", "checkpoint")
        self._folder = Path(local_path(folder))
        self._what = f"use {folder} as a checkpoint folder"
        self._manifest = Manifest.of(settings, data)
        self._reader_bytes = budget.per_reader
        self._earlier: list[list[bytes]] = []  # Passes of format 1 that are still to be migrated.
        self._lock = FileLock(self._folder / _LOCK, timeout=0)
        with storage_errors(self._what):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                cleanup.enter_context(self._lock)
            except Timeout:
                raise StorageError(f"Another process is using the checkpoint {folder}.") from None
            if not self._can_resume():
                self._clear()
                (self._folder / _MANIFEST).write_bytes(msgspec.json.encode(self._manifest))
        self.spool = SpoolFile(str(self._folder / "streamreg-spool"), budget.size)
        cleanup.callback(self.spool.close)
        # Waiting for the disk happens beside the pass, in the order of the saves.
        self._writer = cleanup.enter_context(ThreadPoolExecutor(1))
        self._writes: deque[Future[None]] = deque()
        self._number = 0
        self._pass_began = time.monotonic()
        self._due = self._pass_began + SAVE_SECONDS

    def _can_resume(self) -> bool:
        """Whether there are passes in this format. Those of another command are refused.

        Passes of format 1 are taken into memory, and saved again as `begin_pass` migrates them.
        """
        if not any(self._folder.glob("streamreg-pass-*")):
            return False
        try:
            found = msgspec.json.decode((self._folder / _MANIFEST).read_bytes(), type=Manifest)
        except (FileNotFoundError, ValueError, msgspec.DecodeError):
            return False
        if found == self._manifest:
            return True
        if found == Manifest(1, self._manifest.settings, self._manifest.data):
            paths = [self._path(number + 1) for number in range(format1.MOST_PASSES)]
            self._earlier = format1.read_passes(paths)
            return False
        if found.format_version > FORMAT_VERSION:
            what = "a newer streamreg"
        elif found != Manifest.of(found.settings, found.data):
            _log.info("The checkpoint %s is old or damaged, so work starts afresh.", self._folder)
            return False
        else:
            what = "other settings" if found.settings != self._manifest.settings else "other data"
        raise DataError(
            f"The checkpoint {self._folder} was made with {what}. "
            "Delete it to start afresh, or name another."
        )

    def begin_pass(self, jobs: Sequence[Job], replayed: bool) -> tuple[list[Any], int, bool] | None:
        """The totals that were saved, how many pieces they hold, and whether that is all."""
        self._number += 1
        self._cuts = LAYOUT, self._reader_bytes, replayed
        self._pass_began = time.monotonic()
        if self._earlier and (totals := format1.totals_of(jobs, self._earlier.pop(0))):
            self.save(jobs, totals, 0, finished=True)
            return totals, 0, True
        self._earlier.clear()  # The later passes built on this one.
        path = self._path(self._number)
        if not path.exists():
            return None
        with storage_errors(self._what):
            content = memoryview(path.read_bytes())
        with suppress(ChecksumError):  # From the spool, to which the totals may refer.
            if content[:4] == self._checksum(self._number, content[4:]):
                saved = msgspec.msgpack.decode(content[4:], type=SavedPass)
                cuts = saved.layout, saved.reader_bytes, saved.replayed
                if not saved.finished and cuts != self._cuts:
                    return None  # It counted other pieces.
                return list(map(unpack, jobs, saved.totals)), saved.pieces, saved.finished
        _log.info("Pass %d in %s is damaged, so it is made again.", self._number, self._folder)
        return None

    def save(self, jobs: Sequence[Job], totals: Sequence[Any], pieces: int, finished: bool) -> None:
        while self._writes and (self._writes[0].done() or len(self._writes) > _MOST_WAITING):
            self._writes.popleft().result()
        began = time.monotonic()
        if finished or (began >= self._due and not self._writes):
            saved = SavedPass(pieces, finished, list(map(pack, jobs, totals)), *self._cuts)
            sync = began - self._pass_began >= _SYNC_SECONDS
            self._writes.append(self._writer.submit(self._write, self._number, saved, sync))
            # A large state is saved less often, so that saving stays under a fiftieth of the time.
            self._due = began + min(60.0, max(SAVE_SECONDS, 50 * (time.monotonic() - began)))

    def _write(self, number: int, saved: SavedPass, sync: bool) -> None:
        content, draft = msgspec.msgpack.encode(saved), self._folder / "streamreg-draft"
        with storage_errors(self._what):
            with draft.open("wb") as file:
                file.writelines([self._checksum(number, content), content])
                if sync:
                    self.spool.sync()  # The totals may refer to it.
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(self._path(number))

    def _checksum(self, number: int, content: bytes | memoryview) -> bytes:
        """It also fails for the file of another pass, or of another checkpoint."""
        start = crc32(f"{self._manifest.checksum} {number}".encode())
        return crc32(content, start).to_bytes(4)

    def remove(self) -> None:
        self._writer.shutdown(cancel_futures=True)
        self.spool.close()  # Windows cannot remove an open file.
        self._clear()
        self._lock.release()
        with suppress(OSError):  # It may hold the user's own files too.
            (self._folder / _LOCK).unlink(missing_ok=True)
            self._folder.rmdir()

    def _path(self, number: int) -> Path:
        return self._folder / f"streamreg-pass-{number}"

    def _clear(self) -> None:
        for path in self._folder.iterdir():
            if _OURS.fullmatch(path.name):
                path.unlink()
